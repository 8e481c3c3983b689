// One cluster, as a stack's state has it.
import type { Kind, ObservedBy, Progress } from "../stored/state";
import type { ClusterInputs, ClusterObserved } from "./cluster-inputs";
import type { HostInputs } from "./host";
import type { NodeInputs, NodeObserved } from "./node-inputs";
import type { Bag } from "./values/objects";

export interface StoredResource<Outputs = Bag> {
  kind: Kind;
  id: string;
  outputs: Outputs & Progress & { name: string };
  /** The outputs without those values that the state has as secrets. */
  maskedOutputs: unknown;
}

export interface StoredCluster {
  name: string;
  /** Unset if the run that was to create the cluster ended before that. */
  cluster?: StoredResource<ClusterInputs & ClusterObserved>;
  hosts: StoredResource<HostInputs & ObservedBy<"Host">>[];
  /** Control planes come first. */
  nodes: StoredResource<NodeInputs & NodeObserved>[];
  /** The administrator's. */
  kubeconfig?: ObservedBy<"Kubeconfig">;
  /** Every resource of the cluster, those above too. */
  resources: StoredResource[];
  /** What Pulumi has begun and not ended, such as "updating WorkerNode w-1". */
  pendingOperations: string[];
}
