// What the resources of one run tell each other. One process serves them all, and deletes come last, so a
// resource that is deleted can learn here what the program says now, where its own state is out of date.
import { Mutex } from "async-mutex";
import type { Machine } from "../config/machine";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import type { Task } from "../runtime/task";
import type { Listing } from "../plan/reset";
import { hasDeclaredHost } from "./declared-hosts";

export interface LiveCluster {
  view: ClusterForControlPlane & { paused: boolean; adopt?: boolean };
  declared: Machine[];
  members: Machine[];
}

/** Names. Empty in a destroy, which runs no program. */
export const declaredClusters = new Set<string>();
/** By cluster id. */
export const liveClusters = new Map<string, LiveCluster>();
/** By cluster id: brings the declared pod network up to date. */
export const liveNetworks = new Map<string, (task: Task) => Promise<unknown>>();
/** Tokens of machines that were removed from their cluster in their absence. */
export const absentMachines = new Set<string>();

/** By token, and by "cluster/nodeName". */
export const declaredNodes = new Map<string, { urn: string; machine: Machine }>();

/** By "cluster/pool". */
export const poolBudgets = new Map<string, number | string>();
/** By the cluster's name: the `podCidrs` of its nodes. */
export const declaredRanges = new Map<
  string,
  { urn: string; name: string; range: string; bounds: [bigint, bigint] }[]
>();

/** By the cluster's name: the names of its control planes that are paused. */
export const pausedControlPlanes = new Map<string, string[]>();

/** By cluster id: the tokens of all its machines, as the Fleet lists them. A run with `--target` may have no such list. */
export const wholeLists = new Map<string, { tokens: Set<string>; hasNetwork: boolean }>();

/** Kinds of resource of which one could not be created. With `--continue-on-error`, deletes follow all the same. */
export const failedCreates = new Set<string>();

/** Whether the program still lists this machine, under whatever name or address. That it does not, this cannot tell. */
export const isWanted = ({ identity: { token } }: Machine): boolean =>
  declaredNodes.has(token) ||
  hasDeclaredHost(token) ||
  [...wholeLists.values()].some(({ tokens }) => tokens.has(token)) ||
  [...liveClusters.values()].some(({ declared }) => declared.some(({ identity }) => identity.token === token));

export function listingOf(machine: Machine, clusterId: string | undefined): Listing {
  if (isWanted(machine)) return "listed";
  if (failedCreates.size > 0) return "in doubt";
  return clusterId !== undefined && wholeLists.has(clusterId) && liveClusters.has(clusterId) ? "unlisted" : "unknown";
}

/** Ids of clusters whose Fleet this run has deleted. There is one only once a `pulumi up` has got to its end. */
export const completedClusters = new Set<string>();

/** By id: the clusters whose resource this run has deleted. */
export const deletedClusters = new Map<string, { name: string; fate: "deleted" | "let go" }>();

/** By cluster id: workers whose Host was deleted ahead of the Cluster. Each releases its machine, if the Cluster follows. */
export const waitingWorkers = new Map<string, (() => Promise<void>)[]>();

const mutexes = new Map<string, Mutex>();

export function oneAtATime<T>(key: string, action: () => Promise<T>): Promise<T> {
  if (!mutexes.has(key)) mutexes.set(key, new Mutex());
  return mutexes.get(key)!.runExclusive(action);
}

const queued = new Map<string, Promise<unknown>>();

/** For work that reads what it needs as it starts. All who ask before then share one go at it. */
export function onceMore(key: string, action: () => Promise<unknown>): Promise<unknown> {
  const start = (): Promise<unknown> => {
    queued.delete(key);
    return action();
  };
  if (!queued.has(key)) queued.set(key, oneAtATime(key, start));
  return queued.get(key)!;
}
