// The rows for the administrator's kubeconfig, and for its binding.
import { adminDrift, bindAdmin, boundUsers, newUserName } from "../../components/user-bindings";
import { unique } from "../../config/values/objects";
import { bindAdminUnlessRevoked, readRevoked, revoke } from "../../phases/revocation";
import { disrupts } from "../../plan/actions";
import { dueRotations, ROTATION_PLANS, rotationId } from "../../plan/rotation";
import { ADMIN_PREFIX } from "../../stored/credentials";
import { hasUnfinishedWork } from "../../stored/state";
import { firstAdminOf } from "../../stored/state-migrations";
import { reachControlPlanes } from "../participants";
import {
  afterRestore,
  type Asked,
  CREDENTIAL_CHANGES,
  type Edit,
  NODE_WORK,
  type Procedure,
  type ProcedureResult,
  type ProcedureRun,
  REPAIRS,
  type Unfinished,
} from "../procedure";
import { type ObservedControlPlane, revokedOn } from "../under-way";
import { begunRotation, isRotationDue } from "./rotations";
import { recordAsDone } from "./staged-rotation";

function underWay(controlPlanes: ObservedControlPlane[], _asked: Asked, edit?: Edit): Unfinished | undefined {
  if (!edit) return undefined;
  // A cluster's id is the hash of its first CA.
  const { adminUser, foundedAt, caHash = foundedAt && controlPlanes[0]?.clusterId } = edit.olds;
  const isRevoked = !!adminUser && revokedOn(controlPlanes).includes(adminUser);
  const hasOtherCa =
    !!caHash &&
    !isRotationDue("ca", edit) &&
    !begunRotation("ca", controlPlanes) &&
    controlPlanes.every((one) => one.caHash && one.caHash !== caHash);
  if (!isRevoked && !hasOtherCa) return undefined;
  return {
    problem: `${isRevoked ? "its kubeconfig has been revoked" : "its CA has been replaced"}, and the stack's state does not know it`,
    goesWith: [...REPAIRS, ...CREDENTIAL_CHANGES, ...NODE_WORK, "endpoint", "hostEtcd", "upgrade", "rename"],
  };
}

async function replaceAdmin(run: ProcedureRun): Promise<ProcedureResult> {
  const { api, cluster, observed } = run;
  const value = dueRotations(cluster.rotate, observed.rotations).includes("kubeconfig") && cluster.rotate?.kubeconfig;
  const revoked = await readRevoked(api);
  if (!value && !revoked.includes(observed.adminUser ?? "")) return {};
  const adminUser = newUserName(ADMIN_PREFIX);
  api.task.hasChanged = true;
  await bindAdmin(api, adminUser);
  const isFormer = (user: string): boolean =>
    value ? user.startsWith(ADMIN_PREFIX) && user !== adminUser : revoked.includes(user);
  await revoke(
    api,
    unique([...(await boundUsers(api)), observed.adminUser ?? firstAdminOf(run.clusterId)]).filter(isFormer),
  );
  if (!value) return { observed: { adminUser } };
  const id = rotationId("kubeconfig", value);
  // A stack that adopts the cluster, or restores it, must not take the rotation for due.
  await recordAsDone(await reachControlPlanes(run), [id]);
  return { observed: { adminUser, rotations: { ...observed.rotations, [id]: "done" } } };
}

export const KUBECONFIG: Procedure = {
  id: "kubeconfig",
  due: (edit, isNeeded) => [
    isRotationDue("kubeconfig", edit)
      ? disrupts(ROTATION_PLANS.kubeconfig)
      : isNeeded && disrupts("issue the kubeconfigs again"),
  ],
  follows: afterRestore,
  underWay,
  drift: ({ cluster, observed }) =>
    Promise.resolve(
      dueRotations(cluster.rotate, observed.rotations).includes("kubeconfig")
        ? ["rotate.kubeconfig is unfinished"]
        : [],
    ),
  run: replaceAdmin,
};

export const ADMIN_BINDING: Procedure = {
  id: "adminBinding",
  due: () => [],
  follows: ({ before, observed }) => !!observed.adminUser && hasUnfinishedWork(before ?? {}),
  drift: async ({ api, observed: { adminUser } }) => (adminUser ? adminDrift(api, adminUser) : []),
  run: ({ api, observed: { adminUser = "" } }) => bindAdminUnlessRevoked(api, adminUser),
};
