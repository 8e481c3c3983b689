// What the deletes of one run have done, for the deletes that follow them.
import type { Dependent } from "../runtime/declarations";
import { perRun } from "../runtime/run";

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
