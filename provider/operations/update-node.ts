// The create, update and refresh of a node resource: whether the node is reconciled, repaired, or left for a later run.
import { Api } from "../clients/kubernetes";
import { checkIsDown } from "../clients/liveness";
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { backupProblem } from "../components/backup/schedule";
import { checkNoManifestCopies } from "../components/manifest-copies";
import { storeRemovalSettings } from "../components/removal-settings";
import type { NodeInputs, NodeObserved } from "../config/node-inputs";
import type { Role } from "../config/settings";
import { pick } from "../config/values/objects";
import { causeOf, HostError, messageOf, UnreachableError } from "../errors";
import { withinBudget } from "../phases/budget";
import { isLeftToHealthCheck, observeHealth } from "../phases/health-check";
import { type Effect, effectsOf } from "../plan/actions";
import { touches } from "../plan/changes";
import { stillTried } from "../plan/health";
import { isStateOnly, needsRenewal, repairOf } from "../plan/node-change";
import { evictions, nodeUpdatePlan } from "../plan/node-plan";
import { isCordonedByUs } from "../plan/objects";
import { askGate } from "../procedures/ask-gate";
import { remoteOf } from "../runtime/access";
import { together } from "../runtime/concurrency";
import type { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import { warnOfLeftovers } from "../runtime/warnings";
import { clusterWait, holdOutsideWindow, WindowClosed } from "../runtime/window";
import { UPDATED_ANNOTATION } from "../stored/names";
import { hasUnfinishedWork, pendingIf, type Progress } from "../stored/state";
import { NOT_IN_CLUSTER, observeMember } from "./observe-node";
import { reconcileNode } from "./reconcile";
import { repairNode, type RepairState } from "./repair";

export function memberContext(role: Role, task: Task, inputs: NodeInputs): MemberContext {
  const { machine, cluster, clusterId, controlPlanes } = inputs;
  const access = { task, ssh: cluster.ssh };
  // The only control plane may be one that is about to leave.
  const members = task.run.declared.clusters.get(clusterId)?.members ?? [];
  const api = Api.through(access, cluster.name, [...controlPlanes, ...members]);
  return {
    remote: remoteOf(access, machine),
    role,
    machine,
    settings: inputs,
    cluster,
    clusterId,
    declared: controlPlanes,
    api,
    pausedControlPlanes: task.run.declared.pausedControlPlanes.get(cluster.name),
  };
}

export const NOT_JOINED: NodeObserved = { uid: "", ranges: [], foreignFlags: {}, settledAt: "" };

/** `before` stays for a machine that has left the cluster, unless its join is `announced`. */
async function settle(
  context: MemberContext,
  id: string,
  announced: Effect[],
  before: NodeObserved,
): Promise<NodeObserved & Progress> {
  const { remote } = context;
  const settledAt = new Date(remote.task.run.now()).toISOString();
  const reconciled = await reconcileNode(context, id, announced, settledAt);
  if (reconciled === "not a member") {
    await warnOfLeftovers(remote.task, remote.label, [NOT_IN_CLUSTER]);
    return { ...before, pending: [NOT_IN_CLUSTER], needs: ["rejoin"] };
  }
  const observed = { ...reconciled, settledAt };
  const lacksRanges = observed.ranges.length === 0 && context.cluster.allocatesRanges;
  return lacksRanges ? { ...observed, pending: [...(observed.pending ?? []), "it has no pod range yet"] } : observed;
}

/**
 * The SSH error of a machine that is down. Undefined if the machine answers, or comes back while its Node is checked.
 */
async function failureIfDown(context: MemberContext): Promise<HostError | undefined> {
  const { remote, api, machine, settings } = context;
  const failure = await remote.probe();
  if (!failure) return undefined;
  if (!(failure instanceof UnreachableError)) throw failure;
  // An earlier run rebooted the machine for maintenance. The roll-out must wait until it is back.
  const node = settings.maintenance && (await api.node(machine.identity.nodeName));
  if (node && isCordonedByUs(node)) return void (await withinBudget(context, () => remote.connect()));
  try {
    await checkIsDown(api, machine, failure);
    return (await remote.probe()) && failure;
  } catch (error) {
    if (await remote.probe()) throw error;
    return undefined;
  }
}

export async function createNode(
  task: Task,
  role: Role,
  id: string,
  inputs: NodeInputs,
): Promise<NodeObserved & Progress> {
  const waiting = clusterWait(task.run, inputs.cluster.name);
  if (waiting)
    return task
      .warn(`Its join follows the Cluster's edit. ${waiting.message}`)
      .then(() => ({ ...NOT_JOINED, incomplete: true, isWaiting: true }));
  const context = memberContext(role, task, inputs);
  await context.remote.connect();
  await askGate(context, "join");
  // A machine that is a member already has only a new name, and so restarts nothing.
  return settle(context, id, ["rejoin"], NOT_JOINED);
}

export interface NodeChange {
  id: string;
  state: NodeInputs & NodeObserved & Progress;
  news: NodeInputs;
  /** Dotted paths. */
  changed: string[];
}

/**
 * Whether this run's look has seen the Node cordoned or updated by a run that the state knows nothing of, or gone. A health
 * check repairs the latter.
 */
export function differsFromState(run: Run, state: NodeInputs & NodeObserved): boolean {
  const nodes = run.declared.looks.get(state.clusterId)?.nodes;
  if (!nodes || !state.uid) return false;
  const node = nodes.get(state.machine.identity.nodeName);
  if (!node) return !state.isChecked;
  return (
    isCordonedByUs(node) || (node.metadata.annotations?.[UPDATED_ANNOTATION] ?? state.settledAt) !== state.settledAt
  );
}

export async function updateNode(
  task: Task,
  role: Role,
  { id, state, news, changed }: NodeChange,
): Promise<NodeObserved & Progress> {
  const observed = pick(state, [
    "uid",
    "ranges",
    "foreignFlags",
    "certificatesExpireAt",
    "runtimeVersions",
    "settledAt",
    "health",
    "tried",
  ]);
  const hasChanges =
    differsFromState(task.run, state) ||
    hasUnfinishedWork(state) ||
    needsRenewal(state, news) ||
    !changed.every((path) => isStateOnly(role, news, path));
  const wasPreviewed = !task.run.declared.createdClusters.has(news.clusterId);
  // Unfinished work, such as an earlier rejoin, comes before any new repair.
  const repair = wasPreviewed && !state.incomplete && repairOf(state, news)?.repair;
  const context = memberContext(role, task, news);
  // For the paths that skip `reconcileNode`, which stores these settings itself once the API is up.
  const storeSettings = async (): Promise<void> => {
    if (touches(changed, "drain", "hooks", "version")) await storeRemovalSettings(context);
  };
  if (!hasChanges && !repair) return storeSettings().then(() => observed);
  await askGate(context, state.uid ? "nodeUpdate" : "join");
  const announced: Effect[] = wasPreviewed ? effectsOf(nodeUpdatePlan(role, changed, state, news)) : [];
  if (!state.uid) announced.push("rejoin");
  // Reverting the edit would take back its restarts, and neither maintenance nor a join.
  task.needs = announced.filter(
    (effect) => !["maintenance", "rejoin"].includes(effect) || state.needs?.includes(effect),
  );
  // A repair that fails after its reset leaves the join to the next run.
  if (repair === "rejoin") task.needs.push("rejoin");
  const postpone = async (why: string, repairState: RepairState = {}): Promise<NodeObserved & Progress> => {
    await storeSettings();
    await task.warn(
      `${context.remote.label} ${why}, so ${hasChanges ? "its changes wait for the next `pulumi up`" : "it was not repaired"}.`,
    );
    return {
      ...observed,
      ...repairState,
      ...(hasChanges && pendingIf(["it missed changes while it was down"], announced)),
    };
  };
  const failure = await failureIfDown(context);
  if (failure && !state.uid) throw failure;
  if (failure) return postpone(`is down (${causeOf(failure)})`);
  const repairState =
    repair && news.healthCheck
      ? await repairNode(context, news.healthCheck, id, state.tried)
      : pick(state, ["health", "tried"]);
  // Stop here: a later failure would lose the record of this repair, and the next run would repeat it.
  if (repair && repairState.health && repairState.tried?.remediation === repair)
    return postpone("is still unhealthy", repairState);
  if (state.uid && !touches(changed, "restoreId") && (await isLeftToHealthCheck(context)))
    return postpone("has a stopped kubelet or no Node, which is for its health check to repair", repairState);
  try {
    if (state.uid && touches(changed, "taints") && evictions(state, news).length > 0)
      holdOutsideWindow(task.run, news.cluster.name);
    return { ...(await settle(context, id, announced, observed)), ...repairState };
  } catch (error) {
    if (error instanceof WindowClosed) error.observed = { health: undefined, tried: undefined, ...repairState };
    throw error;
  }
}

export async function refreshNode(
  task: Task,
  role: Role,
  state: NodeInputs & NodeObserved & Progress,
): Promise<{ drift: string[]; needs?: string[]; observed: Partial<NodeObserved> }> {
  const context = memberContext(role, task, state);
  const orAsBefore =
    <T>(before: T) =>
    async (error: unknown): Promise<T> => {
      if (!(error instanceof HostError)) throw error;
      await task.warn(`Left as it was last seen. ${error.message}`);
      return before;
    };
  const health = state.uid ? await observeHealth(context).catch(orAsBefore(state.health)) : undefined;
  if (health?.isDue) await task.warn(`${context.remote.label} is unhealthy: ${health.reason}.`);
  const asBefore: Awaited<ReturnType<typeof observeMember>> = { drift: state.pending ?? [], needs: state.needs };
  const look = async (): Promise<typeof asBefore> =>
    (await isLeftToHealthCheck(context)) ? asBefore : observeMember(context);
  const { drift, needs, observed } = await look().catch(orAsBefore(asBefore));
  if (isControlPlane(context) && observed)
    await together(
      backupProblem(context).then((problem) => problem && task.warn(problem.message)),
      checkNoManifestCopies(context.remote).catch((error: unknown) => task.warn(messageOf(error))),
    );
  return { drift, needs, observed: { ...observed, health, tried: stillTried(state.tried, health) } };
}
