// The part of a Cluster's update that concerns its credentials: encryption, rotations, and what a restore has undone.
// The control planes' records say which rotations are done, so a run that was killed never repeats one.
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { adminDrift, bindAdmin, firstAdminOf, newUserName, revokeOthers } from "../components/user-bindings";
import { type ClusterInputs, type ClusterObserved } from "../config/cluster-inputs";
import { hasOwnEncryption } from "../config/profile";
import { keysOf, unique } from "../config/values/objects";
import { HostError, RERUN } from "../errors";
import {
  changeControlPlane,
  checkAllTakePart,
  type ClusterMembers,
  controlPlaneOf,
  reachControlPlanes,
  type Reached,
  recordsOf,
} from "../phases/control-plane-change";
import { makeCas } from "../phases/new-cas";
import { backUp, findParticipants, type Outcome, outcomeOf, recordAsDone } from "../phases/staged-rotation";
import { caHash } from "../plan/cluster-id";
import { dueRotations, furthest, ROTATION_KINDS, rotationId, type Rotations } from "../plan/rotation";
import { together } from "../runtime/concurrency";
import { sh } from "../scripts/script";
import { ADMIN_PREFIX, type CredentialRecord, type Rotation } from "../stored/credentials";
import { CA_FILE } from "../stored/paths";
import { hasUnfinishedWork, pendingIf, type Progress } from "../stored/state";
import { decryptSecrets, encryptionDrift, encryptSecrets } from "./encrypt-secrets";
import { rotateCa } from "./rotate-ca";
import { makeServiceAccountKey, rotateServiceAccountKey } from "./rotate-service-account-key";

export type CredentialState = Pick<ClusterObserved, "rotations" | "caHash" | "adminUser">;

export interface Securing extends ClusterMembers {
  cluster: ClusterInputs;
  /** Unset for a Cluster resource that is being created. */
  before?: ClusterInputs & Progress;
  observed: CredentialState;
  isRestored: boolean;
}

const STAGED = {
  ca: { what: "CAs", make: makeCas, rotate: rotateCa },
  serviceAccountKey: { what: "service account key", make: makeServiceAccountKey, rotate: rotateServiceAccountKey },
};
type StagedKind = keyof typeof STAGED;

const doneAmong = (records: CredentialRecord[]): string[] => unique(records.flatMap(({ rotated = [] }) => rotated));

/** Begins the rotation `id`, unless one has begun, and takes that as far as it may go. */
async function advance(
  reached: Reached,
  kind: StagedKind,
  id: string,
  begun: Rotation | undefined,
  keepsOld: boolean,
): Promise<Outcome> {
  const { what, make, rotate } = STAGED[kind];
  await checkAllTakePart(reached, `replace its ${what}`);
  const [rotation, participants] = await together(
    begun ?? make(reached.controlPlanes[0]!, id),
    findParticipants(reached),
  );
  const rotating = { ...reached, ...participants, kind, rotation, keepsOld };
  if (!begun) await backUp(rotating, "before");
  await rotate(rotating);
  const outcome = outcomeOf(rotating);
  if (outcome !== "done") return outcome;
  // A machine cannot be rebuilt from an older backup without the old credential coming back.
  await backUp(rotating, "after");
  await recordAsDone(reached, [rotation.id]);
  return outcome;
}

/** A rotation that has begun under an earlier value is finished first, since there is room for only two credentials. */
async function rotateInStages(reached: Reached, kind: StagedKind, id: string, keepsOld: boolean): Promise<Outcome> {
  const records = await recordsOf(reached);
  const done = doneAmong(records);
  const copies = records.map((record) => record[kind]);
  if (copies.some((copy) => copy && done.includes(copy.id))) await recordAsDone(reached, done);
  const begun = furthest(copies.filter((copy) => copy && !done.includes(copy.id)));
  if (!begun && done.includes(id)) return "done";
  const isEarlier = !!begun && begun.id !== id;
  if (isEarlier && keepsOld)
    throw new HostError(reached.api.controlPlanes.label, {
      problem: `cannot take a new rotate.${kind}`,
      because: "keepOldCa still holds the rotation before it",
      next: `Put the earlier value back, or take keepOldCa out, ${RERUN}`,
    });
  const outcome = await advance(reached, kind, id, begun, keepsOld);
  return isEarlier && outcome === "done" ? rotateInStages(reached, kind, id, keepsOld) : outcome;
}

async function stopVerifyingKubelets(reached: Reached): Promise<void> {
  const records = await recordsOf(reached);
  if (!records.some(({ verifiesKubelets }) => verifiesKubelets)) return;
  await checkAllTakePart(reached, "stop verifying kubelets");
  for (const node of reached.controlPlanes.filter((_, index) => records[index]?.verifiesKubelets))
    await changeControlPlane(node, {
      purpose: "stop verifying kubelets",
      record: { verifiesKubelets: undefined },
      restarts: ["apiServer"],
    });
}

/** Leaving `encryptSecrets` out decrypts only a cluster that the program had encrypted. */
const wantsPlainSecrets = ({ cluster, before }: Securing): boolean =>
  !cluster.encryptSecrets &&
  (!!before?.encryptSecrets ||
    (!!before?.incomplete && hasOwnEncryption(cluster)) ||
    (cluster.encryptSecrets === false && !hasOwnEncryption(cluster)));

const turnsServingOff = ({ cluster, before }: Securing): boolean =>
  !!before?.certificates.kubeletServing && !cluster.certificates.kubeletServing;

async function setEncryption(securing: Securing, reached: Reached): Promise<Rotations> {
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

/**
 * A restore brings back bindings that were revoked, so it keeps only the administrator's. Each ClusterUser then makes its
 * own again.
 */
async function setAdmin({ api, cluster, clusterId, observed, before, isRestored }: Securing): Promise<CredentialState> {
  const value = dueRotations(cluster.rotate, observed.rotations).includes("kubeconfig") && cluster.rotate?.kubeconfig;
  const adminUser = value ? newUserName(ADMIN_PREFIX) : observed.adminUser;
  const admin = adminUser ?? firstAdminOf(clusterId);
  if (value || isRestored || (adminUser && before && hasUnfinishedWork(before))) await bindAdmin(api, admin);
  if (value || isRestored) await revokeOthers(api, admin, isRestored ? "" : ADMIN_PREFIX);
  // A stack that adopts the cluster, or restores it, must not take the rotation for due.
  if (value)
    await recordAsDone(await reachControlPlanes({ api, cluster, clusterId }), [rotationId("kubeconfig", value)]);
  return { adminUser, rotations: value ? { [rotationId("kubeconfig", value)]: "done" } : {} };
}

async function changeControlPlanes(securing: Securing): Promise<{ rotations: Rotations; pending: string[] }> {
  const { api, cluster } = securing;
  const { rotate = {} } = cluster;
  const reached = await reachControlPlanes(securing);
  if (turnsServingOff(securing)) await stopVerifyingKubelets(reached);
  const [rotations, pending]: [Rotations, string[]] = [await setEncryption(securing, reached), []];
  const due =
    securing.isRestored || hasUnfinishedWork(securing.before ?? {})
      ? ROTATION_KINDS
      : dueRotations(rotate, securing.observed.rotations);
  for (const kind of keysOf(STAGED)) {
    const { what } = STAGED[kind];
    if (!rotate[kind] && furthest((await recordsOf(reached)).map((record) => record[kind])))
      await api.task.warn(
        `${api.controlPlanes.label} still accepts its old ${what}. Put rotate.${kind} back to finish that rotation.`,
      );
    if (!rotate[kind] || !due.includes(kind)) continue;
    const id = rotationId(kind, rotate[kind]);
    const outcome = await rotateInStages(reached, kind, id, !!rotate.keepOldCa);
    if (typeof outcome === "string") rotations[id] = outcome;
    else {
      pending.push(`the rotation of its ${what} is unfinished`);
      await api.task.warn(
        `${api.controlPlanes.label} STILL ACCEPTS ITS OLD ${what.toUpperCase()}, since ${outcome.slice(0, 5).join(", and ")}. Bring back, list or remove each such node, ${RERUN}`,
      );
    }
  }
  return { rotations, pending };
}

export async function secureCluster(securing: Securing): Promise<CredentialState & Progress> {
  const { api, cluster, before, observed, isRestored } = securing;
  const hasRotate = !!cluster.rotate || !!before?.rotate;
  const hasWork = hasRotate || !!cluster.encryptSecrets || wantsPlainSecrets(securing) || turnsServingOff(securing);
  const { rotations, pending } = hasWork ? await changeControlPlanes(securing) : { rotations: {}, pending: [] };
  // This comes last, so that a failure above leaves the stack's kubeconfig working.
  const admin = await setAdmin(securing);
  const all = { ...observed.rotations, ...rotations, ...admin.rotations };
  const readCa = async (): Promise<string> =>
    (await api.readyControlPlane()).remote.run("read the cluster's CA", sh`cat ${CA_FILE}`);
  return {
    adminUser: admin.adminUser,
    rotations: Object.keys(all).length > 0 ? all : undefined,
    caHash: cluster.rotate?.ca || isRestored ? caHash(await readCa()) : observed.caHash,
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
  if (!cluster.encryptSecrets && !cluster.rotate) return ofAdmin;
  const statuses = await probeMembers(api.controlPlanes.access, api.controlPlanes.machines);
  const members = statuses
    .filter(isMemberOf(clusterId))
    .map((status) => controlPlaneOf({ api, clusterId, cluster }, status));
  const due = dueRotations(cluster.rotate, observed.rotations).map((kind) => `rotate.${kind} is unfinished`);
  return [...ofAdmin, ...due, ...(cluster.encryptSecrets ? await encryptionDrift(members) : [])];
}
