// A node's update, in a run whose Cluster may be waiting for the window.
import type { NodeObserved } from "../config/node-inputs";
import type { Role } from "../config/settings";
import { repairOf } from "../plan/node-change";
import type { Task } from "../runtime/task";
import { clusterWait, windowStateOf } from "../runtime/window";
import type { Progress } from "../stored/state";
import { repairNode, type RepairState } from "./repair";
import { memberContext, type NodeChange, updateNode } from "./update-node";

/** The machine may be ahead of its state, which a restart or a reboot does not mind, and a join would. */
async function repairInPlace(task: Task, role: Role, id: string, state: NodeChange["state"]): Promise<RepairState> {
  const { repair = "rejoin" } = repairOf(state, state) ?? {};
  const context = memberContext(role, task, state);
  if (repair === "rejoin" || !state.healthCheck || (await context.remote.probe())) return {};
  return { health: undefined, tried: undefined, ...(await repairNode(context, state.healthCheck, id, state.tried)) };
}

/** While its edit waits behind the Cluster's, a node is still repaired, by the program as it was. */
export async function updateBehindCluster(
  task: Task,
  role: Role,
  change: NodeChange,
): Promise<NodeObserved & Progress> {
  const { state, news, changed } = change;
  const waiting = clusterWait(task.run, news.cluster.name);
  if (!waiting || (state.uid && changed.length === 0)) return updateNode(task, role, change);
  if (!state.uid) throw waiting;
  const asItWas = { ...state, machine: news.machine, cluster: { ...state.cluster, ssh: news.cluster.ssh } };
  if (windowStateOf(task.run, news.cluster.name).clusterWaits === "midway")
    throw Object.assign(waiting, { observed: await repairInPlace(task, role, change.id, asItWas) });
  const repaired = await updateNode(task, role, { ...change, news: asItWas, changed: [] });
  const cleared = { pending: undefined, needs: undefined, incomplete: undefined, health: undefined, tried: undefined };
  throw Object.assign(waiting, { observed: { ...cleared, ...repaired } });
}
