// The backups that an upgrade or a rotation takes, also in a cluster with no `backup` of its own.
import type { Backup } from "../../config/schema/backup";
import { Api } from "../../clients/kubernetes";
import type { MemberContext } from "../../clients/node-context";
import { isSameMachine } from "../../config/machine";
import { withKeptBackup } from "../../plan/kept";
import type { NodeHost } from "../../runtime/access";
import { runJob } from "../../runtime/jobs";
import { readKept } from "../../runtime/kept-settings";
import { readMachine } from "../../runtime/machine-record";
import { look, nonEmptyLines } from "../../runtime/reads";
import { begin } from "../../runtime/step";
import { piecesOf, receive } from "../../runtime/transfer";
import { sh } from "../../scripts/script";
import { BACKUP_STATE_DIR, UPGRADE_BACKUP_DIR } from "../../stored/paths";
import { backupScript, DEFAULT_KEEP } from "./script";

/** A control plane that leaves may be thrown away next, so its backup is copied to another. `api` reaches only those that stay. */
export async function handOnUpgradeBackup({ remote, api, declared }: MemberContext): Promise<void> {
  const archives = nonEmptyLines(await look(remote, sh`ls ${UPGRADE_BACKUP_DIR}/*.tar.gz`));
  if (archives.length === 0) return;
  const { access, clusterName, machines } = api.controlPlanes;
  const staying = machines.filter((machine) => declared.some((other) => isSameMachine(other, machine)));
  const { remote: heir } = await Api.through(
    access,
    clusterName,
    staying.length > 0 ? staying : machines,
  ).readyControlPlane();
  const draft = `${UPGRADE_BACKUP_DIR}/.copy.partial`;
  for (const path of archives) {
    await remote.task.report(`${remote.label}: copy the backup from before the upgrade to ${heir.label}`);
    await heir.run("take over a backup", sh`mkdir -p -m 700 ${UPGRADE_BACKUP_DIR}`);
    await receive(heir, draft, piecesOf(remote, path));
    await heir.run("take over a backup", sh`sync ${draft}; mv -fT ${draft} ${path}`);
    await remote.task.warn(
      `${remote.label} keeps the backup ${path}, which holds the CA keys. ${heir.label} has a copy.`,
    );
  }
}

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
  backup: Backup | undefined,
  { id, when, spare = 0 }: Occasion,
): Promise<void> {
  const marker = `${BACKUP_STATE_DIR}/before-${id}`;
  const scheduled = withKeptBackup(await readKept(remote), backup);
  const usual = scheduled?.directory ? scheduled : { directory: UPGRADE_BACKUP_DIR, keep: 1 };
  const script = backupScript(
    { ...usual, keep: (usual.keep ?? DEFAULT_KEEP) + spare },
    (await readMachine(remote)).clusterId!,
    machine.identity,
  );
  await begin(remote, "take a backup");
  await runJob(remote, {
    name: "backup",
    purpose: `take a backup ${when}`,
    script: sh`[ -z "$(find ${marker} -mmin -60 2>/dev/null)" ] || exit 0
      (${script}
      )
      rm -f ${BACKUP_STATE_DIR}/before-*; : >${marker}`,
  });
}
