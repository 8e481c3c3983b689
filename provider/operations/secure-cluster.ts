// The part of a Cluster's update that concerns its credentials: encryption, rotations, and what a restore has undone.
// The control planes' records say which rotations are done, so a run that was killed never repeats one.
import { Api } from "../clients/kubernetes";
import type { ControlPlaneMember } from "../clients/node-context";
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { adminDrift, bindAdmin, newUserName, revokeOthers } from "../components/user-bindings";
import type { ClusterInputs, ClusterObserved } from "../config/cluster-inputs";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import { hasOwnEncryption } from "../config/profile";
import { keysOf, pick } from "../config/values/objects";
import { RERUN } from "../errors";
import { caHash } from "../plan/cluster-id";
import { dueRotations, rotationId, rotationIds, type Rotations } from "../plan/rotation";
import { decryptSecrets, encryptionDrift, encryptSecrets } from "../procedures/credentials/encrypt-secrets";
import { doneAmong, rotateInStages, STAGED } from "../procedures/credentials/rotate-in-stages";
import { recordAsDone } from "../procedures/credentials/staged-rotation";
import { stopVerifyingKubelets } from "../procedures/credentials/verify-kubelets";
import {
  type ClusterMembers,
  controlPlaneOf,
  reachControlPlanes,
  type ReachedControlPlanes,
  recordsOf,
} from "../procedures/participants";
import { sh } from "../scripts/script";
import { ADMIN_PREFIX } from "../stored/credentials";
import { PKI_DIR } from "../stored/paths";
import { hasUnfinishedWork, pendingIf, type Progress } from "../stored/state";

export type CredentialState = Pick<ClusterObserved, "rotations" | "caHash" | "adminUser">;

export interface Securing extends ClusterMembers {
  cluster: ClusterInputs;
  /** Unset for a Cluster resource that is being created. */
  before?: ClusterInputs & Progress;
  observed: CredentialState;
  isRestored: boolean;
}

/** Leaving `encryptSecrets` out decrypts only a cluster that the program had encrypted. */
const wantsPlainSecrets = ({ cluster, before }: Securing): boolean =>
  !cluster.encryptSecrets &&
  (!!before?.encryptSecrets || (cluster.encryptSecrets === false && !hasOwnEncryption(cluster)));

const turnsServingOff = ({ cluster, before }: Securing): boolean =>
  !!before?.certificates.kubeletServing && !cluster.certificates.kubeletServing;

async function setEncryption(securing: Securing, reached: ReachedControlPlanes): Promise<Rotations> {
  const { cluster, before, isRestored } = securing;
  if (wantsPlainSecrets(securing)) await decryptSecrets(reached);
  if (!cluster.encryptSecrets) return {};
  const value = cluster.rotate?.encryptionKey;
  const id = value && rotationId("encryptionKey", value);
  const due = id && !doneAmong(await recordsOf(reached)).includes(id) ? id : undefined;
  await encryptSecrets(reached, {
    rotationId: due,
    mayBeStale: isRestored || !before?.encryptSecrets || hasUnfinishedWork(before),
  });
  if (due) await recordAsDone(reached, [due]);
  return id ? { [id]: "done" } : {};
}

/** Comes as soon as the API is up, since a restore brings back bindings that were revoked. Each ClusterUser makes its own again. */
export async function keepOnlyAdmin(api: Api, admin: string): Promise<void> {
  await bindAdmin(api, admin);
  await revokeOthers(api, admin);
}

async function setAdmin({ api, cluster, clusterId, observed, before }: Securing): Promise<CredentialState> {
  const value = dueRotations(cluster.rotate, observed.rotations).includes("kubeconfig") && cluster.rotate?.kubeconfig;
  const adminUser = value ? newUserName(ADMIN_PREFIX) : observed.adminUser;
  if (adminUser && (value || hasUnfinishedWork(before ?? {}))) await bindAdmin(api, adminUser);
  if (!value || !adminUser) return { adminUser };
  await revokeOthers(api, adminUser, ADMIN_PREFIX);
  const id = rotationId("kubeconfig", value);
  // A stack that adopts the cluster, or restores it, must not take the rotation for due.
  await recordAsDone(await reachControlPlanes({ api, cluster, clusterId }), [id]);
  return { adminUser, rotations: { [id]: "done" } };
}

/** What the control planes have begun, and the program no longer asks for. Each is safe to leave as it is. */
async function abandonedChanges(controlPlanes: ControlPlaneMember[], cluster: ClusterInputs): Promise<string[]> {
  const records = await recordsOf({ controlPlanes });
  const wanted = [...doneAmong(records), ...rotationIds(cluster.rotate)];
  const kinds = keysOf(STAGED).filter((kind) =>
    records.some((record) => record[kind] && !wanted.includes(record[kind].id)),
  );
  const usesOurKey = records.some(({ isEncrypting }) => isEncrypting);
  const isTakenOver = usesOurKey && hasOwnEncryption(cluster);
  const isHalfEncrypted =
    usesOurKey && !isTakenOver && !cluster.encryptSecrets && (await encryptionDrift(controlPlanes)).length > 0;
  return [
    ...kinds.map(
      (kind) => `it still accepts its old ${STAGED[kind].what}; give rotate.${kind} its last value, or a new one`,
    ),
    ...(isTakenOver
      ? [`encryptSecrets has taken over, so --${ENCRYPTION_FLAG} is ignored; put that setting back`]
      : []),
    ...(isHalfEncrypted
      ? ["it has begun to encrypt Secrets; set encryptSecrets to true to finish, or to false to go back"]
      : []),
  ];
}

async function changeControlPlanes(securing: Securing): Promise<{ rotations: Rotations; pending: string[] }> {
  const { api, cluster, before, observed, isRestored } = securing;
  const { rotate = {} } = cluster;
  const { label } = api.controlPlanes;
  const reached = await reachControlPlanes(securing);
  if (!cluster.certificates.kubeletServing) await stopVerifyingKubelets(reached);
  const [rotations, pending]: [Rotations, string[]] = [await setEncryption(securing, reached), []];
  for (const kind of keysOf(STAGED)) {
    if (!rotate[kind]) continue;
    const id = rotationId(kind, rotate[kind]);
    const isDue = dueRotations(rotate, observed.rotations).includes(kind);
    // A restore onto a new machine brings back the credentials of its archive.
    const mayBeUndone = (isRestored || before?.incomplete) && !doneAmong(await recordsOf(reached)).includes(id);
    if (!isDue && !mayBeUndone) continue;
    const outcome = await rotateInStages(reached, kind, id, !!rotate.keepOldCa);
    if (typeof outcome === "string") rotations[id] = outcome;
    else {
      pending.push(`rotate.${kind} is unfinished`);
      await api.task.warn(
        `${label} STILL ACCEPTS ITS OLD ${STAGED[kind].what.toUpperCase()}, since ${outcome.slice(0, 5).join(", and ")}. Bring back, list or remove each such node, ${RERUN}`,
      );
    }
  }
  const abandoned = await abandonedChanges(reached.controlPlanes, cluster);
  for (const line of abandoned) await api.task.warn(`${label}: ${line}.`);
  return { rotations, pending: [...pending, ...abandoned] };
}

/** A run that failed has left the old inputs in state, so they do not show what it began. */
const mayChangeCredentials = ({ rotate, encryptSecrets, ...progress }: ClusterInputs & Progress): boolean =>
  !!rotate || encryptSecrets !== undefined || hasUnfinishedWork(progress);

export async function secureCluster(securing: Securing): Promise<CredentialState & Progress> {
  const { api, cluster, before, observed, isRestored } = securing;
  if (!isRestored && !turnsServingOff(securing) && ![cluster, before ?? cluster].some(mayChangeCredentials))
    return pick(observed, ["adminUser", "rotations", "caHash"]);
  const { rotations, pending } = await changeControlPlanes(securing);
  // This comes last, so that a failure above leaves the stack's kubeconfig working.
  const admin = await setAdmin(securing);
  const all = { ...observed.rotations, ...rotations, ...admin.rotations };
  const { remote } = await api.readyControlPlane();
  return {
    adminUser: admin.adminUser,
    rotations: Object.keys(all).length > 0 ? all : undefined,
    caHash: caHash(await remote.run("read the cluster's CA", sh`cat ${PKI_DIR}/ca.crt`)),
    ...pendingIf(pending),
  };
}

export async function credentialDrift({
  api,
  clusterId,
  cluster,
  observed,
}: Omit<Securing, "isRestored">): Promise<string[]> {
  const ofAdmin = observed.adminUser ? await adminDrift(api, observed.adminUser) : [];
  if (!mayChangeCredentials(cluster) && !cluster.adopt) return ofAdmin;
  const statuses = await probeMembers(api.controlPlanes.access, api.controlPlanes.machines);
  const controlPlanes = statuses
    .filter(isMemberOf(clusterId))
    .map((status) => controlPlaneOf({ api, clusterId, cluster }, status));
  const records = await recordsOf({ controlPlanes });
  const rejectsNewNodes =
    !cluster.certificates.kubeletServing && records.some(({ verifiesKubelets }) => verifiesKubelets);
  return [
    ...ofAdmin,
    ...(rejectsNewNodes ? ["its API servers verify kubelets, although certificates.kubeletServing is off"] : []),
    ...dueRotations(cluster.rotate, observed.rotations).map((kind) => `rotate.${kind} is unfinished`),
    ...(await abandonedChanges(controlPlanes, cluster)),
    ...(cluster.encryptSecrets ? await encryptionDrift(controlPlanes) : []),
  ];
}
