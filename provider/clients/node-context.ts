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
};

export const isControlPlane = <C extends NodeContext>(context: C): context is C & NodeContext<ClusterForControlPlane> =>
  context.role === "controlPlane";

export const hasEtcdMember = (context: NodeContext): boolean =>
  isControlPlane(context) && !context.cluster.etcd.external;
