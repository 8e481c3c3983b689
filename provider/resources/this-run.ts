// What the resources of one run tell each other. One process serves them all, and deletes come last, so a
// resource that is deleted can learn here what the program says now, where its own state is out of date.
import { Mutex } from "async-mutex";
import type { Machine } from "../config/machine";
import type { ControlPlaneView } from "../config/views";
import type { Operation } from "../operation";

export interface LiveCluster {
  view: ControlPlaneView;
  declared: Machine[];
  members: Machine[];
}

/** Names. Empty in a destroy, which runs no program. */
export const declaredClusters = new Set<string>();
/** By cluster id. */
export const liveClusters = new Map<string, LiveCluster>();
/** By cluster id: brings the declared pod network up to date. */
export const liveNetworks = new Map<string, (operation: Operation) => Promise<unknown>>();
/** Tokens of machines that were removed from their cluster in their absence. */
export const absentMachines = new Set<string>();

const removals = new Map<string, Mutex>();

/** Two control planes must not judge quorum at once, nor two drains push pods at each other. */
export function oneRemovalAtATime<T>(clusterId: string, remove: () => Promise<T>): Promise<T> {
  if (!removals.has(clusterId)) removals.set(clusterId, new Mutex());
  return removals.get(clusterId)!.runExclusive(remove);
}

const stagings = new Map<string, Promise<unknown>[]>();

export function staging<T>(clusterName: string, hostUpdate: Promise<T>): Promise<T> {
  stagings.set(clusterName, [...(stagings.get(clusterName) ?? []), hostUpdate]);
  return hostUpdate;
}

/** A Cluster depends only on its control planes' Hosts. The workers' are under way by then, and an upgrade waits for them too. */
export async function isStagedEverywhere(clusterName: string): Promise<boolean> {
  return (await Promise.allSettled(stagings.get(clusterName) ?? [])).every(({ status }) => status === "fulfilled");
}
