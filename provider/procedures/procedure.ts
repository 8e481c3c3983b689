// A procedure is work that spans machines and may outlast a run. This is the form of a row in index.ts.
import type { ClusterInputs, ClusterObserved } from "../config/cluster-inputs";
import type { Machine } from "../config/machine";
import type { Action } from "../plan/actions";
import type { Progress } from "../stored/state";
import type { ClusterMembers } from "./participants";
import type { ObservedControlPlane } from "./under-way";

/** These are stored in state, as a Cluster's `needs`. */
export type ProcedureId =
  | "restore"
  | "membership"
  | "defragment"
  | "endpoint"
  | "hostEtcd"
  | "images"
  | "upgrade"
  | "emulation"
  | "coreDns"
  | "kubeProxy"
  | "kubeletVerification"
  | "ca"
  | "authority"
  | "serviceAccountKey"
  | "encryption"
  | "kubeconfig"
  | "adminBinding";

export type WorkId = ProcedureId | "join" | "removal" | "nodeUpdate" | "rename";

/** Work that repairs, or that touches nothing which a procedure is changing. It may run beside any that is unfinished. */
export const REPAIRS = [
  "restore",
  "membership",
  "defragment",
  "images",
  "coreDns",
  "kubeProxy",
  "adminBinding",
] as const;
export const CREDENTIAL_CHANGES = [
  "kubeletVerification",
  "ca",
  "authority",
  "serviceAccountKey",
  "encryption",
  "kubeconfig",
] as const;
export const NODE_WORK = ["join", "removal", "nodeUpdate"] as const;
export const ANY_WORK = [
  ...REPAIRS,
  ...CREDENTIAL_CHANGES,
  ...NODE_WORK,
  "endpoint",
  "hostEtcd",
  "upgrade",
  "emulation",
  "rename",
] as const;

export type ClusterState = ClusterInputs & Partial<ClusterObserved> & Progress;

export interface Edit {
  /** While the cluster is paused, these lack what was observed. */
  olds: ClusterState;
  news: ClusterInputs;
  /** The dotted paths of the inputs that differ. */
  changed: string[];
}

/** What the program asks for. A Host is told only this much. */
export type Asked = Pick<ClusterInputs, "version" | "binaryVersion" | "restore" | "rotate"> & {
  etcd?: { hostService?: boolean };
};

export interface Unfinished {
  /** Such as "rotate.ca is unfinished". */
  problem: string;
  /** What may run meanwhile. Nothing else may. */
  goesWith: readonly WorkId[];
  /**
   * Set if the program no longer asks for the procedure, and only an edit can finish it: that edit, as a sentence with no
   * full stop. Otherwise the procedure's own `run` finishes it, or undoes it.
   */
  missingEdit?: string;
  /** It has stopped where the program wants it to, or has only the other resources' part left. */
  isAtRest?: boolean;
}

export interface ProcedureRun extends ClusterMembers {
  cluster: ClusterInputs;
  /** Unset for a Cluster resource that is being created. */
  before?: ClusterState;
  changed: string[];
  /** As the procedures before this one have left it. */
  observed: ClusterObserved;
  /** Those that have run before this one. */
  ran: ProcedureId[];
  /** This run has put a backup's data in place. */
  isRestored: boolean;
}

export interface ProcedureResult {
  observed?: Partial<ClusterObserved>;
  /** What it leaves for the next run, in words. */
  pending?: string[];
  /** The control planes through which the later procedures reach the cluster. */
  through?: Machine[];
  isRestored?: boolean;
  /** The API is down until the nodes' own updates, so no later procedure can run. */
  isLast?: boolean;
}

export interface Procedure {
  id: ProcedureId;
  /** For refusals: what its edit does, such as "be upgraded", and the arguments to put back. */
  edit?: { verb: string; arguments: string };
  /**
   * Pure. What the preview prints, and so all that a run may do. `isNeeded` says that a refresh or an earlier run has found
   * work for it. Unless this gives an action, only `follows` makes it run.
   */
  due(edit: Edit, isNeeded: boolean): (Action | false | undefined)[];
  /** An edit that makes it due waits for the cluster's `window`. To mend drift does not. */
  waitsForWindow?: true;
  /** Whether it runs though it is not due, as part of something that the preview has named, or since it disturbs nothing. */
  follows?(run: ProcedureRun): boolean;
  /** Pure, from what under-way.ts has read. Without `edit`, it judges only what `asked` allows it to. */
  underWay?(controlPlanes: ObservedControlPlane[], asked: Asked, edit?: Edit): Unfinished | undefined;
  /** Pure. The machines show that it is done, though a state that is behind has it due. */
  isDone?(controlPlanes: ObservedControlPlane[], news: ClusterInputs): boolean;
  /** Reverting its edit takes back what it has done, so after a failure the next preview names it. */
  isRevertible?: boolean;
  /** Only reads: how the cluster differs from the program. */
  drift?(run: ProcedureRun): Promise<string[]>;
  /** Does nothing where nothing differs. */
  run(run: ProcedureRun): Promise<ProcedureResult | void>;
}

export const afterRestore = ({ isRestored }: ProcedureRun): boolean => isRestored;
