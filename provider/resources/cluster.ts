import { POD_COMPONENTS } from "../config/values/components";
import { ignoredFlagWarnings } from "../config/flag-rules";
import { underlay, unnamed } from "../config/inheritance";
import { isSameMachine, type Machine } from "../config/machine";
import { nodeSettings } from "../config/node-settings";
import { type Bag, pick } from "../config/values/objects";
import type { Restore } from "../config/schema/backup";
import { InvalidInput } from "../config/schema/parse";
import { parseCluster } from "../config/settings";
import { hasUnknown, isUnknown, UNKNOWN } from "../config/values/unknown";
import { clusterForControlPlane, memberSettings, withRangesOf } from "../config/resource-inputs";
import { HostError } from "../errors";
import type { Task } from "../runtime/task";
import { isRenewalDue } from "../plan/certificates";
import { changedPaths, touches } from "../plan/changes";
import { clusterRefusals, losesControlPlane } from "../plan/cluster-change";
import { originLines } from "../plan/origins";
import { type Definition, hasUnfinishedWork, pendingIf } from "../pulumi/definition";
import { unchangedIfUndone } from "../runtime/transaction";
import { Api } from "../clients/kubernetes";
import { storedConfiguration } from "../components/kubeadm-config";
import { configureKubeProxy, inheritedKubeProxy, kubeProxyDrift } from "../components/kube-proxy";
import { prepareEtcdMembership } from "../phases/etcd-membership";
import { checkAnyIsReachable, NoControlPlaneError } from "../clients/probe-members";
import { upgradeControlPlanes } from "../operations/upgrade";
import { caExpiry, renewExpired } from "../components/certificate-renewal";
import { restoreCluster } from "../operations/restore";
import { type Inputs, obtainCluster } from "./cluster-create";
import { endCluster } from "./cluster-delete";
import { awaitHosts, declaredWorkers } from "./declared-hosts";
import { checkClusterHazards } from "./hazard-checks";
import { argumentsOf, machinesOf, membershipPlan } from "./inputs";
import { declaredClusters, failedCreates, liveClusters, pausedControlPlanes } from "./this-run";

interface Observed {
  members: Machine[];
  caExpiresAt?: string;
  /** By the clock of the machine that ran Pulumi. Unset if `init` was not run by its create. */
  foundedAt?: string;
  /** The ids of the restores that are done. */
  restores?: string[];
  /** What an adopted cluster's kube-proxy has beyond the program. */
  inheritedKubeProxy?: Bag;
}
const OBSERVED_KEYS = ["members", "caExpiresAt", "foundedAt", "restores", "inheritedKubeProxy"] as const;

const WIRING = ["controlPlanes", "founder", "pausedNodes", "workerNames"];
const OWN_WORK = ["controlPlanes", "version", "kubeProxy"];
/** Everything else is the control planes' to apply. If they undo it, this resource has not moved on without them. */
const UPDATED_BY = [...OWN_WORK, "ssh", "timeouts", "isPreinstalled", "paused"];

const SEPARATELY = "Remove or replace a running control plane in one edit, and change version in another.";

const dueRestore = ({ restores = [] }: Partial<Observed>, { restore }: Inputs): Restore | undefined =>
  restore && !restores.includes(restore.id) ? restore : undefined;

const rollBackWarning = (restore: Restore): string =>
  `DATA WILL BE ROLLED BACK: all that is stored in the cluster returns to the backup${
    hasUnknown(restore) ? "" : ` ${restore.from.localPath ?? restore.from.hostPath}`
  }, and every later change is lost. The API is down meanwhile.`;

const apiThrough = (task: Task, { ssh, name }: Inputs, machines: Machine[]): Api =>
  Api.through({ task, ssh }, name, machines);

async function upgrade(api: Api, cluster: Inputs): Promise<void> {
  const { label, access, machines } = api.controlPlanes;
  // Its Host is being deleted, and so has not staged the new version.
  const leaver = machines.find((member) => !cluster.controlPlanes.some((declared) => isSameMachine(member, declared)));
  if (leaver)
    throw new HostError(label, { problem: `cannot be upgraded while ${leaver.name} leaves`, next: SEPARATELY });
  await access.task.report(`${label}: wait until every machine has ${cluster.version}`);
  const { failed, absent } = await awaitHosts(cluster.name);
  if (failed.length > 0)
    throw new HostError(label, {
      problem: "was not upgraded",
      because: `${failed.join(", ")} could not be made ready`,
      next: "See that Host's error.",
    });
  if (absent.length > 0)
    await access.task.warn(
      `${label}: going on although ${absent.join(", ")} has not been given ${cluster.version}, since its Host is not targeted, or waits for the cluster.`,
    );

  await upgradeControlPlanes(api, cluster);
}

/** These need every control plane to take part. */
function checkIsNotHeld(pausedNodes: Record<string, unknown>, olds: Inputs | undefined, news: Inputs): void {
  const paused = Object.keys(pausedNodes).find((name) => pausedNodes[name] === true);
  const shared = ({ version, controlPlanes, restore }: Inputs): object => ({
    version,
    restore: news.restore && restore?.id,
    "control planes": controlPlanes.map(({ hostId }) => hostId),
  });
  const [change] = olds && !hasUnknown(news.version) ? changedPaths(shared(olds), shared(news)) : [];
  if (paused === undefined || (olds && (news.paused || !change))) return;
  const problem = olds ? `its ${change} cannot change` : "it cannot be created";
  const fix = olds ? "Unpause that, or pause the whole cluster to hold the edit." : "Unpause it first.";
  throw new InvalidInput([`Cluster "${news.name}": ${problem} while ${news.paused ? "it" : paused} is paused. ${fix}`]);
}

export const cluster: Definition<Inputs, Observed> = {
  observedKeys: [...OBSERVED_KEYS],
  timeouts: ({ timeouts }) => timeouts,

  check(raw, olds, warn) {
    declaredClusters.add(raw.name);
    const parsed = parseCluster(raw.name, argumentsOf(raw, ...WIRING));
    const { settings } = parsed;
    POD_COMPONENTS.flatMap((name) => ignoredFlagWarnings(name, `${name}.extraArgs`, settings[name].extraArgs)).forEach(
      warn,
    );
    const { name, hasWorkers, ...args } = raw.founder as Bag & { name: string; hasWorkers: boolean };
    const founder = nodeSettings("controlPlane", name, { ...args, host: UNKNOWN }, { cluster: parsed, hasWorkers });
    const news = {
      ...clusterForControlPlane(raw.name, withRangesOf(founder, settings)),
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
      paused: settings.paused,
      adopt: settings.adopt || undefined,
      restore: settings.restore,
      founder: olds && !settings.restore ? undefined : { ...memberSettings(founder, settings.version), name },
    };
    const pausedNodes = raw.pausedNodes as Record<string, unknown>;
    checkIsNotHeld(pausedNodes, olds, news);
    pausedControlPlanes.set(
      raw.name,
      Object.keys(pausedNodes).filter((name) => pausedNodes[name] === true),
    );
    declaredWorkers.set(raw.name, raw.workerNames as string[]);
    checkClusterHazards(news, olds, warn);
    if (!olds && news.restore)
      warn("Unless its control planes run a cluster already, it is built from the backup in restore.");
    return news;
  },

  origins(raw, changed, news, olds) {
    const { layers } = parseCluster(raw.name, argumentsOf(raw, ...WIRING));
    return layers.length > 1
      ? originLines(
          changed.filter((path) => touches([path], ...OWN_WORK)),
          olds,
          news,
          layers,
        )
      : [];
  },

  plan: (changed, news, olds) =>
    [
      touches(changed, "restore.id") &&
        !!news.restore &&
        "stop the control planes, and roll all data back to the backup",
      ...membershipPlan(olds.controlPlanes, news.controlPlanes, "control plane"),
      touches(changed, "kubeProxy") &&
        (news.kubeProxy ? "restart kube-proxy on one node, and then on the others" : "remove kube-proxy"),
      touches(changed, "version") && !news.etcd.external && "take a backup",
      touches(changed, "version") &&
        `upgrade the control planes to ${isUnknown(news.version) ? "the new version" : news.version}, one at a time`,
    ].filter((line) => line !== false),

  diff({ id, state, news, changed, isDeclared }) {
    const problems = clusterRefusals(state, news, changed);
    if (problems.length > 0) throw new InvalidInput(problems.map((problem) => `Cluster "${news.name}": ${problem}`));
    if (isDeclared && !hasUnknown(news))
      liveClusters.set(id, { view: news, declared: news.controlPlanes, members: state.members });
    // A value that has become secret must be stored again.
    const hasNewSecret =
      touches(changed, "secretPaths") &&
      news.secretPaths.some(
        (path) => path[0] !== "founder" && !state.secretPaths.some((old) => old.join() === path.join()),
      );
    const isCaEnding = isRenewalDue(state.caExpiresAt, { validity: state.certificates.caValidity });
    const restore = isDeclared && dueRestore(state, news);
    return {
      updates: touches(changed, ...UPDATED_BY) || hasNewSecret || !!restore,
      warning: [
        restore && rollBackWarning(restore),
        isCaEnding &&
          `The cluster's CA is valid until ${state.caExpiresAt}, and cannot be renewed in place. Plan its rotation.`,
        touches(changed, "version") &&
          losesControlPlane(state, news) &&
          `This works only if the control plane that leaves is down. ${SEPARATELY}`,
      ]
        .filter(Boolean)
        .join(" "),
    };
  },

  async create({ task }, news) {
    const { id, members, foundedAt } = await obtainCluster(task, news);
    const twin = liveClusters.get(id)?.view.name;
    if (twin !== undefined && twin !== news.name) {
      throw new HostError(`Cluster "${news.name}"`, {
        problem: `a control plane of it is a member of "${twin}"`,
        next: "Remove that node and run `pulumi up`; then add it here.",
      });
    }
    liveClusters.set(id, { view: news, declared: news.controlPlanes, members });
    const api = apiThrough(task, news, members);
    const adopted = news.adopt && {
      inheritedKubeProxy: await inheritedKubeProxy(api, news),
      ...pendingIf(await kubeProxyDrift(api, news)),
    };
    const caExpiresAt = await caExpiry((await api.readyControlPlane()).remote);
    return {
      id,
      observed: { members, caExpiresAt, foundedAt, restores: news.restore && [news.restore.id], ...adopted },
    };
  },

  async update(task, { id, state, news, changed }) {
    const restore = dueRestore(state, news);
    const isUnfinished = hasUnfinishedWork(state) || !!restore;
    if (!isUnfinished && !touches(changed, ...OWN_WORK)) return pick(state, OBSERVED_KEYS);
    const access = { task, ssh: news.ssh };
    const known = [...state.controlPlanes, ...state.members];
    // Until the upgrade, the machines' kubeadm is that of the old version.
    const current = { ...news, version: state.version };
    await renewExpired(access, current, [...news.controlPlanes, ...known]);
    const restored =
      restore &&
      (await restoreCluster({
        access,
        cluster: news,
        clusterId: id,
        declared: news.controlPlanes,
        known,
        restore,
        founder: news.founder!,
      }));
    const members = await prepareEtcdMembership(access, news, id, news.controlPlanes, known);
    liveClusters.set(id, { view: news, declared: news.controlPlanes, members });
    const api = apiThrough(task, news, members);
    const isBehind =
      touches(changed, "version") || (await storedConfiguration(api)).kubernetesVersion !== `v${news.version}`;
    // A backup from before an upgrade brings back the old version, and control planes that missed it join afresh.
    if (isBehind) await upgrade(restored ? apiThrough(task, news, restored) : api, news);
    const inherited = state.inheritedKubeProxy && unnamed(state.inheritedKubeProxy, news.kubeProxy || {});
    if (touches(changed, "kubeProxy") || (isUnfinished && (await kubeProxyDrift(api, news)).length > 0)) {
      const kubeProxy = news.kubeProxy && underlay(inherited ?? {}, news.kubeProxy);
      await unchangedIfUndone(task, () => configureKubeProxy(api, { ...news, kubeProxy }));
    }
    const restores = restore ? [...(state.restores ?? []), restore.id] : state.restores;
    return { ...pick(state, OBSERVED_KEYS), members, restores, inheritedKubeProxy: inherited };
  },

  onFailedCreate: () => failedCreates.add("Cluster"),

  isFatalToRead: (error) => error instanceof NoControlPlaneError,

  async read(task, id, state) {
    const api = apiThrough(task, state, [...state.controlPlanes, ...state.members]);
    await checkAnyIsReachable(api.controlPlanes, id);
    const version = String((await storedConfiguration(api)).kubernetesVersion).slice(1);
    return {
      drift:
        version === state.version ? await kubeProxyDrift(api, state) : [`kubeadm's ConfigMap has version ${version}`],
    };
  },

  delete: (task, id, state) => endCluster(task, id, state),
};
