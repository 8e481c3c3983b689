// The backup that an upgrade takes first, in a cluster with no `backup` of its own.
import { Api } from "../../clients/kubernetes";
import type { MemberContext } from "../../clients/node-context";
import { isSameMachine } from "../../config/machine";
import { look, nonEmptyLines } from "../../runtime/reads";
import { piecesOf, receive } from "../../runtime/transfer";
import { sh } from "../../scripts/script";
import { UPGRADE_BACKUP_DIR } from "../../stored/paths";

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
