// What a node resource keeps of the program.
import type { ObservedBy } from "../stored/state";
import type { Machine } from "./machine";
import type { ClusterForWorker, MemberSettings } from "./resource-inputs";

export interface NodeInputs extends MemberSettings {
  machine: Machine;
  clusterId: string;
  cluster: ClusterForWorker;
  controlPlanes: Machine[];
  /** For the Fleet. A preview would take an unset `healthCheck` for unknown. */
  isChecked: boolean;
  restoreId?: string;
}

export type NodeObserved = ObservedBy<"WorkerNode">;
