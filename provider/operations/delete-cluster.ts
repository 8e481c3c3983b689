// The end of a cluster. Its Hosts reset the machines, and this leaves them the evidence that they may.
import type { Machine } from "../config/machine";
import { causeOf, HostError, listed } from "../errors";
import type { Metadata } from "../plan/objects";
import type { ClusterFate } from "../plan/reset";
import { existingPaths } from "../runtime/reads";
import { runJob } from "../runtime/jobs";
import type { Remote } from "../runtime/remote";
import { sh } from "../scripts/script";
import type { Access } from "../runtime/access";
import { askAsKubelet } from "../phases/adoption-checks";
import { BACKUP_SCRIPT } from "../components/backup/schedule";
import { forgetsUnreachable, unreachableError } from "../phases/release";
import { changeRecord } from "../runtime/machine-record";
import { onEach } from "../runtime/step";
import { requestOn } from "../clients/kubernetes";
import { KUBEADM_CONFIG } from "../components/kubeadm-config";
import { ControlPlanes } from "../clients/control-planes";
import { type MemberStatus, probeMembers } from "../clients/probe-members";

const SKIP_BACKUP_VARIABLE = "PULUMI_KUBEADM_SKIP_LAST_BACKUP";
/** On kubeadm's ConfigMap, which every kubelet may read. Workers cannot be marked, since a Cluster does not know them. */
const DELETED_ANNOTATION = "pulumi-kubeadm/cluster-deleted";

/** One try. Without an API, the workers find none either. */
async function annotate(controlPlanes: ControlPlanes, value: "true" | null): Promise<void> {
  const body = { metadata: { annotations: { [DELETED_ANNOTATION]: value } } };
  await controlPlanes
    .round("reach the API", (controlPlane) => requestOn(controlPlane, { method: "PATCH", path: KUBEADM_CONFIG, body }))
    .catch((error: unknown) => {
      if (!(error instanceof HostError)) throw error;
    });
}

/** With the script that the timer runs, since the Cluster's own state does not follow edits of `backup`. */
async function takeLastBackup(label: string, members: MemberStatus[]): Promise<void> {
  const failures: string[] = [];
  for (const { remote } of process.env[SKIP_BACKUP_VARIABLE] ? [] : members) {
    if ((await existingPaths(remote, [BACKUP_SCRIPT])).length === 0) continue;
    await remote.task.report(`${remote.label}: take a last backup`);
    try {
      return await runJob(remote, { name: "backup", purpose: "take a last backup", script: sh`sh ${BACKUP_SCRIPT}` });
    } catch (error) {
      if (!(error instanceof HostError)) throw error;
      failures.push(`${remote.label}: ${causeOf(error)}`);
    }
  }
  if (failures.length > 0)
    throw new HostError(label, {
      problem: "was not deleted, since its last backup failed",
      because: listed(failures),
      next: `No machine was reset. Mend that and run this again. To delete the cluster with no last backup, run this again with ${SKIP_BACKUP_VARIABLE}=1.`,
    });
}

export interface Deletion {
  access: Access;
  name: string;
  id: string;
  declared: Machine[];
  /** Control planes of earlier runs. */
  known: Machine[];
  /** A `pulumi up` has got to its end with this cluster, so no adoption is left to undo. */
  wasComplete: boolean;
}

/** Changes nothing that runs. A cluster whose adoption was never finished is let go instead. */
export async function deleteCluster({
  access,
  name,
  id,
  declared,
  known,
  wasComplete,
}: Deletion): Promise<"deleted" | "let go"> {
  const statuses = await probeMembers(access, [...declared, ...known]);
  const ours = statuses.filter(({ record, clusterId = id }) => record && clusterId === id);
  // Written first, since a second try of this deletion no longer learns it.
  const adopted = ours.filter(({ record }) => record?.adoptedFrom);
  if (wasComplete)
    await onEach(adopted, ({ remote, machine }) => changeRecord(remote, machine, { adoptedFrom: undefined }));
  if (ours.some(({ record }) => record?.adoption) || (adopted.length > 0 && !wasComplete)) return "let go";

  const missed = statuses.find(({ machine, failure }) => failure && declared.includes(machine));
  if (missed && !forgetsUnreachable()) throw unreachableError(missed.remote, missed.failure!);
  const members = ours.filter(({ membership }) => membership === "member");
  const controlPlanes = new ControlPlanes(
    access,
    name,
    members.map(({ machine }) => machine),
  );
  await takeLastBackup(controlPlanes.label, members);
  await onEach(ours, ({ remote, machine }) => changeRecord(remote, machine, { isClusterDeleted: true }));
  await annotate(controlPlanes, "true");
  return "deleted";
}

/** Takes back a deletion whose Hosts were never deleted, as after a `destroy --target`. */
export async function revive(controlPlanes: ControlPlanes, members: MemberStatus[]): Promise<void> {
  const marked = members.filter(({ record }) => record?.isClusterDeleted);
  if (marked.length > 0) await annotate(controlPlanes, null);
  await onEach(marked, ({ remote, machine }) => changeRecord(remote, machine, { isClusterDeleted: undefined }));
}

/** As a worker's kubelet sees it. */
export async function fateSeenFrom(worker: Remote): Promise<ClusterFate> {
  const stored = await askAsKubelet<{ metadata: Metadata }>(worker, KUBEADM_CONFIG);
  if (stored instanceof HostError) return "silent";
  return stored.metadata.annotations?.[DELETED_ANNOTATION] ? "deleted" : "running";
}
