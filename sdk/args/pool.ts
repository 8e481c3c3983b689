import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";
import type { NodePool } from "../pool";
import type { Budget, Duration } from "./common";
import type { NodeSettings, WorkerNodeArgs } from "./node";

/** The pace at which a change goes from node to node. A change to it restarts nothing. */
export interface Rollout {
  /**
   * Whether the next drain waits until the workloads that the last one disturbed are as available as they were. By default, it does.
   */
  waitForWorkloads?: Input<boolean>;
  /** How long to wait between one node's restart or drain and the next one's. By default, no time. */
  pause?: Input<Duration>;
}

/** Settings that a pool accepts. */
export interface PoolSettings extends NodeSettings {
  /**
   * The kubelets' version, up to three minor releases behind the cluster's. Raising it drains and upgrades the workers.
   * By default, the cluster's `version`.
   */
  version?: Input<string>;
  /**
   * How many workers of a pool an upgrade, restart or removal may take out at once, counting those that are already
   * down. A percentage is never less than one worker. A change restarts nothing.
   * @defaultValue `1`
   */
  maxUnavailable?: Input<Budget>;
  /** The pace of a roll-out. A change restarts nothing. See {@link Rollout} for the defaults. */
  rollout?: Input<Rollout>;
  /**
   * Your own data, such as a VM size and a disk. The values from class, cluster and pool are merged and passed to
   * `machine`, so a change does only what your `machine` function does with it. Empty by default.
   */
  machineSpec?: Input<object>;
}

/** The arguments of one node in a pool, which override the pool's settings. */
export type PoolNode = Omit<WorkerNodeArgs, "cluster">;

/** The argument of {@link MachinePool.machine}. */
export interface Slot<Spec> {
  /** `<pool>-<index>`, which stays the same as the pool grows and shrinks. */
  name: string;
  /** The node's index, from 0. */
  index: number;
  /** The node's turn among the pool's `zones`, if the pool has any. */
  zone?: string;
  /** The node's kubelet version. A plain string, unless it comes from an Output. */
  version: Input<string>;
  /**
   * `machineSpec`, merged from class, cluster and pool. This is an Output if any of those gives its whole `machineSpec`
   * as an Output.
   */
  spec: Spec;
}

/** A pool of machines that exist already. */
export interface NamedPool {
  /** The nodes by key, each named `<pool>-<key>`. Adding or removing a node does not affect the others. */
  nodes: Record<string, PoolNode>;
}

/** A pool that makes its machines. */
export interface MachinePool<Spec = Record<string, unknown>> {
  /** The number of nodes, from 0 to 5000. Lowering it drains and removes the nodes with the highest indexes. */
  replicas: number;
  /**
   * The zones that the nodes are spread over, in turn by their indexes. Each node gets its own as `zone`, and `machine` is
   * told it. A change gives other zones to the nodes that exist, so `machine` must then replace them. None by default.
   */
  zones?: string[];
  /**
   * Creates one machine, with any provider. Return the machine's id as `instanceId`, so that the node is drained before
   * the machine is deleted.
   */
  machine: (slot: Slot<Spec>) => PoolNode;
}

/** The arguments that both kinds of pool accept. */
export interface PoolArgs extends PoolSettings {
  /** The cluster to join. */
  cluster: Cluster;
  /**
   * What its nodes are. Control planes change one at a time, and so take no `version` or `maxUnavailable`. It cannot change
   * for a machine that has joined. By default, workers.
   */
  role?: "worker" | "controlPlane";
  /**
   * The name of one of the cluster's `poolClasses`. The pool's own settings override the class's. A change applies
   * whatever differs between the old class and the new. None by default.
   */
  poolClass?: Input<string>;
  /** Pools whose nodes are created and changed before this one's. A change restarts nothing. None by default. */
  after?: NodePool<object>[];
}

/** Arguments of {@link NodePool}. */
export type NodePoolArgs<Spec = Record<string, unknown>> = PoolArgs & (NamedPool | MachinePool<Spec>);
