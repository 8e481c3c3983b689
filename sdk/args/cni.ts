import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";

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

/** Arguments of {@link CniConfig}. */
export type CniConfigArgs = {
  /** The cluster whose pods it connects. */
  cluster: Cluster;
} & BridgeNetwork;
