// The commands `backup` and `drill`. Neither changes the cluster.
import { randomUUID } from "node:crypto";
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { archivesOf, lastBackup } from "../components/backup/archives";
import { archiveStem } from "../components/backup/script";
import { takeBackupAt } from "../components/backup/upgrade-backup";
import { readPods } from "../components/static-pod-rendering";
import { imageTag, podVersion } from "../components/static-pods";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import type { Restore } from "../config/schema/backup";
import type { StoredCluster } from "../config/stored-cluster";
import { causeOf, HostError, listed } from "../errors";
import { withKeptBackup } from "../plan/kept";
import { discardUnpacked, stage, unpack, UNPACKED_DIR } from "../procedures/restore/archive";
import { etcdOf } from "../procedures/restore/member";
import { inScratchEtcd } from "../procedures/restore/scratch";
import { findArchive } from "../procedures/restore/source";
import { encrypted } from "../runtime/age";
import { onEach } from "../runtime/concurrency";
import { clearJob, runJob } from "../runtime/jobs";
import { readKept } from "../runtime/kept-settings";
import { existingPaths } from "../runtime/reads";
import type { Task } from "../runtime/task";
import { piecesOf } from "../runtime/transfer";
import { writeFile } from "../scripts/files";
import { lines, sh, using } from "../scripts/script";
import { type Drill, SNAPSHOT } from "../stored/archive";
import { BACKUP_SCRIPT, DRILL_FILE, RECORD_DIR } from "../stored/paths";
import { memberContext } from "./update-node";

type ControlPlane = MemberContext<ClusterForControlPlane>;

const clusterError = ({ name }: StoredCluster, problem: string, because: string | undefined, next: string): HostError =>
  new HostError(`Cluster "${name}"`, { problem, because, next });

/** The control planes that answer, and are still members. At least one. */
async function controlPlanesOf(task: Task, stored: StoredCluster): Promise<ControlPlane[]> {
  const all = stored.nodes
    .map(({ kind, outputs }) => memberContext(kind === "WorkerNode" ? "worker" : "controlPlane", task, outputs))
    .filter(isControlPlane);
  const found = await onEach(all, async (context) => {
    const [status] = await probeMembers({ task, ssh: context.cluster.ssh }, [context.machine]);
    return isMemberOf(context.clusterId)(status!) ? [context] : [];
  });
  if (found.flat().length > 0) return found.flat();
  throw clusterError(stored, "none of its control planes can be reached", undefined, "Run `pulumi-kubeadm status`.");
}

export interface FetchedBackup {
  name: string;
  pieces: AsyncIterable<Buffer>;
}

async function backUpOn(context: ControlPlane): Promise<FetchedBackup> {
  const { remote, cluster, clusterId, machine } = context;
  const before = (await archivesOf(context)).map(({ name }) => name);
  await remote.exclusively(async () => {
    if ((await existingPaths(remote, [BACKUP_SCRIPT])).length > 0)
      return runJob(remote, { name: "backup", purpose: "take a backup", script: sh`sh ${BACKUP_SCRIPT}` });
    return takeBackupAt(context, cluster.backup, { id: randomUUID(), when: "now", spare: 4 });
  });
  // The newest name may be of a wrong clock, or of another control plane that shares the directory.
  const own = (await archivesOf(context)).filter(
    ({ stem }) => stem === archiveStem(clusterId, machine.identity.nodeName),
  );
  const { path } = own.findLast(({ name }) => !before.includes(name)) ?? own.at(-1) ?? {};
  if (!path)
    throw remote.error("cannot find the backup that it took", undefined, `See where ${BACKUP_SCRIPT} puts it.`);
  const [name, pieces] = [path.replace(/.*\//, ""), piecesOf(remote, path)];
  const { encryptTo } = withKeptBackup(await readKept(remote), cluster.backup) ?? {};
  return encryptTo ? { name: `${name}.age`, pieces: encrypted(pieces, encryptTo) } : { name, pieces };
}

/** Tries one control plane after another. */
export async function backUpNow(task: Task, stored: StoredCluster): Promise<FetchedBackup> {
  const failures: string[] = [];
  for (const context of await controlPlanesOf(task, stored)) {
    try {
      return await backUpOn(context);
    } catch (error) {
      if (!(error instanceof HostError)) throw error;
      failures.push(`${context.remote.label}: ${causeOf(error)}`);
    }
  }
  throw clusterError(stored, "could not be backed up", listed(failures), "Fix that, and try again.");
}

async function newestArchive(stored: StoredCluster, controlPlanes: ControlPlane[]): Promise<Restore["from"]> {
  const found = await onEach(controlPlanes, async (context) => {
    const last = await lastBackup(context);
    return last ? [{ ...last, node: context.machine.name }] : [];
  });
  const [newest] = found.flat().sort((a, b) => b.takenAt.localeCompare(a.takenAt));
  if (newest) return { hostPath: newest.path, node: newest.node };
  throw clusterError(stored, "has no archive on its control planes", undefined, "Run `pulumi-kubeadm backup` first.");
}

export interface DrillResult extends Drill {
  archive: string;
  kubernetesVersion: string;
  objects: number;
  secrets: number;
}

/**
 * Restores an archive, by default the newest on the control planes, into an etcd that nothing can reach. `onBegin` is given a
 * function that ends the drill early, and leaves nothing of it.
 */
export async function drill(
  task: Task,
  stored: StoredCluster,
  given: Partial<Restore>,
  onBegin: (abandon: () => Promise<unknown>) => void,
): Promise<DrillResult> {
  const statuses = await controlPlanesOf(task, stored);
  const from = given.from ?? (await newestArchive(stored, statuses));
  const context = statuses.find(({ machine }) => machine.name === from.node) ?? statuses.at(-1)!;
  const { remote, cluster, clusterId } = context;
  const { live: pods } = await readPods(remote);
  if (!pods.etcd || !pods.apiServer)
    throw remote.error(
      "cannot hold a drill",
      "it has no static pods of etcd and the API server",
      "With an external etcd, use etcd's own tools.",
    );
  const prove = async (): Promise<DrillResult> => {
    const database = `${etcdOf({ ...context, pods }).dataDir}/member/snap/db`;
    const checkRoom = sh`check_room ${RECORD_DIR} $((3 * $(stat -c %s ${database})))`;
    await remote.run("make room for a drill", using("backup", checkRoom));
    onBegin(() => remote.attemptOnce(lines([clearJob({ name: "restore" }), discardUnpacked])));
    const source = await findArchive({ cluster, clusterId, restore: { ...given, from }, statuses }, remote);
    const destination = {
      clusterId,
      version: podVersion(pods.apiServer) ?? cluster.version,
      etcdImageTag: imageTag(pods.etcd),
    };
    const { manifest } = await stage(remote, source, (path) => unpack(remote, path, destination));
    const { counts } = await inScratchEtcd(
      { ...context, pods },
      {
        purpose: `restore ${source.name} in a drill`,
        next: "The cluster was not touched. Take a new backup, and drill that.",
        snapshot: `${UNPACKED_DIR}/${SNAPSHOT}`,
        needsApiServer: true,
        call: sh`drill_snapshot ${UNPACKED_DIR}`,
      },
      ["counts"],
    );
    const [objects = 0, secrets = 0] = counts.split(" ").map(Number);
    const record = { passedAt: new Date(task.run.now()).toISOString(), takenAt: manifest.createdAt };
    await remote.run("record the drill", writeFile({ path: DRILL_FILE, content: JSON.stringify(record), mode: "600" }));
    return { ...record, archive: source.name, kubernetesVersion: manifest.kubernetesVersion, objects, secrets };
  };
  return remote.exclusively(() => prove().finally(() => remote.attemptOnce(discardUnpacked)));
}
