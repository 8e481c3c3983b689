import type { Machine } from "../config/machine";
import type { Ssh } from "../config/schema/ssh";
import type { Role } from "../config/settings";
import type { MemberSettings, ClusterForWorker } from "../config/resource-inputs";
import { HostError, messageOf } from "../errors";
import type { Task } from "../runtime/task";
import { explanationOf } from "../plan/reset";
import type { Remote } from "../runtime/remote";
import { remoteOf } from "../runtime/access";
import { withinBudget } from "../phases/budget";
import { Api } from "../clients/kubernetes";
import { type Removal, removeNode } from "../operations/remove";
import {
  absentMachines,
  declaredNodes,
  listingOf,
  liveClusters,
  liveNetworks,
  onceMore,
  oneAtATime,
  poolBudgets,
} from "./this-run";

export interface LeavingNode {
  role: Role;
  machine: Machine;
  settings: MemberSettings;
  cluster: ClusterForWorker;
  clusterId: string;
  /** As its state remembers them. They may all have been replaced since. */
  controlPlanes: Machine[];
  nodeId?: string;
}

/** The key or the bastion in its state may have been replaced by the same edit that removes it. */
export async function reachLeavingNode(
  task: Task,
  machine: Machine,
  storedSsh: Ssh,
  clusterName: string,
): Promise<Remote> {
  const stored = remoteOf({ task, ssh: storedSsh }, machine);
  const current = [...liveClusters.values()].find(({ view }) => view.name === clusterName)?.view.ssh;
  if (!current || JSON.stringify(current) === JSON.stringify(storedSsh)) return stored;
  return (await stored.probe()) ? remoteOf({ task, ssh: current }, machine) : stored;
}

export async function leaveCluster(remote: Remote, leaver: LeavingNode): Promise<void> {
  const { task } = remote;
  const { clusterId, cluster, controlPlanes } = leaver;
  const listing = listingOf(leaver.machine, clusterId);
  // The machine may be down, and so could not speak for itself.
  if (listing === "in doubt") throw new HostError(remote.label, explanationOf(listing));
  const live = liveClusters.get(clusterId);
  const declared = live?.declared ?? controlPlanes;
  const access = { task, ssh: (live?.view ?? cluster).ssh };
  const api = Api.through(access, cluster.name, [...declared, ...(live?.members ?? [])]);
  const { pool, maxUnavailable } = leaver.settings;
  const settings = { ...leaver.settings, maxUnavailable: poolBudgets.get(`${cluster.name}/${pool}`) ?? maxUnavailable };
  const context = { ...leaver, settings, remote, declared, api };
  const remove = (): Promise<Removal> => removeNode(context, listing, leaver.nodeId);
  const isLeaving = (nodeName: string): boolean => !!live && !declaredNodes.has(`${cluster.name}/${nodeName}`);
  // A machine that has just died still shows Ready, and removing it takes nothing out of service.
  const isBudgeted = pool !== undefined && !(await remote.probe());
  // Two control planes must not judge quorum at once. Outside a pool, no budget says how many drains are safe.
  const removal = await (isBudgeted ? withinBudget(context, remove, isLeaving) : oneAtATime(clusterId, remove));
  if (removal === "kept") return;
  if (removal === "removed without the machine") absentMachines.add(leaver.machine.identity.token);
  await onceMore(`routes of ${clusterId}`, async () => liveNetworks.get(clusterId)?.(task)).catch((error: unknown) =>
    task.warn(`Routes to ${remote.label} remain until \`pulumi up --refresh\`. ${messageOf(error)}`),
  );
}
