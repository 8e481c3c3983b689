import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";
import type { Dict } from "./common";

/** A bridge on each node, and static routes between them. Only its enforcement of NetworkPolicies runs pods. */
export interface BridgeNetwork {
  /** Chooses this network. */
  plugin: "bridge";
  /**
   * `"vxlan"` tunnels over UDP port 8472. `"direct"` routes without a tunnel, and needs all nodes on one layer 2
   * network. A change switches every node at once.
   * @defaultValue `"vxlan"`
   */
  mode?: Input<"vxlan" | "direct">;
  /**
   * The MTU of pods' interfaces. A change applies to new pods. By default, the largest that every node's link can
   * carry.
   */
  mtu?: Input<number>;
  /**
   * Whether pods reach the outside from their node's address. A change applies to new connections.
   * @defaultValue `true`
   */
  masquerade?: Input<boolean>;
  /**
   * By default, kube-network-policies enforces NetworkPolicies. Where a kernel or the image does not allow that, the API
   * refuses them. `false` does neither, for an engine of your own. A cluster that has policies which nothing of ours enforces must
   * say which. A change applies at once.
   */
  networkPolicy?: Input<boolean>;
}

/** A CNI plugin to put in `/opt/cni/bin`. */
export interface CniBinary {
  /** The URL of the plugin's binary, not of an archive. Each machine downloads it. */
  url: Input<string>;
  /**
   * The binary's SHA-256 checksum. A download that does not match is not installed. A change downloads the binary
   * again.
   */
  sha256: Input<string>;
}

/** A CNI file of your own on each node. */
export interface CustomNetwork {
  /** Chooses this network. */
  plugin: "custom";
  /** The file's name in `/etc/cni/net.d`, such as `"10-pods.conflist"`. A change removes the old file. */
  fileName: Input<string>;
  /** Runs in the program, and returns the file's content for one Node. A change applies to new pods. */
  config: (node: { name: string; podCidrs: string[] }) => object;
  /**
   * CNI plugins to install, by file name. A change installs them on every node; a plugin that you remove from this map
   * stays on the machines. None by default.
   */
  binaries?: Input<Dict<CniBinary>>;
  /**
   * Whether pods reach the outside from their node's address. A change applies to new connections.
   * @defaultValue `false`
   */
  masquerade?: Input<boolean>;
  /**
   * Whether each node gets a route to every other node's pod CIDRs, which needs all nodes on one layer 2 network. A
   * change applies at once.
   * @defaultValue `false`
   */
  routes?: Input<boolean>;
}

/** A network that runs as pods, from your own manifests. */
export interface ManifestNetwork {
  /** Chooses this network. */
  plugin: "manifest";
  /**
   * YAML text, up to 16 MiB each. A change applies the manifests, deletes the objects that are no longer in them, and
   * waits for the roll-out.
   */
  manifests: Input<Input<string>[]>;
}

/** Flannel or Calico from its upstream manifest, with the cluster's pod subnet. IPv4 only. */
export interface UpstreamNetwork {
  /** Chooses this network. */
  plugin: "flannel" | "calico";
  /**
   * The release of Flannel or Calico. A change applies that release's manifest.
   * @defaultValue `"0.28.11"` for Flannel, and `"3.32.2"` for Calico
   */
  version?: Input<string>;
  /**
   * A URL from which a control plane fetches the manifest, instead of the upstream URL for `version`. A change applies
   * the new manifest. Unset by default.
   */
  manifestUrl?: Input<string>;
  /**
   * Calico only: the MTU of pods' interfaces and of its tunnels. A change restarts calico-node, and applies to new pods.
   * By default, Calico detects it.
   */
  mtu?: Input<number>;
  /**
   * Calico only: how packets travel between nodes. The `CrossSubnet` modes tunnel only between subnets, and the `VXLAN`
   * modes need no BGP. A change restarts calico-node, and pauses traffic between nodes. By default, as the manifest
   * says, which is `"IPIP"` upstream.
   */
  encapsulation?: Input<"IPIP" | "IPIPCrossSubnet" | "VXLAN" | "VXLANCrossSubnet" | "None">;
}

/** Arguments of {@link ClusterReady}. */
export interface ClusterReadyArgs {
  /** The cluster to wait for. */
  cluster: Cluster;
}

/** Arguments of {@link CniConfig}. `plugin` cannot change in place. */
export type CniConfigArgs = {
  /** The cluster whose pods this network connects. A change replaces the CniConfig. */
  cluster: Cluster;
} & (BridgeNetwork | CustomNetwork | ManifestNetwork | UpstreamNetwork);
