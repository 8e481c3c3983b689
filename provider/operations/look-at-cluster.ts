// The one look of every real run. After a kill and a revert the program matches the state, and only the machines can tell.
import { Api } from "../clients/kubernetes";
import { type ClusterInputs, type ClusterObserved, dueRestore } from "../config/cluster-inputs";
import type { Machine } from "../config/machine";
import { underWayOn } from "../procedures";
import { gateRefusal } from "../procedures/gate";
import type { Edit } from "../procedures/procedure";
import { unfinishedRestore } from "../procedures/restore/plan";
import { observeControlPlanes, type ObservedControlPlane, revokedOn, withoutExpelled } from "../procedures/under-way";
import type { ClusterLook } from "../runtime/declarations";
import { takeLease } from "../runtime/lease";
import type { Task } from "../runtime/task";
import { attemptWithin } from "../runtime/waiting";
import type { Progress } from "../stored/state";

const API_MS = 15_000;

export interface ClusterEdit extends Edit {
  olds: ClusterInputs & ClusterObserved & Progress;
}

export const formerControlPlanes = ({ olds }: ClusterEdit): Machine[] => [...olds.controlPlanes, ...olds.members];

export async function observeFor(task: Task, edit: ClusterEdit): Promise<ObservedControlPlane[]> {
  const { news } = edit;
  const access = { task, ssh: news.ssh };
  const observed = await observeControlPlanes(access, news, news.controlPlanes, formerControlPlanes(edit));
  return underWayOn(observed, news, edit).length > 0 ? withoutExpelled(access, news.name, observed) : observed;
}

async function nodesOf(api: Api): Promise<ClusterLook["nodes"]> {
  const nodes = await attemptWithin(api.task, API_MS, async () => (await api.isUp()) && api.nodes());
  return Array.isArray(nodes) ? new Map(nodes.map((node) => [node.metadata.name, node])) : undefined;
}

/** Takes the lease, so that what it sees stays so. Returns whether the Cluster must be updated, if only to refuse. */
export async function lookAtCluster(task: Task, id: string, edit: ClusterEdit): Promise<boolean> {
  const { name, ssh, controlPlanes: declared } = edit.news;
  await takeLease({ task, ssh }, [...declared, ...formerControlPlanes(edit)]);
  const controlPlanes = await observeFor(task, edit);
  const machines = controlPlanes.map(({ machine }) => machine);
  task.run.declared.looks.set(id, {
    nodes: machines.length > 0 ? await nodesOf(Api.through({ task, ssh }, name, machines)) : undefined,
    revoked: revokedOn(controlPlanes),
    isRestoring: !!unfinishedRestore(controlPlanes),
  });
  if (machines.length === 0 && !edit.news.adopt && !dueRestore(edit.olds, edit.news))
    await task.warn(
      `Cluster "${name}": none of its control planes answers and accepts the login, so this run cannot see whether an earlier one has left work unfinished.`,
    );
  return controlPlanes.some(({ hasCutTransaction }) => hasCutTransaction) || !!gateRefusal(controlPlanes, edit);
}
