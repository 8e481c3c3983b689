// Deletes a Cluster resource. Nothing stops here: this marks the cluster as deleted, and each Host then resets its
// machine.
import { ControlPlanes } from "../clients/control-planes";
import { Api } from "../clients/kubernetes";
import { type MemberStatus, probeMembers } from "../clients/probe-members";
import type { Machine } from "../config/machine";
import type { ClusterAccess } from "../config/resource-inputs";
import { HostError, messageOf } from "../errors";
import { annotateAsDeleted, takeLastBackup } from "../phases/cluster-deletion";
import { deletionsOf } from "../phases/deletions";
import { releaseOutsideResources } from "../phases/outside-resources";
import { forgetsUnreachable, unreachableError } from "../phases/release";
import { explanationOf } from "../plan/reset";
import { machinesIn } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import { changeRecord } from "../runtime/machine-record";
import { operation } from "../runtime/operation";
import type { Task } from "../runtime/task";
import { deleteSkippedDependents } from "./stray-dependents";

interface Deletion {
  /** The control planes that the state lists now. */
  declared: MemberStatus[];
  /** All the cluster's control planes, present or former, that still have their machine record. */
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
  .phase("have its controllers delete what they have made outside", ({ controlPlanes }) =>
    releaseOutsideResources(new Api(controlPlanes)),
  )
  .everywhere("mark the control planes", {
    nodes: ({ ours }) => ours,
    run: ({ remote, machine }) => changeRecord(remote, machine, { isClusterDeleted: true }),
  })
  .phase("mark kubeadm's ConfigMap, for the workers", ({ controlPlanes }) => annotateAsDeleted(controlPlanes, "true"));

export interface DeletedCluster extends ClusterAccess {
  controlPlanes: Machine[];
  members: Machine[];
}

/** A cluster whose adoption was never finished is only dropped from the state ("let go"), and keeps running. */
async function deleteOrLetGo(task: Task, id: string, cluster: DeletedCluster): Promise<"deleted" | "let go"> {
  const access = { task, ssh: cluster.ssh };
  const statuses = await probeMembers(access, [...cluster.controlPlanes, ...cluster.members]);
  const ours = statuses.filter(({ record, clusterId = id }) => record && clusterId === id);
  const adopted = ours.filter(({ record }) => record?.adoptedFrom);
  const wasComplete = deletionsOf(task.run).completedClusters.has(id);
  // Record on the machines that the adoption finished: the Fleet is deleted by now, so a retry could not learn it
  // elsewhere.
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
  // The resource was renamed or replaced, and the program still declares the same cluster.
  if (declared.clusters.has(id))
    return deleteSkippedDependents(task, { clusterId: id, cluster, controlPlanes: cluster.controlPlanes });
  if (cluster.controlPlanes.some((machine) => declared.isWanted(machine))) return;
  if (declared.hasFailedCreate)
    throw new HostError(`Cluster "${cluster.name}"`, explanationOf("in doubt", "was not deleted"));
  deletions.clusters.set(id, { name: cluster.name, fate: await deleteOrLetGo(task, id, cluster) });
  // These workers' Hosts have left the state already, so a failure here could never be tried again.
  await onEach(deletions.waitingWorkers.get(id) ?? [], (release) =>
    release().catch((error: unknown) => task.warn(messageOf(error))),
  );
}
