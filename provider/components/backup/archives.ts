// The archives that a control plane holds, and what becomes of them when it leaves.
import { Api } from "../../clients/kubernetes";
import { isControlPlane, type MemberContext } from "../../clients/node-context";
import { DEFAULT_DIRECTORY, namedBackup } from "../../config/backup";
import { isSameMachine } from "../../config/machine";
import type { ClusterForControlPlane } from "../../config/resource-inputs";
import { type ArchiveName, archivesToHandOn, isFromFuture, parseArchiveNames } from "../../plan/archives";
import { withKeptBackup } from "../../plan/kept";
import type { NodeHost } from "../../runtime/access";
import { readKept } from "../../runtime/kept-settings";
import { look, nonEmptyLines } from "../../runtime/reads";
import type { Remote } from "../../runtime/remote";
import { piecesOf, receive } from "../../runtime/transfer";
import { sh, using } from "../../scripts/script";
import { BACKUP_STATE_DIR, UPGRADE_BACKUP_DIR } from "../../stored/paths";
import { archiveStem } from "./script";

type ControlPlane = MemberContext<ClusterForControlPlane>;

/** The cluster's archives in a folder, oldest first. */
const archivesIn = async (remote: Remote, directory: string, clusterId: string): Promise<ArchiveName[]> =>
  parseArchiveNames(nonEmptyLines(await look(remote, sh`ls ${directory}/*.tar.gz`))).filter(({ stem }) =>
    stem.startsWith(archiveStem(clusterId, "")),
  );

const directoryOn = async ({ remote }: NodeHost, { backup }: ClusterForControlPlane): Promise<string | undefined> =>
  withKeptBackup(await readKept(remote), backup)?.directory;

/** The archives that this control plane holds, from its schedule or from before an upgrade, oldest first. */
export async function archivesOf(context: ControlPlane): Promise<ArchiveName[]> {
  const { remote, cluster, clusterId } = context;
  const directories = [UPGRADE_BACKUP_DIR, (await directoryOn(context, cluster)) ?? []].flat();
  const found = await Promise.all(directories.map((directory) => archivesIn(remote, directory, clusterId)));
  return found.flat().sort((a, b) => a.time.localeCompare(b.time));
}

export async function lastBackup(context: ControlPlane): Promise<{ path: string; takenAt: string } | undefined> {
  const all = await archivesOf(context);
  const newest = all.findLast((one) => !isFromFuture(one, context.remote.task.run.now())) ?? all.at(-1);
  return newest && { path: newest.path, takenAt: newest.takenAt };
}

async function copyArchive(from: Remote, path: string, heir: NodeHost, directory: string, name: string): Promise<void> {
  const { remote } = heir;
  const [purpose, draft] = ["take over a backup", `${directory}/.copy.partial`];
  await from.task.report(`${from.label}: copy a backup to ${remote.label}`);
  const bytes = Number(await from.run("measure a backup", sh`du -sB1 ${path} | cut -f 1`));
  const prepare = sh`umask 077; mkdir -p ${BACKUP_STATE_DIR}; directory=${directory} stem=${parseArchiveNames([name])[0]!.stem}
    check_is_mounted; mkdir -p "$directory"; rm -f ${draft}; check_room "$directory" ${bytes}`;
  await remote.run(purpose, using("backup", prepare));
  await receive(remote, draft, piecesOf(from, path));
  await remote.run(purpose, sh`sync ${draft}; mv -fT ${draft} ${`${directory}/${name}`}; sync ${directory}`);
}

/** `api` reaches only the control planes that stay. */
function heirOf({ api, declared }: ControlPlane): Promise<NodeHost> {
  const { access, clusterName, machines } = api.controlPlanes;
  const staying = machines.filter((machine) => declared.some((other) => isSameMachine(other, machine)));
  return Api.through(access, clusterName, staying.length > 0 ? staying : machines).readyControlPlane();
}

async function handOnUpgradeBackups(context: ControlPlane): Promise<void> {
  const { remote, clusterId } = context;
  for (const { path, name } of await archivesIn(remote, UPGRADE_BACKUP_DIR, clusterId)) {
    const heir = await heirOf(context);
    await copyArchive(remote, path, heir, UPGRADE_BACKUP_DIR, name);
    await remote.task.warn(
      `${remote.label} keeps the backup ${path}, which holds the CA keys. ${heir.remote.label} has a copy.`,
    );
  }
}

/** The heir gives each copy its own name, and so prunes it in time. */
async function handOnScheduledBackups(context: ControlPlane): Promise<void> {
  const { remote, cluster, clusterId, machine } = context;
  const directory = await directoryOn(context, cluster);
  const stem = archiveStem(clusterId, machine.identity.nodeName);
  const own = directory ? (await archivesIn(remote, directory, clusterId)).filter((one) => one.stem === stem) : [];
  if (own.length === 0) return;
  const heir = await heirOf(context);
  const theirs = (await directoryOn(heir, cluster)) ?? directory!;
  // A folder that the program names is the user's, and may be shared. The default one must not keep the cluster's keys.
  const erases = directory === DEFAULT_DIRECTORY && !(namedBackup(cluster.backup) || {}).directory;
  const held = await archivesIn(heir.remote, theirs, clusterId);
  const isShared = own.every(({ name }) => held.some((other) => other.name === name));
  const trusted = held.filter((one) => !isFromFuture(one, remote.task.run.now()));
  for (const { path, time } of archivesToHandOn(own, trusted))
    await copyArchive(
      remote,
      path,
      heir,
      theirs,
      `${archiveStem(clusterId, heir.machine.identity.nodeName)}-${time}.tar.gz`,
    );
  if (erases && !isShared) await remote.run("erase its backups", sh`rm -f ${own.map(({ path }) => path)}`);
}

/** A control plane that leaves may be thrown away next, so another gets the archives that only it has. */
export async function handOnBackups(context: MemberContext): Promise<void> {
  if (!isControlPlane(context)) return;
  await handOnUpgradeBackups(context);
  await handOnScheduledBackups(context);
}
