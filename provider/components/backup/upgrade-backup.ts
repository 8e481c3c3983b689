// The backups that an upgrade or a rotation takes, also in a cluster with no `backup` of its own.
import { DEFAULT_KEEP, namedBackup, type StoredBackup } from "../../config/backup";
import type { Backup } from "../../config/schema/backup";
import { withKeptBackup } from "../../plan/kept";
import type { NodeHost } from "../../runtime/access";
import { runJob } from "../../runtime/jobs";
import { readKept } from "../../runtime/kept-settings";
import { readMachine } from "../../runtime/machine-record";
import { begin, converge } from "../../runtime/step";
import { lines, sh } from "../../scripts/script";
import { BACKUP_STATE_DIR, UPGRADE_BACKUP_DIR } from "../../stored/paths";
import { backupScript } from "./script";
import { installOffsitePrograms, revealedBackup } from "./store";

interface Occasion {
  /** Part of a file name. */
  id: string;
  /** Such as "before the upgrade". */
  when: string;
  /** How many more archives stay than usual. */
  spare?: number;
}

/** A resumed operation keeps the backup from its first try. */
export async function takeBackupAt(
  { remote, machine }: NodeHost,
  backup: StoredBackup | undefined,
  { id, when, spare = 0 }: Occasion,
): Promise<void> {
  const marker = `${BACKUP_STATE_DIR}/before-${id}`;
  // Among hourly archives, this one would be pruned within the day.
  const scheduled = withKeptBackup(await readKept(remote), namedBackup(backup));
  const usual: Backup & { directory: string } = scheduled ?? { directory: UPGRADE_BACKUP_DIR, keep: 1 };
  await converge(remote, [installOffsitePrograms(remote, usual)]);
  const script = backupScript(
    { ...revealedBackup(remote, usual), keep: (usual.keep ?? DEFAULT_KEEP) + spare },
    (await readMachine(remote)).clusterId!,
    machine.identity,
  );
  await begin(remote, "take a backup");
  await runJob(remote, {
    name: "backup",
    purpose: `take a backup ${when}`,
    script: sh`[ -z "$(find ${marker} -mmin -60 2>/dev/null)" ] || exit 0
      (${lines([scheduled && sh`copy_directory=${UPGRADE_BACKUP_DIR} copy_keep=${1 + spare}`, script])}
      )
      rm -f ${BACKUP_STATE_DIR}/before-*; : >${marker}`,
  });
}
