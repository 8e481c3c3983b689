// Runs after every node of a run is done: ends an adoption or a restore, has the API servers verify kubelets, and
// stores which nodes the health checks cover.
import { isDeepStrictEqual } from "node:util";
import { type Api, apiOf } from "../clients/kubernetes";
import { deleteStateConfigMap, readStateConfigMap, writeStateConfigMap } from "../clients/state-config-maps";
import { firewallDrift, type FirewallNode, leavingNodes, narrowFirewalls } from "../components/node-firewalls";
import { isSameMachine, type Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import type { Role } from "../config/settings";
import { deleteStaleNodes } from "../phases/unmanaged-nodes";
import { healthGroup } from "../plan/health";
import { areKubeletsVerified, UNVERIFIED, verifyKubelets } from "../procedures/credentials/verify-kubelets";
import { forgetRestore } from "../procedures/restore/record";
import { remoteOf } from "../runtime/access";
import { onceMore } from "../runtime/concurrency";
import type { Dependent } from "../runtime/declarations";
import { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import { warnOfLeftovers } from "../runtime/warnings";
import { type ObservedBy, pendingIf, type Progress } from "../stored/state";
import { FINISH_ADOPTION } from "./adopt";
import { settleStrays } from "./stray-dependents";

export interface FleetNode {
  name: string;
  hostId: string;
  nodeName: string;
  role: Role;
  pool?: string;
  isPaused: boolean;
  isChecked: boolean;
}

export interface FleetInputs extends OfCluster {
  controlPlanes: Machine[];
  members: FleetNode[];
  adopt?: boolean;
  restoreId?: string;
  /** Older state lacks this and the fields below. */
  hasNetwork?: boolean;
  verifiesKubelets?: true;
  /** These three tell the next preview what a removal means. */
  addresses?: Record<string, string>;
  /** The names of the nodes with `retainOnDelete`. */
  retained?: string[];
  dependents?: Dependent[];
  /** The control plane whose address is in the kubeconfigs, if they have no other. */
  kubeconfigNode?: string;
  /** Every node, but only if one has `firewall: "open"`. */
  firewalls?: FirewallNode[];
  /** The nodes that a run has set out to remove, until a later one sees them gone. */
  leaving?: Pick<FleetNode, "name" | "nodeName">[];
}

function targetsOf({ members }: FleetInputs): Record<string, string[]> {
  const groups: Record<string, string[]> = {};
  for (const { role, pool, nodeName } of members.filter(({ isChecked, isPaused }) => isChecked && !isPaused))
    (groups[healthGroup(role, pool)] ??= []).push(nodeName);
  return groups;
}

export const hasTargets = (inputs: FleetInputs): boolean => Object.keys(targetsOf(inputs)).length > 0;

export const pausedNames = ({ members }: FleetInputs): string[] =>
  members.filter(({ isPaused }) => isPaused).map(({ name }) => name);

type Observed = ObservedBy<"Fleet">;

const hasStrayAccess = (user: string): string => `${user} has access that the program does not grant`;

function withProgress({ areKubeletsUnverified, strayUsers = [] }: Observed, more: string[] = []): Observed & Progress {
  return {
    areKubeletsUnverified: areKubeletsUnverified || undefined,
    strayUsers: strayUsers.length > 0 ? strayUsers : undefined,
    ...pendingIf([...(areKubeletsUnverified ? [UNVERIFIED] : []), ...strayUsers.map(hasStrayAccess), ...more]),
  };
}

/** Returns whether the Fleet has a restore to end, or users to report. */
export async function lookAtFleet(task: Task, news: FleetInputs, state: Observed): Promise<boolean> {
  const { looks, clusters } = task.run.declared;
  const look = looks.get(news.clusterId);
  if (!look?.nodes || clusters.get(news.clusterId)?.inputs.paused) return !!look?.isRestoring;
  const { users, addons } = await settleStrays(apiOf(task, news), news.clusterId, state.strayUsers);
  for (const { resource } of addons)
    await task.warn(
      `The cluster has the objects of the Addon "${resource.split("::").at(-1)}", which the stack's state does not know. To delete them, list that Addon for one \`pulumi up\`, and take it out for the next.`,
    );
  return look.isRestoring || users.length > 0;
}

/** Returns whether every API server verifies kubelets. */
async function haveKubeletsVerified(api: Api, news: FleetInputs, isNew: boolean): Promise<boolean> {
  if (await areKubeletsVerified(api)) return true;
  const declared = api.task.run.declared.clusters.get(news.clusterId);
  // An adoption restarts nothing, and a run with `--target` may not know the Cluster's settings.
  if (!declared || declared.inputs.paused || (isNew && news.adopt)) return false;
  return verifyKubelets({
    api,
    clusterId: news.clusterId,
    cluster: { ...declared.inputs, controlPlanes: declared.declared },
  });
}

/** The members that the program no longer lists. */
const leavingControlPlanes = ({ run }: Task, { clusterId }: FleetInputs): Machine[] =>
  run.declared.clusters.get(clusterId)?.members.filter((machine) => !run.declared.isWanted(machine)) ?? [];

/** Nodes are deleted after the Fleet's update, and call back to have the others' firewalls closed to them. */
export function closeFirewallsAfterRemovals(run: Run, inputs: FleetInputs): void {
  const { clusterId, firewalls } = inputs;
  const removed: Machine[] = [];
  const isLeft = (machine: Machine): boolean => !removed.some((other) => isSameMachine(machine, other));
  if (firewalls)
    run.declared.firewalls.set(clusterId, (task, machine) => {
      removed.push(machine);
      return onceMore(run, `firewalls of ${clusterId}`, () =>
        narrowFirewalls(apiOf(task, inputs), firewalls, leavingControlPlanes(task, inputs).filter(isLeft)),
      );
    });
}

export async function publishFleet(
  task: Task,
  news: FleetInputs,
  olds?: FleetInputs & Observed,
): Promise<Observed & Progress> {
  const api = apiOf(task, news);
  const { looks, clusters } = task.run.declared;
  const names = news.members.map(({ nodeName }) => nodeName);
  if (news.adopt) {
    const known = new Set(olds?.adopt ? olds.members.map(({ hostId }) => hostId) : []);
    const newcomers = news.members.filter(({ hostId }) => !known.has(hostId));
    const machines = newcomers.flatMap(
      ({ nodeName }) => task.run.declared.nodes.get(`${news.cluster.name}/${nodeName}`)?.machine ?? [],
    );
    await FINISH_ADOPTION.run(task, {
      api,
      nodeNames: [...names, ...(olds?.members ?? []).map(({ nodeName }) => nodeName)],
      newcomers: machines.map((machine) => ({ machine, remote: remoteOf(api.controlPlanes.access, machine) })),
    });
  }

  // A run that does not have the Cluster, or holds it, cannot know that its restore is done.
  const isActive = clusters.get(news.clusterId)?.inputs.paused === false;
  if (isActive && (news.restoreId !== olds?.restoreId || looks.get(news.clusterId)?.isRestoring)) {
    if (olds && (await deleteStaleNodes(api, names))) await task.run.declared.networks.get(news.clusterId)?.(task);
    await forgetRestore(api);
  }
  if (hasTargets(news)) await writeStateConfigMap(api, "health", targetsOf(news));
  else if (olds && hasTargets(olds) && pausedNames(news).length === 0) await deleteStateConfigMap(api, "health");
  const { users = [] } = isActive
    ? await settleStrays(api, news.clusterId, olds?.strayUsers)
    : { users: olds?.strayUsers };
  // The Fleet of a renamed Cluster cannot tell a stray from a user that Pulumi is about to delete. The next run can.
  const strayUsers = olds ? users : [];
  const former = (olds?.firewalls ?? []).filter(({ name }) => !olds?.retained?.includes(name));
  const nodes = news.firewalls && [...news.firewalls, ...leavingNodes(news.firewalls, former)];
  const missed = nodes ? await narrowFirewalls(api, nodes, leavingControlPlanes(task, news)) : [];
  const areKubeletsUnverified = !!news.verifiesKubelets && !(await haveKubeletsVerified(api, news, !olds));
  const left = [...strayUsers.map(hasStrayAccess), ...missed];
  if (left.length > 0) await warnOfLeftovers(task, api.controlPlanes.label, left);
  return withProgress({ strayUsers, areKubeletsUnverified }, missed);
}

export async function fleetDrift(task: Task, state: FleetInputs & Observed & Progress): Promise<string[]> {
  const ofFirewalls = state.firewalls ? await firewallDrift(apiOf(task, state), state.firewalls, state.pending) : [];
  const { pending = [] } = withProgress(state, ofFirewalls);
  if (!hasTargets(state)) return pending;
  const stored = await readStateConfigMap(apiOf(task, state), "health");
  return isDeepStrictEqual(stored, targetsOf(state))
    ? pending
    : [...pending, "the ConfigMap pulumi-kubeadm-health differs"];
}
