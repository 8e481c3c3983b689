// Deletes a node resource. The resource's state is out of date, so decisions follow what the program declares now.
import { Api } from "../clients/kubernetes";
import type { MemberContext } from "../clients/node-context";
import type { Machine } from "../config/machine";
import type { ClusterForWorker, MemberSettings } from "../config/resource-inputs";
import type { Ssh } from "../config/schema/ssh";
import { type Role, slownessOf } from "../config/settings";
import { HostError, messageOf } from "../errors";
import { withinBudget } from "../phases/budget";
import { deletionsOf, isPartialDestroy } from "../phases/deletions";
import { explanationOf } from "../plan/reset";
import { askGate } from "../procedures/ask-gate";
import { remoteOf } from "../runtime/access";
import { onceMore, oneAtATime } from "../runtime/concurrency";
import type { Remote } from "../runtime/remote";
import type { Task } from "../runtime/task";
import { removeNode } from "./remove";

export interface LeavingNode {
  role: Role;
  machine: Machine;
  settings: MemberSettings;
  cluster: ClusterForWorker;
  clusterId: string;
  /** The control planes in the resource's state. They may all have been replaced since. */
  controlPlanes: Machine[];
  nodeId?: string;
}

/** The key or the bastion in the machine's state may have been replaced by the same edit that removes it. */
export async function reachLeavingNode(
  task: Task,
  machine: Machine,
  storedSsh: Ssh,
  clusterName: string,
): Promise<Remote> {
  const stored = remoteOf({ task, ssh: storedSsh }, machine);
  const current = task.run.declared.clusterNamed(clusterName)?.[1].inputs.ssh;
  if (!current || JSON.stringify(current) === JSON.stringify(storedSsh)) return stored;
  return (await stored.probe()) ? remoteOf({ task, ssh: current }, machine) : stored;
}

function leavingContext(remote: Remote, node: LeavingNode): MemberContext {
  const { task } = remote;
  const { clusters, poolBudgets } = task.run.declared;
  const { cluster, settings } = node;
  const live = clusters.get(node.clusterId);
  const declared = live?.declared ?? node.controlPlanes;
  const api = Api.through({ task, ssh: (live?.inputs ?? cluster).ssh }, cluster.name, [
    ...declared,
    ...(live?.members ?? []),
  ]);
  const budget = poolBudgets.get(`${cluster.name}/${settings.pool}`);
  return { ...node, settings: { ...settings, ...budget }, remote, declared, api };
}

/**
 * Pool workers leave within `maxUnavailable`. Other nodes leave one at a time: they have no budget, and two control
 * planes must not check the quorum at once.
 */
async function inItsTurn<T>(context: MemberContext, remove: () => Promise<T>): Promise<T> {
  const { remote, cluster, clusterId, settings } = context;
  const { run } = remote.task;
  const isLeaving = (nodeName: string): boolean =>
    run.declared.clusters.has(clusterId) && !run.declared.nodes.has(`${cluster.name}/${nodeName}`);
  // A machine that has just died still shows Ready, and removing it takes nothing out of service.
  const isBudgeted = context.role === "worker" && settings.pool !== undefined && !(await remote.probe());
  return isBudgeted ? withinBudget(context, remove, isLeaving) : oneAtATime(run, clusterId, remove);
}

/** Takes it out of the other nodes' routes and firewalls. */
async function forgetMachine(remote: Remote, { clusterId, machine }: LeavingNode): Promise<void> {
  const { task } = remote;
  const { networks, firewalls } = task.run.declared;
  const warn = (what: string) => (error: unknown) =>
    task.warn(`${what} ${remote.label} remain until \`pulumi up --refresh\`. ${messageOf(error)}`);
  const sync = async (): Promise<unknown> => networks.get(clusterId)?.(task);
  await onceMore(task.run, `routes of ${clusterId}`, sync).catch(warn("Routes to"));
  await firewalls.get(clusterId)?.(task, machine).catch(warn("Firewall rules for"));
}

export async function leaveCluster(remote: Remote, node: LeavingNode): Promise<void> {
  const { run } = remote.task;
  const listing = run.declared.listingOf(node.machine, node.clusterId);
  // `mayReset` would refuse too, but it is not asked about a machine that is down.
  if (listing === "in doubt") throw new HostError(remote.label, explanationOf(listing));
  const context = leavingContext(remote, node);
  await askGate(context, "removal");
  const removal = await inItsTurn(context, () => removeNode(context, listing, node.nodeId));
  if (removal === "removed without the machine") deletionsOf(run).absentMachines.add(node.machine.identity.token);
  if (removal !== "kept") await forgetMachine(remote, node);
}

export async function deleteNodeResource(task: Task, node: LeavingNode): Promise<void> {
  const { declared } = task.run;
  if (declared.isWanted(node.machine)) return;
  if (isPartialDestroy(task.run, node.clusterId))
    return task.warn(
      `${node.machine.name} leaves only the state, since its Cluster stays. To remove a node, list it for one \`pulumi up\`, and take it out for the next.`,
    );
  const timeouts = declared.clusters.get(node.clusterId)?.inputs.timeouts ?? task.timeouts;
  await leaveCluster(
    await reachLeavingNode(
      { ...task, timeouts, slowness: slownessOf(timeouts) },
      node.machine,
      node.cluster.ssh,
      node.cluster.name,
    ),
    node,
  );
}
