// The files that control planes share beside kubeadm's, and the flags that follow from them. These flags follow the machine
// and not the program, since each must change on all control planes at its own point of a run.
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import type { PodComponent } from "../config/values/components";
import { flagName, type Flags } from "../config/values/flags";
import { onEach } from "../runtime/concurrency";
import { readIfExists, readJsonFile } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import type { Part } from "../runtime/transaction";
import { type HostFile, writeChanged } from "../scripts/files";
import { sh } from "../scripts/script";
import {
  CREDENTIAL_RECORD_FILE,
  type CredentialRecord,
  credentialRecordSchema,
  CROSS_SIGNED_FILE,
  ENCRYPTION_FILE,
  SIGNING_CA_FILE,
} from "../stored/credentials";
import { parseJson } from "../stored/json";
import { APPROVER_SCRIPT, CA_FILE, PKI_DIR } from "../stored/paths";
import type { PodSettings } from "../stored/pod-record";

/** By path. */
export type SharedFiles = Partial<Record<string, string>>;

const SHARED_PATHS = [CREDENTIAL_RECORD_FILE, ENCRYPTION_FILE, SIGNING_CA_FILE, CROSS_SIGNED_FILE, APPROVER_SCRIPT];

export const sharedFile = (path: string, content: string): HostFile => ({
  path,
  content,
  mode: /\.(crt|pub)$/.test(path) ? "644" : "600",
});

export const credentialRecordFile = (record: CredentialRecord): HostFile =>
  sharedFile(CREDENTIAL_RECORD_FILE, JSON.stringify(record));

export const readCredentialRecord = async (remote: Remote): Promise<CredentialRecord> =>
  (await readJsonFile(
    remote,
    CREDENTIAL_RECORD_FILE,
    credentialRecordSchema,
    "Copy it from another control plane, or from pki/ in a backup.",
  )) ?? {};

export const recordAmong = (shared: SharedFiles): CredentialRecord =>
  parseJson(credentialRecordSchema, shared[CREDENTIAL_RECORD_FILE] ?? "") ?? {};

/** For a change that alters no flag. */
export const updateCredentialRecord = (
  remote: Remote,
  change: (record: CredentialRecord) => CredentialRecord,
): Promise<unknown> =>
  remote.exclusively(async () =>
    remote.run("record a rotation", writeChanged([credentialRecordFile(change(await readCredentialRecord(remote)))])),
  );

/** `pkiDir` is where to look for those in the PKI folder. */
export async function readSharedFiles(remote: Remote, pkiDir = PKI_DIR): Promise<SharedFiles> {
  const found = await onEach(
    SHARED_PATHS,
    async (path) => [path, await readIfExists(remote, path.replace(PKI_DIR, pkiDir))] as const,
  );
  return Object.fromEntries(found);
}

/** Also removes those that an earlier try, for another cluster, has left. */
export const placeSharedFiles = (shared: SharedFiles): Part => ({
  files: SHARED_PATHS.flatMap((path) => (shared[path] === undefined ? [] : sharedFile(path, shared[path]))),
  apply: sh`rm -f ${SHARED_PATHS.filter((path) => shared[path] === undefined)}`,
});

/** They replace kubeadm's flags of the same names. */
export function recordedFlags(
  component: PodComponent,
  { ca, isEncrypting, verifiesKubelets }: CredentialRecord,
): Flags {
  if (component === "controllerManager")
    return ca && ca.stage !== "drop" ? [`--cluster-signing-cert-file=${SIGNING_CA_FILE}`] : [];
  if (component !== "apiServer") return [];
  return [
    ...(isEncrypting === undefined
      ? []
      : [isEncrypting ? `--${ENCRYPTION_FLAG}=${ENCRYPTION_FILE}` : `!${ENCRYPTION_FLAG}`]),
    ...(verifiesKubelets ? [`--kubelet-certificate-authority=${CA_FILE}`] : []),
  ];
}

export const withoutEncryptionFlag = (settings: PodSettings): PodSettings => ({
  ...settings,
  flags: settings.flags.filter((flag) => flagName(flag) !== ENCRYPTION_FLAG),
});
