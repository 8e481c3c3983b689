// What a control plane needs to send its archives off, and its calls to an S3 store.
import type { Backup, S3Store } from "../../config/schema/backup";
import { RERUN } from "../../errors";
import { installPackages } from "../../os/packages";
import { nonEmptyLines } from "../../runtime/reads";
import type { Remote } from "../../runtime/remote";
import type { Step } from "../../runtime/step";
import { functionsOf, lines, type Script, sh } from "../../scripts/script";
import { revealPassword } from "../../ssh/reveal";

export function installOffsitePrograms(remote: Remote, { encryptTo, s3 }: Backup = {}): Step | false {
  const programs = [...(encryptTo ? ["age"] : []), ...(s3 ? ["rclone"] : [])];
  return programs.length > 0 && installPackages(remote, programs);
}

/** With the text of each credential that the program takes from the environment. */
function revealedStore({ task, label }: Remote, s3: S3Store): S3Store {
  const text = (field: "accessKeyId" | "secretAccessKey"): string =>
    revealPassword(task.run.secrets, label, `backup.s3.${field}`, s3[field])!;
  return { ...s3, accessKeyId: text("accessKeyId"), secretAccessKey: task.run.secrets.hide(text("secretAccessKey")) };
}

export const revealedBackup = <T extends Backup>(remote: Remote, backup: T): T =>
  backup.s3 ? { ...backup, s3: revealedStore(remote, backup.s3) } : backup;

/** `s3` has been revealed. `backupSettingsIn` reads these lines back. */
export const storeVariables = ({
  bucket,
  prefix,
  endpoint,
  region,
  keep,
  accessKeyId,
  secretAccessKey,
}: S3Store): Script =>
  lines([
    sh`s3_bucket=${bucket}`,
    !!prefix && sh`s3_prefix=${prefix}`,
    !!endpoint && sh`s3_endpoint=${endpoint}`,
    !!region && sh`s3_region=${region}`,
    !!keep && sh`s3_keep=${String(keep)}`,
    sh`s3_access_key_id=${accessKeyId as string}`,
    sh`s3_secret_access_key=${secretAccessKey as string}`,
  ]);

/** `call` uses the functions of scripts/offsite.sh. */
export const inStore = (remote: Remote, s3: S3Store, call: Script): Script =>
  lines([functionsOf("offsite"), storeVariables(revealedStore(remote, s3)), call]);

/** The names of the objects under the store's prefix. */
export async function listStore(remote: Remote, s3: S3Store): Promise<string[]> {
  const { code, stdout, stderr } = await remote.attempt(inStore(remote, s3, sh`list_store`));
  if (code === 0) return nonEmptyLines(stdout);
  throw remote.error(
    `cannot list the bucket ${s3.bucket}`,
    remote.usefulEnd(stderr),
    `Check backup.s3, that the bucket exists, and that this machine reaches the store, ${RERUN}`,
  );
}
