// What phases and steps know about the node that they work on.
import type { Machine } from "../config/machine";
import type { ClusterForControlPlane, ClusterForWorker, MemberSettings } from "../config/resource-inputs";
import type { Role } from "../config/settings";
import type { Remote } from "../runtime/remote";
import type { Api } from "./kubernetes";

export interface NodeContext<View extends ClusterForWorker = ClusterForWorker> {
  remote: Remote;
  role: Role;
  machine: Machine;
  settings: MemberSettings;
  cluster: View;
  /** The control planes that the program lists. */
  declared: Machine[];
  /** Unset until the cluster exists. */
  api?: Api;
}

export type MemberContext<View extends ClusterForWorker = ClusterForWorker> = NodeContext<View> & {
  api: Api;
  clusterId: string;
  /** The names of the control planes that are paused. */
  pausedControlPlanes?: string[];
  /** The node is being repaired, or is joining. It then waits neither for the cluster's window nor for workloads. */
  isRepair?: boolean;
};

/** A member as an operation across the cluster knows it: without the node's own settings. */
export type Member<View extends ClusterForWorker = ClusterForWorker> = Omit<MemberContext<View>, "settings">;
export type ControlPlaneMember = Member<ClusterForControlPlane>;

type Placed = Pick<NodeContext, "role" | "cluster">;

export const isControlPlane = <C extends Placed>(context: C): context is C & { cluster: ClusterForControlPlane } =>
  context.role === "controlPlane";

export const hasEtcdMember = (context: Placed): boolean => isControlPlane(context) && !context.cluster.etcd.external;

export const hasHostEtcd = (context: Placed): boolean => isControlPlane(context) && !!context.cluster.etcd.hostService;
