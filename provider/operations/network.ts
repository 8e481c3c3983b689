// Sets up, changes and removes the pod network of a CniConfig.
import { type Api, apiOf } from "../clients/kubernetes";
import { deleteStateConfigMap, readStateConfigMap, writeStateConfigMap } from "../clients/state-config-maps";
import { placeDnsApart, spreadDnsToNewNodes } from "../components/core-dns";
import { objectDrift } from "../components/manifests/apply";
import { warnOfWorkloads } from "../components/manifests/health";
import { NETWORK_MANAGER } from "../components/manifests/owners";
import { parsedManifests } from "../components/manifests/parsed";
import { awaitRollOut } from "../components/manifests/roll-out";
import { applyNetwork, deleteNetworkObjects, objectsOf } from "../components/network/applied";
import { calicoPoolOf, setCalicoPool } from "../components/network/calico-pool";
import { checkableNodes, checkNetwork, isFatal, withFirewallAdvice } from "../components/network/network-check";
import { removePerNode, syncPerNode } from "../components/network/per-node";
import { checkCanEnforce, policyDrift, settlePolicies, stopEngine } from "../components/network/policies";
import { awaitNetwork, withKubeProxies } from "../components/network/ready";
import { type Network, type NetworkMember, surveyNetwork } from "../components/network/survey";
import { openForNetwork } from "../components/node-firewalls";
import { type AppliedSettings, type CniSettings, isPerNode } from "../config/cni-settings";
import { isSameMachine, type Machine } from "../config/machine";
import { needsBird, withoutBirdProbes, withoutNodeAddress } from "../config/render/upstream-networks";
import type { ClusterAccess } from "../config/resource-inputs";
import type { KubeObject } from "../config/values/manifests";
import { HostError } from "../errors";
import { isPartialDestroy } from "../phases/deletions";
import { touches } from "../plan/changes";
import { isShortLived, withoutTimeToLive } from "../plan/manifests";
import { isReady } from "../plan/objects";
import { remoteOf } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import type { Run } from "../runtime/run";
import { applyTogether, driftOf } from "../runtime/step";
import type { Task } from "../runtime/task";
import { PEERS_OBJECT } from "../stored/peers";
import { hasUnfinishedWork, type ObservedBy, type Progress } from "../stored/state";

/** Includes the Node's UID, so that a node which rejoins counts as a change. */
export type NetworkNode = NetworkMember & { uid: string; isControlPlane: boolean };

export type NetworkInputs = CniSettings & {
  clusterId: string;
  cluster: ClusterAccess & { podSubnets: string[]; hasKubeProxy: boolean; hasCloudProvider: boolean };
  nodes: NetworkNode[];
  paused: boolean;
  restoreId?: string;
  /** Set only for `bridge`, and only if it is not the default. */
  imageRepository?: string;
};

export const SWITCHING =
  "Remove the CniConfig and run `pulumi up`. Then add the new one, and have every node rebooted with maintenance. Pods have no network in between.";
const apiFor = (task: Task, { clusterId, cluster, nodes }: NetworkInputs): Api =>
  apiOf(task, { clusterId, cluster, controlPlanes: nodes.filter(({ isControlPlane }) => isControlPlane) });

type PerNodeInputs = Extract<NetworkInputs, { plugin: "bridge" | "custom" }>;

const networkOf = (task: Task, inputs: PerNodeInputs, leaving: NetworkNode[] = []): Network => ({
  api: apiFor(task, inputs),
  clusterId: inputs.clusterId,
  settings: inputs,
  podSubnets: inputs.cluster.podSubnets,
  hasKubeProxy: inputs.cluster.hasKubeProxy,
  declared: inputs.nodes,
  leaving,
});

const recordPlugin = async (api: Api, plugin: string): Promise<void> =>
  writeStateConfigMap(api, "network", { objects: [], ...(await readStateConfigMap(api, "network")), plugin });

/** Nodes are deleted after this resource's update, and call back to have their routes removed. */
export function followRemovals(run: Run, inputs: NetworkInputs, leaving: NetworkNode[] = []): void {
  run.declared.networks.set(inputs.clusterId, async (task) =>
    isPerNode(inputs) ? syncPerNode(networkOf(task, inputs, leaving), () => true) : undefined,
  );
}

/** Skips nodes that are paused or do not answer. */
async function awaitKubeProxies(api: Api, nodes: NetworkNode[]): Promise<void> {
  const all = nodes.map((machine) => ({ machine, remote: remoteOf(api.controlPlanes.access, machine) }));
  const hosts = (
    await onEach(all, async (host) => (host.machine.isPaused || (await host.remote.probe()) ? [] : [host]))
  ).flat();
  await withKubeProxies(api, hosts, (kubeProxyOf) =>
    onEach(hosts, async (host) => applyTogether(host.remote, [await kubeProxyOf(host)])),
  );
}

async function applyManifests(api: Api, news: NetworkInputs & AppliedSettings, before?: NetworkInputs): Promise<void> {
  const { cluster } = news;
  const objects = await objectsOf(api, news, cluster.podSubnets[0]!);
  const previous = before?.plugin === "manifest" ? parsedManifests(api.task.run, before.manifests) : undefined;
  const rollOut = async (some: KubeObject[]): Promise<unknown> =>
    awaitRollOut(api, await applyNetwork(api, news.plugin, some.map(withoutTimeToLive), previous), {
      problem: "the pod network did not roll out",
      // Other pods may have nowhere to run until a cloud provider's controller has initialized the nodes.
      isExcused: ({ kind }) => cluster.hasCloudProvider && kind !== "DaemonSet",
    });
  if (news.plugin !== "calico") {
    await rollOut(objects);
    if (objects.some(isShortLived)) await applyNetwork(api, news.plugin, objects);
    return;
  }
  const { due, usesVxlan } = await calicoPoolOf(api, news.encapsulation);
  // BIRD carries the routes of every mode but VXLAN. Its probe wants a peer, which the first node to run it would lack.
  if (due && needsBird(due) && usesVxlan) await rollOut(withoutBirdProbes(objects));
  if (due) await setCalicoPool(api, news.encapsulation);
  await rollOut(objects);
  if (news.encapsulation) await setCalicoPool(api, news.encapsulation);
}

type Observed = ObservedBy<"CniConfig"> & Progress;

const missedLine = (name: string): string => `${name} missed changes to its network`;

/** `settled` is the state, if nothing but the nodes has changed. */
async function policiesOf(
  api: Api,
  news: NetworkInputs,
  settled: Observed | undefined,
  fresh: NetworkNode[],
): Promise<Observed["policies"]> {
  if (news.plugin !== "bridge") return undefined;
  if (settled?.policies === "enforced" && fresh.length > 0) await checkCanEnforce(api, fresh);
  return settled?.policies ?? settlePolicies(api, news, news.nodes);
}

/** `changesAll` is false when only the nodes have changed. */
async function apply(
  task: Task,
  news: NetworkInputs,
  before: (NetworkInputs & Observed) | undefined,
  changesAll: boolean,
): Promise<Observed> {
  const leaving = before?.nodes ?? [];
  const served = before?.incomplete ? [] : leaving;
  followRemovals(task.run, news, leaving);
  const { cluster } = news;
  const api = apiFor(task, news);
  await openForNetwork(api, news.plugin, news.nodes, leaving);
  const known = new Map(served.map((node) => [node.uid, node]));
  const isUnchanged = (machine: Machine): boolean => {
    const now = news.nodes.find((node) => isSameMachine(node, machine));
    const before = now && known.get(now.uid);
    return !changesAll && (!now || (!!before && before.config === now.config && (now.isPaused || !before.isPaused)));
  };
  // Without kube-proxy, or until a cloud provider has initialized the nodes, DNS waits for what the user installs next.
  const awaitsDns = cluster.hasKubeProxy && !cluster.hasCloudProvider;
  const beforeFirstPods = async (): Promise<void> => {
    const names = news.nodes.filter(({ isPaused }) => !isPaused).map(({ identity }) => identity.nodeName);
    if (served.length === 0 && awaitsDns) await placeDnsApart(api, names);
  };
  const down = isPerNode(news)
    ? await syncPerNode({ ...networkOf(task, news, leaving), beforeFirstPods }, isUnchanged)
    : [];
  if (!isPerNode(news) && changesAll) {
    if (served.length === 0 && cluster.hasKubeProxy) await awaitKubeProxies(api, news.nodes);
    await beforeFirstPods();
    await applyManifests(api, news, before);
  }
  for (const { name } of down)
    await task.warn(`${name} is down or has no pod range yet, so its network waits for the next \`pulumi up\`.`);

  const active = news.nodes.filter((node) => !node.isPaused && !down.some((other) => isSameMachine(node, other)));
  const fresh = active.filter(({ uid }) => !known.has(uid));
  const prove = async (): Promise<void> => {
    if (!changesAll && fresh.length === 0) return;
    const able = await checkableNodes(api, news, active);
    const settled = able.filter((node) => !fresh.includes(node));
    // A control plane is logged in to anyway.
    const anchor = settled.find(({ isControlPlane }) => isControlPlane) ?? settled[0];
    const tested = able.filter((node) => changesAll || node === anchor || fresh.includes(node));
    const breakage = await checkNetwork(api, news, tested);
    if (breakage && isFatal(news, breakage, served.length === 0)) throw breakage.error;
    if (breakage) await task.warn(breakage.error.message);
  };
  const proveAndSettlePolicies = async (): Promise<Observed["policies"]> => {
    await prove();
    return policiesOf(api, news, changesAll ? undefined : before, fresh);
  };
  const failure = new AbortController();
  const names = fresh.map(({ identity }) => identity.nodeName);
  // Our own networks are tested while DNS starts. That failure comes first: a firewall may also be what keeps DNS from starting.
  const [policies] = await together(
    isPerNode(news)
      ? proveAndSettlePolicies().catch((error: unknown) => {
          failure.abort();
          throw error;
        })
      : undefined,
    fresh.length > 0 &&
      awaitNetwork(api, names, awaitsDns, failure.signal).catch((error: unknown) =>
        withFirewallAdvice(api, news, fresh, error),
      ),
  );
  if (fresh.length > 0 && awaitsDns) await spreadDnsToNewNodes(api, news.clusterId, served.length === 0);
  if (!isPerNode(news)) await prove();
  const missedNodes = down.map(({ name }) => name);
  return { policies, ...(down.length > 0 && { missedNodes, pending: missedNodes.map(missedLine) }) };
}

/** `onBegin` is called just before the first change. */
export async function createNetwork(
  task: Task,
  id: string,
  news: NetworkInputs,
  onBegin: () => void,
): Promise<Observed> {
  if (news.paused) {
    followRemovals(task.run, news);
    return { incomplete: true };
  }
  const api = apiFor(task, news);
  const recorded = await readStateConfigMap(api, "network");
  const plugin = recorded?.plugin ?? news.plugin;
  if (
    !recorded &&
    plugin === "bridge" &&
    task.run.declared.clusters.get(news.clusterId)?.inputs.adopt &&
    (await api.nodes()).some(isReady)
  )
    throw new HostError(api.controlPlanes.label, {
      problem: "has a pod network of its own",
      next: "Remove the CniConfig, and that one stays.",
    });
  if (plugin !== news.plugin)
    throw new HostError(api.controlPlanes.label, { problem: `already has a "${plugin}" network`, next: SWITCHING });
  onBegin();
  task.hasChanged = true;
  await together(recordPlugin(api, plugin), writeStateConfigMap(api, "network-owner", id));
  return apply(task, news, undefined, true);
}

const POLICY_INPUTS = ["networkPolicy", "imageRepository"];

export async function updateNetwork(
  task: Task,
  state: NetworkInputs & Observed,
  news: NetworkInputs,
  changed: string[],
): Promise<Observed> {
  const real = changed.filter(
    (path) => !touches([path], "secretPaths", "paused", "cluster.name", "cluster.ssh", "cluster.timeouts"),
  );
  // An edit that only the state takes must work with no machine at hand.
  if (real.length === 0 && !hasUnfinishedWork(state) && !task.run.declared.looks.get(news.clusterId)?.nodes) return {};
  if (real.every((path) => POLICY_INPUTS.includes(path)) && !hasUnfinishedWork(state))
    return { policies: await policiesOf(apiFor(task, news), news, real.length > 0 ? undefined : state, []) };
  if (touches(changed, "restoreId")) await recordPlugin(apiFor(task, news), news.plugin);
  const changesAll = hasUnfinishedWork(state) || real.some((path) => path !== "nodes");
  return apply(task, news, state, changesAll);
}

export async function setUpDrift(task: Task, state: NetworkInputs & Observed): Promise<string[]> {
  if (!isPerNode(state)) {
    const api = apiFor(task, state);
    const objects = await objectsOf(api, state, state.cluster.podSubnets[0]!);
    const drift = await objectDrift(api, NETWORK_MANAGER, objects);
    if (state.plugin === "calico" && (await calicoPoolOf(api, state.encapsulation)).due)
      drift.push("Calico's pool has another encapsulation");
    if (drift.length === 0 || state.plugin !== "flannel") return drift;
    const former = await objectDrift(api, NETWORK_MANAGER, withoutNodeAddress(objects));
    return drift.filter((difference) => former.includes(difference));
  }
  const { hosts, absent, isListStale } = await surveyNetwork(networkOf(task, state));
  const found = await onEach(hosts, async ({ remote, steps, cniFile }) =>
    (await driftOf([...steps, cniFile])).map((difference) => `${remote.label}: ${difference}`),
  );
  const unseen = (state.missedNodes ?? [])
    .filter((name) => absent.some(({ machine }) => machine.name === name))
    .map(missedLine);
  const ofPolicies = await policyDrift(apiFor(task, state), state, state.policies);
  return [...found.flat(), ...unseen, ...ofPolicies, ...(isListStale ? [`the ConfigMap ${PEERS_OBJECT} differs`] : [])];
}

/** Packets are sent only through a network that is set up as it should be. Otherwise the update that follows sends them. */
export async function refreshNetwork(task: Task, state: NetworkInputs & Observed): Promise<{ drift: string[] }> {
  const api = apiFor(task, state);
  if (!isPerNode(state) || state.policies === "enforced")
    await warnOfWorkloads(api, (await readStateConfigMap(api, "network"))?.applied ?? []);
  const drift = await setUpDrift(task, state);
  if (drift.length > 0 || state.paused) return { drift };
  const breakage = await checkNetwork(api, state, await checkableNodes(api, state, state.nodes));
  if (breakage) await task.warn(breakage.error.message);
  return { drift: breakage && isFatal(state, breakage, false) ? breakage.paths : [] };
}

export async function deleteNetwork(task: Task, id: string, state: NetworkInputs): Promise<void> {
  // The resource was renamed, and the program still declares a network.
  const list = task.run.declared.fleets.get(state.clusterId);
  if (task.run.declared.networks.has(state.clusterId) || list?.hasNetwork) return;
  if (isPartialDestroy(task.run, state.clusterId))
    return task.warn("The pod network leaves only the state, since its Cluster stays. `pulumi up` takes it back.");
  const api = apiFor(task, state);
  if (!list && ((await readStateConfigMap(api, "network-owner")) ?? id) !== id) return;
  const paused = task.run.declared.clusters.get(state.clusterId)?.inputs.paused
    ? "the cluster"
    : state.nodes.find(({ isPaused }) => isPaused)?.name;
  if (paused)
    throw new HostError(api.controlPlanes.label, {
      problem: `cannot lose its pod network while ${paused} is paused`,
      next: "Put the CniConfig back, and unpause that first.",
    });
  if (state.plugin === "bridge") await stopEngine(api, state.nodes);
  if (isPerNode(state)) await removePerNode(api, state.clusterId, state.nodes);
  await deleteNetworkObjects(api, await readStateConfigMap(api, "network"));
  await deleteStateConfigMap(api, "network");
  await deleteStateConfigMap(api, "network-owner");
}
