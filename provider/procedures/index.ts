// The one table of procedures, in the order of a run. The preview, the run, the refresh and `status` all read it.
import { type Action, present } from "../plan/actions";
import { ADMIN_BINDING, KUBECONFIG } from "./credentials/administrator";
import { ENCRYPTION_CHANGE, KUBELET_VERIFICATION } from "./credentials/api-server-rows";
import { AUTHORITY } from "./credentials/authority";
import { CA_ROTATION, SERVICE_ACCOUNT_KEY_ROTATION } from "./credentials/rotations";
import { ENDPOINT } from "./endpoint/plan";
import { DEFRAGMENT, MEMBERSHIP } from "./etcd/plan";
import { HOST_ETCD } from "./kubespray/plan";
import type { Asked, ClusterState, Edit, Procedure, ProcedureId, Unfinished } from "./procedure";
import { RESTORE } from "./restore/plan";
import { CORE_DNS, IMAGES, KUBE_PROXY } from "./system-addons";
import type { ObservedControlPlane } from "./under-way";
import { EMULATION } from "./upgrade/emulation";
import { UPGRADE } from "./upgrade/plan";

export const PROCEDURES: readonly Procedure[] = [
  RESTORE,
  MEMBERSHIP,
  DEFRAGMENT,
  ENDPOINT,
  HOST_ETCD,
  IMAGES,
  UPGRADE,
  EMULATION,
  CORE_DNS,
  KUBE_PROXY,
  KUBELET_VERIFICATION,
  CA_ROTATION,
  AUTHORITY,
  SERVICE_ACCOUNT_KEY_ROTATION,
  ENCRYPTION_CHANGE,
  // This comes late, so that a failure above leaves the stack's kubeconfig working.
  KUBECONFIG,
  ADMIN_BINDING,
];

const actionsOf = (procedure: Procedure, edit: Edit): Action[] =>
  present(procedure.due(edit, !!edit.olds.needs?.includes(procedure.id)));

/** What the Cluster's own update will do, in words and in order. */
export const clusterPlan = (edit: Edit): Action[] => PROCEDURES.flatMap((procedure) => actionsOf(procedure, edit));

export const dueProcedures = (edit: Edit): Procedure[] =>
  PROCEDURES.filter((procedure) => actionsOf(procedure, edit).length > 0);

export type UnderWay = Unfinished & { id: ProcedureId };

export const underWayOn = (controlPlanes: ObservedControlPlane[], asked: Asked, edit?: Edit): UnderWay[] =>
  PROCEDURES.flatMap((procedure) => {
    const unfinished = controlPlanes.length > 0 && procedure.underWay?.(controlPlanes, asked, edit);
    return unfinished ? { id: procedure.id, ...unfinished } : [];
  });

/** The edit of a run that has no program, or changes nothing. */
export const noEdit = (state: ClusterState): Edit => ({ olds: state, news: state, changed: [] });
