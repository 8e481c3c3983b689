// The credentials that a new Cluster resource starts with.
import { credentialRecordFile, type SharedFiles } from "../../components/credential-record";
import type { ClusterInputs } from "../../config/cluster-inputs";
import { rotationIds, type Rotations } from "../../plan/rotation";
import { Remote } from "../../runtime/remote";
import { CREDENTIAL_RECORD_FILE, ENCRYPTION_FILE } from "../../stored/credentials";
import { type ReachedControlPlanes, recordsOf } from "../participants";
import { encryptionFile, makeSecretKey } from "./secret-encryption";
import { withSecretKeys } from "./secret-keys";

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

/** The rotations of `rotate` that the cluster has behind it. A new Cluster resource restarts nothing, so the others stay due. */
export async function pastRotations(reached: ReachedControlPlanes, { rotate = {} }: ClusterInputs): Promise<Rotations> {
  const [records, ids] = [await recordsOf(reached), rotationIds(rotate)];
  const done = ids.filter((id) => records.some(({ rotated }) => rotated?.includes(id)));
  if (done.length < ids.length)
    await reached.api.task.warn(
      "The cluster has not had every rotation that rotate names. The next `pulumi up` makes the others.",
    );
  return Object.fromEntries(done.map((id) => [id, "done"]));
}
