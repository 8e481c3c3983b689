import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";
import type { NodePool } from "../pool";
import type { Budget } from "./common";
import type { NodeSettings, WorkerNodeArgs } from "./node";

/** Settings that a pool of workers accepts. */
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
  /**
   * Your own data, such as a VM size and a disk. The values from class, cluster and pool are merged and passed to
   * `machine`, so a change does only what your `machine` function does with it. Empty by default.
   */
  machineSpec?: Input<object>;
}

/** The arguments of one worker in a pool, which override the pool's settings. */
export type PoolNode = Omit<WorkerNodeArgs, "cluster">;

/** The argument of {@link MachinePool.machine}. */
export interface Slot<Spec> {
  /** `<pool>-<index>`, which stays the same as the pool grows and shrinks. */
  name: string;
  /** The worker's index, from 0. */
  index: number;
  /** The worker's kubelet version. A plain string, unless it comes from an Output. */
  version: Input<string>;
  /**
   * `machineSpec`, merged from class, cluster and pool. This is an Output if any of those gives its whole `machineSpec`
   * as an Output.
   */
  spec: Spec;
}

/** A pool of machines that exist already. */
export interface NamedPool {
  /** The workers by key, each named `<pool>-<key>`. Adding or removing a worker does not affect the others. */
  nodes: Record<string, PoolNode>;
}

/** A pool that makes its machines. */
export interface MachinePool<Spec = Record<string, unknown>> {
  /** The number of workers, from 0 to 5000. Lowering it drains and removes the workers with the highest indexes. */
  replicas: number;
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
   * The name of one of the cluster's `poolClasses`. The pool's own settings override the class's. A change applies
   * whatever differs between the old class and the new. None by default.
   */
  poolClass?: Input<string>;
  /** Pools whose workers are created and changed before this one's. A change restarts nothing. None by default. */
  after?: NodePool<object>[];
}

/** Arguments of {@link NodePool}. */
export type NodePoolArgs<Spec = Record<string, unknown>> = PoolArgs & (NamedPool | MachinePool<Spec>);
