// The last backup of a cluster, and the marks that show its Hosts that they may reset the machines.
import { requestOn } from "../clients/api-request";
import type { ControlPlanes } from "../clients/control-planes";
import { askAsKubelet } from "../clients/kubelet-api";
import type { MemberStatus } from "../clients/probe-members";
import { KUBEADM_CONFIG } from "../components/kubeadm-config";
import { causeOf, HostError, listed, orIfHostError } from "../errors";
import { configMapSchema } from "../plan/objects";
import type { ClusterFate } from "../plan/reset";
import { onEach } from "../runtime/concurrency";
import { runJob } from "../runtime/jobs";
import { changeRecord } from "../runtime/machine-record";
import { existingPaths } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { sh } from "../scripts/script";
import { DELETED_ANNOTATION } from "../stored/names";
import { BACKUP_SCRIPT } from "../stored/paths";

const SKIP_BACKUP_VARIABLE = "PULUMI_KUBEADM_SKIP_LAST_BACKUP";
/** Tries once and ignores a failure: if the API is down, workers could not read the annotation either. */
export async function annotateAsDeleted(controlPlanes: ControlPlanes, value: "true" | null): Promise<void> {
  const body = { metadata: { annotations: { [DELETED_ANNOTATION]: value } } };
  await controlPlanes
    .round("reach the API", (controlPlane) => requestOn(controlPlane, { method: "PATCH", path: KUBEADM_CONFIG, body }))
    .catch(orIfHostError(undefined));
}

/** Uses the script that the backup timer runs, since the Cluster's own state does not follow edits of `backup`. */
export async function takeLastBackup(label: string, members: MemberStatus[]): Promise<void> {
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
      next: `No machine was reset. Fix that and run this again. To delete the cluster with no last backup, run this again with ${SKIP_BACKUP_VARIABLE}=1.`,
    });
}

/** Clears the marks of a deletion whose Hosts were never deleted, as after a `destroy --target`. */
export async function revive(controlPlanes: ControlPlanes, members: MemberStatus[]): Promise<void> {
  const marked = members.filter(({ record }) => record?.isClusterDeleted);
  if (marked.length > 0) await annotateAsDeleted(controlPlanes, null);
  await onEach(marked, ({ remote, machine }) => changeRecord(remote, machine, { isClusterDeleted: undefined }));
}

/** Whether the cluster is marked as deleted, read with the credential of the worker's kubelet. */
export async function fateSeenFrom(worker: Remote): Promise<ClusterFate> {
  const stored = await askAsKubelet(worker, KUBEADM_CONFIG, configMapSchema);
  if (stored instanceof HostError) return "silent";
  return stored.metadata.annotations?.[DELETED_ANNOTATION] ? "deleted" : "running";
}
