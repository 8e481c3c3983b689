// What the deletion of a Cluster resource means. Its Hosts reset the machines.
import type { Machine } from "../config/machine";
import { HostError, messageOf } from "../errors";
import type { Task } from "../runtime/task";
import { explanationOf } from "../plan/reset";
import { deleteCluster } from "../operations/delete-cluster";
import { onEach } from "../runtime/step";
import type { Inputs } from "./cluster-create";
import { completedClusters, deletedClusters, failedCreates, isWanted, liveClusters, waitingWorkers } from "./this-run";

export async function endCluster(task: Task, id: string, state: Inputs & { members: Machine[] }): Promise<void> {
  const { name, ssh, controlPlanes: declared, members: known } = state;
  // Under a new name, or replaced, the same cluster goes on.
  if (liveClusters.has(id) || declared.some(isWanted)) return;
  if (failedCreates.size > 0) throw new HostError(`Cluster "${name}"`, explanationOf("in doubt", "was not deleted"));
  const wasComplete = completedClusters.has(id);
  const fate = await deleteCluster({ access: { task, ssh }, name, id, declared, known, wasComplete });
  deletedClusters.set(id, { name, fate });
  // Their Hosts have left the state already, so a failure here could never be tried again.
  await onEach(waitingWorkers.get(id) ?? [], (release) =>
    release().catch((error: unknown) => task.warn(messageOf(error))),
  );
}
