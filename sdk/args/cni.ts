import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";
import type { Dict } from "./common";

/** A bridge on each node, and static routes between them. It runs no pods, and enforces no NetworkPolicy. */
export interface BridgeNetwork {
  /** Chooses this network. */
  plugin: "bridge";
  /**
   * `"vxlan"` tunnels over UDP port 8472. `"direct"` routes, and needs all nodes on one link. A change switches every node at once.
   * @defaultValue `"vxlan"`
   */
  mode?: Input<"vxlan" | "direct">;
  /** By default, the most that every node's link can carry. A change applies to new pods. */
  mtu?: Input<number>;
  /**
   * Whether pods reach the outside from their node's address. A change applies to new connections.
   * @defaultValue `true`
   */
  masquerade?: Input<boolean>;
}

/** A CNI plugin to put in `/opt/cni/bin`. */
export interface CniBinary {
  /** Of the program itself, not an archive. Each machine downloads it. */
  url: Input<string>;
  /** Nothing is installed unless it matches. A change downloads it again. */
  sha256: Input<string>;
}

/** A CNI file of your own on each node. */
export interface CustomNetwork {
  /** Chooses this network. */
  plugin: "custom";
  /** In `/etc/cni/net.d`, such as `"10-pods.conflist"`. A change removes the old file. */
  fileName: Input<string>;
  /** Runs in the program, and returns the file's content for one Node. A change applies to new pods. */
  config: (node: { name: string; podCidrs: string[] }) => object;
  /** By file name. One that is taken out stays on the machines. None by default. */
  binaries?: Input<Dict<CniBinary>>;
  /**
   * Whether pods reach the outside from their node's address. A change applies to new connections.
   * @defaultValue `false`
   */
  masquerade?: Input<boolean>;
  /**
   * Whether each node gets a route to every other node's ranges, which needs them all on one link. A change applies at once.
   * @defaultValue `false`
   */
  routes?: Input<boolean>;
}

/** A network that runs as pods, from your own manifests. */
export interface ManifestNetwork {
  /** Chooses this network. */
  plugin: "manifest";
  /** YAML text, up to 16 MiB each. A change applies them, deletes what has left them, and waits for the roll-out. */
  manifests: Input<Input<string>[]>;
}

/** Flannel or Calico from its makers' manifest, with the cluster's pod subnet. IPv4 only. */
export interface UpstreamNetwork {
  /** Chooses this network. */
  plugin: "flannel" | "calico";
  /**
   * A change applies that release's manifest.
   * @defaultValue `"0.28.11"` for Flannel, and `"3.32.2"` for Calico
   */
  version?: Input<string>;
  /** Where a control plane fetches the manifest, in place of that of `version`. A change applies it. Unset by default. */
  manifestUrl?: Input<string>;
}

/** Arguments of {@link ClusterReady}. */
export interface ClusterReadyArgs {
  /** The cluster to wait for. */
  cluster: Cluster;
}

/** Arguments of {@link CniConfig}. `plugin` cannot change in place. */
export type CniConfigArgs = {
  /** The cluster whose pods it connects. */
  cluster: Cluster;
} & (BridgeNetwork | CustomNetwork | ManifestNetwork | UpstreamNetwork);
