// The credentials that a new Cluster resource starts with.
import { credentialRecordFile, type SharedFiles } from "../../components/credential-record";
import type { ClusterInputs } from "../../config/cluster-inputs";
import { rotationIds, type Rotations } from "../../plan/rotation";
import { Remote } from "../../runtime/remote";
import { CREDENTIAL_RECORD_FILE, ENCRYPTION_FILE } from "../../stored/credentials";
import { type ReachedControlPlanes, recordsOf } from "../participants";
import { encryptionFile, makeSecretKey } from "./secret-encryption";
import { withSecretKeys } from "./secret-keys";
import { recordAsDone } from "./staged-rotation";

/** What `kubeadm init` starts with, so that nothing restarts afterwards. A value of `rotate` counts as done. */
export async function firstSharedFiles(
  remote: Remote,
  { rotate, encryptSecrets, certificates }: ClusterInputs,
): Promise<SharedFiles> {
  if (!rotate && !encryptSecrets && !certificates.kubeletServing) return {};
  const record = {
    rotated: rotationIds(rotate),
    isEncrypting: encryptSecrets || undefined,
    verifiesKubelets: certificates.kubeletServing || undefined,
  };
  return {
    [CREDENTIAL_RECORD_FILE]: credentialRecordFile(record).content,
    [ENCRYPTION_FILE]: encryptSecrets
      ? encryptionFile(withSecretKeys([], [await makeSecretKey(remote)])).content
      : undefined,
  };
}

/**
 * The rotations of `rotate` that the cluster has behind it. An adoption restarts nothing, so in a cluster that has never
 * had one, they all count as done.
 */
export async function pastRotations(
  reached: ReachedControlPlanes,
  { rotate = {}, adopt }: ClusterInputs,
): Promise<Rotations> {
  const records = await recordsOf(reached);
  const ids = rotationIds(rotate);
  const isFirst = !!adopt && records.every((record) => !record.rotated && !record.ca && !record.serviceAccountKey);
  if (isFirst && ids.length > 0) {
    await recordAsDone(reached, ids);
    await reached.api.task.warn(
      "The cluster is adopted as it is, so rotate's values count as done. To rotate, give them new ones.",
    );
  }
  const done = ids.filter((id) => isFirst || records.some(({ rotated }) => rotated?.includes(id)));
  return Object.fromEntries(done.map((id) => [id, "done"]));
}
