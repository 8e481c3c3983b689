import type { Machine } from "../../config/machine";
import type { Role } from "../../config/settings";
import type { ControlPlaneView, MemberSettings, WorkerView } from "../../config/views";
import type { Remote } from "../../ssh/remote";
import type { Api } from "../cluster/api";

export interface NodeContext<View extends WorkerView = WorkerView> {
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

export type MemberContext<View extends WorkerView = WorkerView> = NodeContext<View> & {
  api: Api;
  clusterId: string;
  /** Their names. */
  pausedControlPlanes?: string[];
};

export const isControlPlane = <C extends NodeContext>(context: C): context is C & NodeContext<ControlPlaneView> =>
  context.role === "controlPlane";

export const hasEtcdMember = (context: NodeContext): boolean =>
  isControlPlane(context) && !context.cluster.etcd.external;
