import { randomUUID } from "node:crypto";
import lt from "semver/functions/lt";
import { pick } from "../config/values/objects";
import { InvalidInput } from "../config/schema/parse";
import { NODE_CLASS, type Role } from "../config/settings";
import { hasUnknown } from "../config/values/unknown";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { causeOf, HostError, UnreachableError } from "../errors";
import type { Task } from "../runtime/task";
import { hasExpired, isRenewalDue } from "../plan/certificates";
import { touches } from "../plan/changes";
import { decideRepair, type Decision, stillTried } from "../plan/health";
import { dataRefusal } from "../plan/named-files";
import { mergedFlags, nodePlan, realChanges, stillForeign } from "../plan/node-change";
import { isCordonedByUs } from "../plan/objects";
import { etcdRefusal, upgradeRefusal } from "../plan/upgrade";
import { type Definition, hasUnfinishedWork, type Progress } from "../pulumi/definition";
import { remoteOf } from "../runtime/access";
import { warnOfBackups } from "../components/backup/schedule";
import { withinBudget } from "../phases/budget";
import { Api } from "../clients/kubernetes";
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { checkIsDown } from "../clients/liveness";
import { convergeMember, type Observation, observeMember } from "../operations/reconcile";
import { storeRemovalSettings } from "../components/removal-settings";
import { isLeftToHealthCheck, observeHealth, repairNode, type RepairState } from "../operations/repair";
import { hostsOf } from "./declared-hosts";
import { leaveCluster, reachLeavingNode } from "./leave";
import { checkNode, type Inputs, nodeOrigins } from "./node-inputs";
import { isWanted, liveClusters, pausedControlPlanes } from "./this-run";

interface Observed extends Observation, RepairState {
  /** When it was last worked on, so that its pool looks again. */
  settledAt: string;
}

function contextOf(role: Role, task: Task, inputs: Inputs): MemberContext {
  const { machine, cluster, clusterId, controlPlanes } = inputs;
  const access = { task, ssh: cluster.ssh };
  // The only control plane may be one that is about to leave.
  const members = liveClusters.get(clusterId)?.members ?? [];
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
    pausedControlPlanes: pausedControlPlanes.get(cluster.name),
  };
}

/** Changes that matter only to later operations. */
function isStateOnly(role: Role, { cluster }: Inputs, path: string): boolean {
  const ignoresControlPlanes =
    typeof cluster.endpoint === "string" || (role === "worker" && cluster.endpoint !== undefined);
  const paths = [
    "drain",
    "hooks",
    "healthCheck",
    "isChecked",
    "maxUnavailable",
    "paused",
    "secretPaths",
    "machine.ssh",
    "machine.identity.hostKey",
    "machine.identity.bastionKeys",
    "cluster.name",
    "cluster.ssh",
    "cluster.timeouts",
    "cluster.kubeconfig.proxyUrl",
  ];
  if (path === "maintenance.run" || path === "maintenance.reboot") return true;
  return touches([path], ...paths, ...(ignoresControlPlanes ? ["controlPlanes"] : []));
}

const OBSERVED_KEYS = [
  "uid",
  "ranges",
  "foreignFlags",
  "certificatesExpireAt",
  "settledAt",
  "health",
  "tried",
] as const;
const NOT_JOINED: Observed = { uid: "", ranges: [], foreignFlags: {}, settledAt: "" };

function refusal(state: Inputs & Observation, news: Inputs): string | undefined {
  if (!state.uid) return undefined;
  const { identityChange } = hostsOf(news.cluster.name).get(news.machine.name) ?? {};
  if (identityChange) return `${identityChange} Remove the node and run \`pulumi up\`; then add it again.`;
  if (hasUnknown([news.version, news.cluster])) return undefined;
  const loss =
    "apiServer" in news.cluster &&
    dataRefusal(
      state as typeof state & { cluster: ClusterForControlPlane },
      news as Inputs & { cluster: ClusterForControlPlane },
    );
  if (loss) return `${loss.problem}: ${loss.because}. ${loss.next}`;
  if (
    !hasUnknown(news.podCidrs) &&
    news.podCidrs?.join() !== state.podCidrs?.join() &&
    news.podCidrs?.join() !== state.ranges.join()
  )
    return "podCidrs cannot change once it has joined. Remove the node and run `pulumi up`; then add it again.";
  if (lt(news.version, state.version))
    return `version cannot go back from ${state.version} to ${news.version}. Put it back, or replace the machine.`;
  const [from, to] = [state, news].map(({ cluster }) => ({
    ...(cluster as Partial<ClusterForControlPlane>).etcd,
    version: cluster.version,
  }));
  return "etcd" in news.cluster && !to!.external && !upgradeRefusal(from!.version, to!.version)
    ? etcdRefusal(from!, to!)
    : undefined;
}

/** A worker's kubelet renews its own certificate, so its stored date is only a reason to look. */
function needsRenewal({ certificatesExpireAt }: Observation, { cluster }: Inputs): boolean {
  const { certificates } = cluster as Partial<ClusterForControlPlane>;
  return certificates
    ? !hasUnknown(certificates) && isRenewalDue(certificatesExpireAt, certificates)
    : hasExpired(certificatesExpireAt);
}

const repairOf = ({ health, tried }: RepairState, { healthCheck }: Inputs): Decision | undefined =>
  hasUnknown(healthCheck) ? undefined : decideRepair(health, healthCheck, tried);

async function settle(context: MemberContext, id: string): Promise<Observed & Progress> {
  const observed = { ...(await convergeMember(context, id)), settledAt: new Date().toISOString() };
  const lacksRanges = observed.ranges.length === 0 && context.cluster.allocatesRanges;
  return lacksRanges ? { ...observed, pending: [...(observed.pending ?? []), "it has no pod range yet"] } : observed;
}

/** Why a machine that is down cannot be worked on. One that was only rebooting has come back by the time that is settled. */
async function absence(context: MemberContext): Promise<HostError | undefined> {
  const { remote, api, machine, settings } = context;
  const failure = await remote.probe();
  if (!failure) return undefined;
  if (!(failure instanceof UnreachableError)) throw failure;
  // An earlier run rebooted it. The roll-out must not go on without it.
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

export const node = (role: Role): Definition<Inputs, Observed> => ({
  observedKeys: [...OBSERVED_KEYS],
  timeouts: ({ cluster }) => cluster.timeouts,
  check: (raw, olds, warn) => checkNode(role, raw, olds, warn),
  origins: (raw, changed, news, olds) =>
    nodeOrigins(role, raw, realChanges(changed, olds, news, undefined), news, olds),

  shown(inputs, { foreignFlags = {} }) {
    const flags = Object.entries(mergedFlags(inputs, foreignFlags)).filter(([, list]) => list.length > 0);
    return { flags: Object.fromEntries(flags), foreignFlags: stillForeign(inputs, foreignFlags) };
  },

  plan: (changed, news, olds) => nodePlan(realChanges(changed, olds, news, olds.foreignFlags), olds, news),

  diff({ state, news, changed }) {
    if (touches(changed, "machine.hostId", "machine.identity.token")) return { replaces: ["machine"] };
    if (touches(changed, "clusterId")) return { replaces: ["clusterId"] };
    const problem = refusal(state, news);
    if (problem) throw new InvalidInput([`${NODE_CLASS[role]} "${news.name}": ${problem}`]);
    const renews = needsRenewal(state, news);
    const warning = `Its certificates are valid until ${state.certificatesExpireAt}, so \`pulumi up\` renews them and restarts its static pods.`;
    const { repair, message } = repairOf(state, news) ?? {};
    return {
      updates: renews || !!repair || realChanges(changed, state, news, state.foreignFlags).length > 0,
      warning: [renews && role === "controlPlane" && warning, message && `It ${message}`].filter(Boolean).join(" "),
    };
  },

  async create({ task, recordAs }, news) {
    const id = randomUUID();
    if (news.paused) return { id, observed: { ...NOT_JOINED, incomplete: true } };
    recordAs(id, NOT_JOINED);
    const context = contextOf(role, task, news);
    await context.remote.connect();
    return { id, observed: await settle(context, id) };
  },

  async update(task, { id, state, news, changed }) {
    const observed = pick(state, OBSERVED_KEYS);
    const hasChanges =
      hasUnfinishedWork(state) || needsRenewal(state, news) || !changed.every((path) => isStateOnly(role, news, path));
    // What is half done, such as an earlier rejoin, is finished first.
    const repair = !state.incomplete && repairOf(state, news)?.repair;
    const context = contextOf(role, task, news);
    // Settling a node stores them too, and may first have to bring the API back.
    const storeSettings = async (): Promise<void> => {
      if (touches(changed, "drain", "hooks")) await storeRemovalSettings(context);
    };
    if (!hasChanges && !repair) return storeSettings().then(() => observed);
    const postpone = async (why: string, standing: RepairState = {}): Promise<Observed & Progress> => {
      await storeSettings();
      await task.warn(
        `${context.remote.label} ${why}, so ${hasChanges ? "its changes wait for the next `pulumi up`" : "it was not repaired"}.`,
      );
      return { ...observed, ...standing, pending: hasChanges ? ["it missed changes while it was down"] : undefined };
    };
    const failure = await absence(context);
    if (failure && !state.uid) throw failure;
    if (failure) return postpone(`is down (${causeOf(failure)})`);
    const standing = repair ? await repairNode(context, id, state.tried) : pick(state, ["health", "tried"]);
    // A failure from here on would lose the note of that repair, and the next run would make it again.
    if (repair && standing.health && standing.tried?.remediation === repair)
      return postpone("is still unhealthy", standing);
    if (state.uid && !touches(changed, "restoreId") && (await isLeftToHealthCheck(context)))
      return postpone("has a stopped kubelet or no Node, which is for its health check to repair", standing);
    return { ...(await settle(context, id)), ...standing };
  },

  async read(task, _id, state) {
    const context = contextOf(role, task, state);
    const unless =
      <T>(fallback: T) =>
      async (error: unknown): Promise<T> => {
        if (!(error instanceof HostError)) throw error;
        await task.warn(`Left as it was last seen. ${error.message}`);
        return fallback;
      };
    const health = state.uid ? await observeHealth(context).catch(unless(state.health)) : undefined;
    if (health?.isDue) await task.warn(`${context.remote.label} is unhealthy: ${health.reason}.`);
    const asBefore: Awaited<ReturnType<typeof observeMember>> = { drift: state.pending ?? [] };
    const look = async (): Promise<typeof asBefore> =>
      (await isLeftToHealthCheck(context)) ? asBefore : observeMember(context);
    const { drift, observed } = await look().catch(unless(asBefore));
    if (isControlPlane(context) && observed) await warnOfBackups(context);
    return { drift, observed: { ...observed, health, tried: stillTried(state.tried, health) } };
  },

  async delete(task, nodeId, state) {
    if (isWanted(state.machine)) return;
    const timeouts = liveClusters.get(state.clusterId)?.view.timeouts ?? task.timeouts;
    const remote = await reachLeavingNode({ ...task, timeouts }, state.machine, state.cluster.ssh, state.cluster.name);
    await leaveCluster(remote, { ...state, role, settings: state, nodeId });
  },
});
