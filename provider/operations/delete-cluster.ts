// The end of a cluster. This changes nothing that runs: the Hosts reset the machines, on the evidence that it leaves.
import { ControlPlanes } from "../clients/control-planes";
import { type MemberStatus, probeMembers } from "../clients/probe-members";
import type { Machine } from "../config/machine";
import type { ClusterAccess } from "../config/resource-inputs";
import { HostError, messageOf } from "../errors";
import { annotateAsDeleted, takeLastBackup } from "../phases/cluster-deletion";
import { deletionsOf } from "../phases/deletions";
import { forgetsUnreachable, unreachableError } from "../phases/release";
import { explanationOf } from "../plan/reset";
import { machinesIn } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import { changeRecord } from "../runtime/machine-record";
import { operation } from "../runtime/operation";
import type { Task } from "../runtime/task";

interface Deletion {
  /** Of the control planes that the state lists now. */
  declared: MemberStatus[];
  /** Of all its control planes that still have their record. */
  ours: MemberStatus[];
  /** Those of `ours` that are members. */
  members: MemberStatus[];
  controlPlanes: ControlPlanes;
}

function checkAllAnswer({ declared }: Deletion): void {
  for (const { remote, failure } of declared)
    if (failure && !forgetsUnreachable()) throw unreachableError(remote, failure);
}

const DELETE = operation<Deletion>()
  .phase("check that every control plane answers", checkAllAnswer)
  .phase("take a last backup", ({ controlPlanes, members }) => takeLastBackup(controlPlanes.label, members))
  .everywhere("mark the control planes", {
    nodes: ({ ours }) => ours,
    run: ({ remote, machine }) => changeRecord(remote, machine, { isClusterDeleted: true }),
  })
  .phase("mark kubeadm's ConfigMap, for the workers", ({ controlPlanes }) => annotateAsDeleted(controlPlanes, "true"));

export interface DeletedCluster extends ClusterAccess {
  controlPlanes: Machine[];
  members: Machine[];
}

/** A cluster whose adoption was never finished is let go, and keeps running. */
async function deleteOrLetGo(task: Task, id: string, cluster: DeletedCluster): Promise<"deleted" | "let go"> {
  const access = { task, ssh: cluster.ssh };
  const statuses = await probeMembers(access, [...cluster.controlPlanes, ...cluster.members]);
  const ours = statuses.filter(({ record, clusterId = id }) => record && clusterId === id);
  const adopted = ours.filter(({ record }) => record?.adoptedFrom);
  const wasComplete = deletionsOf(task.run).completedClusters.has(id);
  // The Fleet is gone by now, so a second try of this deletion can learn this only from the machines.
  if (wasComplete)
    await onEach(adopted, ({ remote, machine }) => changeRecord(remote, machine, { adoptedFrom: undefined }));
  if (ours.some(({ record }) => record?.adoption) || (adopted.length > 0 && !wasComplete)) return "let go";
  const declared = statuses.filter(({ machine }) => cluster.controlPlanes.includes(machine));
  const members = ours.filter(({ membership }) => membership === "member");
  const controlPlanes = new ControlPlanes(access, cluster.name, machinesIn(members));
  await DELETE.run(task, { declared, ours, members, controlPlanes });
  return "deleted";
}

export async function deleteCluster(task: Task, id: string, cluster: DeletedCluster): Promise<void> {
  const [{ declared }, deletions] = [task.run, deletionsOf(task.run)];
  // Under a new name, or replaced, the same cluster goes on.
  if (declared.clusters.has(id) || cluster.controlPlanes.some((machine) => declared.isWanted(machine))) return;
  if (declared.hasFailedCreate)
    throw new HostError(`Cluster "${cluster.name}"`, explanationOf("in doubt", "was not deleted"));
  deletions.clusters.set(id, { name: cluster.name, fate: await deleteOrLetGo(task, id, cluster) });
  // These workers' Hosts have left the state already, so a failure here could never be tried again.
  await onEach(deletions.waitingWorkers.get(id) ?? [], (release) =>
    release().catch((error: unknown) => task.warn(messageOf(error))),
  );
}
