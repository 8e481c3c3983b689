// What the deletes of one run have done, for the deletes that follow them.
import type { Dependent } from "../runtime/declarations";
import { perRun, type Run } from "../runtime/run";

export const deletionsOf = perRun(() => ({
  /** Tokens of machines whose nodes were removed without access to the machine. */
  absentMachines: new Set<string>(),
  /** Ids of clusters whose Fleet has been deleted. A Fleet exists only once a `pulumi up` has got to its end. */
  completedClusters: new Set<string>(),
  /** By cluster id: what the Fleet that has been deleted listed. */
  formerDependents: new Map<string, Dependent[]>(),
  /** By id: the clusters whose resource has been deleted. */
  clusters: new Map<string, { name: string; fate: "deleted" | "let go" }>(),
  /** By cluster id: a function for each worker whose Host was deleted ahead of the Cluster. It releases the machine. */
  waitingWorkers: new Map<string, (() => Promise<void>)[]>(),
}));

/**
 * Whether this is a destroy that takes the Fleet and leaves the Cluster, as with `--target-dependents`. A whole destroy calls
 * the delete of no node or network, and an `up` has declared the Cluster. Older engines call neither in a partial destroy.
 */
export const isPartialDestroy = (run: Run, clusterId: string): boolean =>
  deletionsOf(run).completedClusters.has(clusterId) && !run.declared.clusters.has(clusterId);
