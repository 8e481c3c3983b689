import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";
import type { NodePool } from "../pool";
import type { Budget } from "./common";
import type { NodeSettings, WorkerNodeArgs } from "./node";

/** What a group of workers can be told. */
export interface PoolSettings extends NodeSettings {
  /** Holds the kubelets back, by up to three minor releases. Raising it drains and upgrades them. By default, the cluster's. */
  version?: Input<string>;
  /**
   * How many workers of a pool an upgrade, restart or removal may take out at once, counting those that are already
   * down. A percentage is never less than one worker. A change restarts nothing.
   * @defaultValue `1`
   */
  maxUnavailable?: Input<Budget>;
  /** Your own data, such as a size and a disk. It is merged across the layers and handed to `machine`, and means nothing else. Empty by default. */
  machineSpec?: Input<object>;
}

/** One worker of a pool. What it sets is merged over the pool's settings. */
export type PoolNode = Omit<WorkerNodeArgs, "cluster">;

/** What {@link MachinePool.machine} is told. */
export interface Slot<Spec> {
  /** `<pool>-<index>`, which stays the same as the pool grows and shrinks. */
  name: string;
  /** From 0. */
  index: number;
  /** The version of its kubelet. A plain string, unless it follows from an Output. */
  version: Input<string>;
  /** `machineSpec`, merged from class, cluster and pool. An Output if a whole layer of it is one. */
  spec: Spec;
}

/** A pool of machines that exist already. */
export interface NamedPool {
  /** Each becomes the worker `<pool>-<key>`. Adding or removing one touches no other. */
  nodes: Record<string, PoolNode>;
}

/** A pool that makes its machines. */
export interface MachinePool<Spec = Record<string, unknown>> {
  /** From 0 to 5000. Lowering it drains and removes the workers with the highest indexes. */
  replicas: number;
  /** Makes one machine, with any provider. Return its id as `instanceId`, so that the node is drained before the machine goes. */
  machine: (slot: Slot<Spec>) => PoolNode;
}

/** What every pool has. */
export interface PoolArgs extends PoolSettings {
  /** The cluster to join. */
  cluster: Cluster;
  /** One of the cluster's `poolClasses`, under the pool's own settings. A change applies whatever differs between the two. None by default. */
  poolClass?: Input<string>;
  /** Pools whose workers are created and changed before this one's. A change restarts nothing. None by default. */
  after?: NodePool<object>[];
}

/** Arguments of {@link NodePool}. */
export type NodePoolArgs<Spec = Record<string, unknown>> = PoolArgs & (NamedPool | MachinePool<Spec>);
