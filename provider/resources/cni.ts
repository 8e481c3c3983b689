import { randomUUID } from "node:crypto";
import { nodeCapacity } from "../config/values/addresses";
import { cniFileProblem } from "../config/cni-file";
import { type CniSettings, cniSettings, isPerNode } from "../config/cni-settings";
import { isSameMachine } from "../config/machine";
import { valueAt } from "../config/values/objects";
import { InvalidInput } from "../config/schema/parse";
import { hasUnknown, isUnknown, UNKNOWN } from "../config/values/unknown";
import { clusterAccess, type ClusterAccess } from "../config/resource-inputs";
import { HostError } from "../errors";
import type { Task } from "../runtime/task";
import { touched, touches } from "../plan/changes";
import { warningOf } from "../plan/hazards/hazard";
import { networkHazards } from "../plan/hazards/kube-proxy";
import { isReady } from "../plan/objects";
import { type Definition, hasUnfinishedWork, type Progress } from "../pulumi/definition";
import type { Api } from "../clients/kubernetes";
import { deleteStateConfigMap, readStateConfigMap, writeStateConfigMap } from "../clients/state-config-maps";
import { applyObjects, awaitRollOut, deleteObjects, objectDrift, objectsOf } from "../components/network/applied";
import {
  type Network,
  type NetworkMember,
  perNodeSteps,
  removePerNode,
  syncPerNode,
} from "../components/network/per-node";
import { awaitNetwork } from "../components/network/ready";
import { checkTunnel } from "../components/network/tunnel";
import { driftOf, onEach, together } from "../runtime/step";
import { apiOf, argumentsOf, clusterOf, listOrNone, machinesOf, restoreIdOf, membershipPlan } from "./inputs";
import { liveClusters, liveNetworks, wholeLists } from "./this-run";

/** With its Node's UID, so that a node which joins afresh counts as a change. */
type NetworkNode = NetworkMember & { uid: string; isControlPlane: boolean };

type Inputs = CniSettings & {
  clusterId: string;
  cluster: ClusterAccess & { podSubnets: string[]; hasKubeProxy: boolean; hasCloudProvider: boolean };
  nodes: NetworkNode[];
  paused: boolean;
  restoreId?: string;
};

const SWITCHING =
  "Remove the CniConfig and run `pulumi up`. Then add the new one, and have every node rebooted with maintenance. Pods have no network in between.";

const apiFor = (task: Task, { clusterId, cluster, nodes }: Inputs): Api =>
  apiOf(
    task,
    clusterId,
    cluster,
    nodes.filter(({ isControlPlane }) => isControlPlane),
  );

function networkOf(task: Task, inputs: Inputs, leaving: NetworkNode[] = []): Network | undefined {
  const { cluster, nodes } = inputs;
  return isPerNode(inputs)
    ? {
        api: apiFor(task, inputs),
        clusterId: inputs.clusterId,
        settings: inputs,
        podSubnets: cluster.podSubnets,
        declared: nodes,
        leaving,
      }
    : undefined;
}

const noteNetwork = async (api: Api, plugin: string): Promise<void> =>
  writeStateConfigMap(api, "network", { plugin, objects: (await readStateConfigMap(api, "network"))?.objects ?? [] });

/** Nodes are deleted after this resource's update, and call back to have their routes removed. */
function followRemovals(inputs: Inputs, leaving: NetworkNode[] = []): void {
  liveNetworks.set(inputs.clusterId, async (task) => {
    const network = networkOf(task, inputs, leaving);
    return network && syncPerNode(network);
  });
}

/** `served` are those that had the network before. `appliesObjects` is false when only the nodes have changed. */
async function apply(
  task: Task,
  news: Inputs,
  served: NetworkNode[],
  leaving: NetworkNode[],
  appliesObjects: boolean,
): Promise<Progress> {
  followRemovals(news, leaving);
  const { cluster } = news;
  const api = apiFor(task, news);
  const down = isPerNode(news) ? await syncPerNode(networkOf(task, news, leaving)!) : [];
  if (!isPerNode(news) && appliesObjects) {
    const paths = await applyObjects(api, news.plugin, await objectsOf(api, news, cluster.podSubnets[0]!));
    await awaitRollOut(api, paths, !cluster.hasCloudProvider);
  }
  for (const { name } of down)
    await task.warn(`${name} is down or has no pod range yet, so its network waits for the next \`pulumi up\`.`);
  const known = new Set(served.map(({ uid }) => uid));
  const active = news.nodes.filter((node) => !node.isPaused && !down.some((other) => isSameMachine(node, other)));
  const fresh = active.filter(({ uid }) => !known.has(uid));
  const anchor = active.find(({ uid }) => known.has(uid)) ?? active[0];
  if (news.plugin === "bridge" && news.mode === "vxlan" && anchor)
    await checkTunnel(
      api,
      anchor,
      fresh.filter((node) => node !== anchor),
    );
  // Without kube-proxy, or until a cloud provider has initialized the nodes, DNS waits for what the user installs next.
  const awaitsDns = cluster.hasKubeProxy && !cluster.hasCloudProvider;
  if (fresh.length > 0)
    await awaitNetwork(
      api,
      fresh.map(({ identity }) => identity.nodeName),
      awaitsDns,
    );
  return down.length > 0 ? { pending: down.map(({ name }) => `${name} missed changes to its network`) } : {};
}

function problemOf(news: Inputs, hasOwnRanges: boolean): string | undefined {
  const {
    cluster: { podSubnets },
    nodes,
  } = news;
  if (!hasOwnRanges && !hasUnknown(podSubnets) && nodes.length > nodeCapacity(podSubnets))
    return `networking.podSubnet ${podSubnets.join(",")} has room for ${nodeCapacity(podSubnets)} nodes, and there are ${nodes.length}. Use a wider one, or fewer nodes.`;
  if (news.plugin !== "custom" || isUnknown(news.fileName)) return undefined;
  return nodes
    .map(({ name, config }) => {
      const problem = config && !isUnknown(config) && cniFileProblem(news.fileName, config);
      return problem ? `config for ${name} ${problem}` : undefined;
    })
    .find(Boolean);
}

export const cniConfig: Definition<Inputs, object> = {
  observedKeys: [],
  timeouts: ({ cluster }) => cluster.timeouts,

  check(raw, olds, warn) {
    const { name, settings } = clusterOf(raw);
    const news = {
      ...cniSettings(raw.name, argumentsOf(raw, "cluster", "clusterId", "nodes", "hasOwnRanges"), settings),
      clusterId: raw.clusterId as string,
      cluster: {
        ...clusterAccess(name, settings),
        podSubnets: (valueAt(settings.networking, ["podSubnet"]) ?? UNKNOWN) as string[],
        hasKubeProxy: settings.kubeProxy !== false,
        hasCloudProvider: settings.cloudProvider !== undefined,
      },
      nodes: machinesOf(raw.nodes, olds?.nodes),
      paused: settings.paused,
      restoreId: restoreIdOf(settings, olds),
    };
    const problem = problemOf(news, raw.hasOwnRanges === true);
    if (problem) throw new InvalidInput([`CniConfig "${raw.name}": ${problem}`]);
    networkHazards(news.plugin, news.cluster.hasKubeProxy).map(warningOf).forEach(warn);
    return news;
  },

  plan(changed, news, olds) {
    const hasNewFile = ({ hostId, config }: NetworkNode): boolean =>
      olds.nodes.some((old) => old.hostId === hostId && old.config !== config && !isUnknown(config));
    return [
      ...(isPerNode(news) ? membershipPlan(olds.nodes, news.nodes, "routes to") : []),
      touches(changed, "mode", "routes") &&
        "switch the routes on every node; traffic between nodes pauses until all have",
      touches(changed, "mode", "mtu") && "pods that are running keep their MTU until they are recreated",
      touches(changed, "masquerade") && "update the firewall rules on every node",
      touches(changed, "binaries") && "install CNI plugins on every node",
      (touches(changed, "fileName") || news.nodes.some(hasNewFile)) && "write CNI files; they apply to new pods",
      touches(changed, "manifests", "version", "manifestUrl") &&
        "apply the manifests, delete what has left them, and wait for the roll-out",
    ].filter((line) => line !== false);
  },

  diff({ state, news, changed, isDeclared }) {
    if (isDeclared) followRemovals(news, listOrNone(state.nodes));
    const replaces = touched(changed, "clusterId");
    if (replaces.length === 0 && state.plugin !== news.plugin)
      throw new InvalidInput([
        `CniConfig "${news.name}": plugin cannot change from "${state.plugin}" to "${news.plugin}" in place. ${SWITCHING}`,
      ]);
    return { replaces };
  },

  async create({ task, recordAs }, news) {
    const id = randomUUID();
    if (news.paused) {
      followRemovals(news);
      return { id, observed: { incomplete: true } };
    }
    const api = apiFor(task, news);
    const note = await readStateConfigMap(api, "network");
    const plugin = note?.plugin ?? news.plugin;
    if (
      !note &&
      plugin === "bridge" &&
      liveClusters.get(news.clusterId)?.view.adopt &&
      (await api.nodes()).some(isReady)
    )
      throw new HostError(api.controlPlanes.label, {
        problem: "has a pod network of its own",
        next: "Remove the CniConfig, and that one stays.",
      });
    if (plugin !== news.plugin)
      throw new HostError(api.controlPlanes.label, { problem: `already has a "${plugin}" network`, next: SWITCHING });
    recordAs(id, {});
    task.hasChanged = true;
    await together(noteNetwork(api, plugin), writeStateConfigMap(api, "network-owner", id));
    return { id, observed: await apply(task, news, [], [], true) };
  },

  async update(task, { state, news, changed }) {
    const real = changed.filter(
      (path) => !touches([path], "secretPaths", "paused", "cluster.name", "cluster.ssh", "cluster.timeouts"),
    );
    if (real.length === 0 && !hasUnfinishedWork(state)) return {};
    if (touches(changed, "restoreId")) await noteNetwork(apiFor(task, news), news.plugin);
    const appliesObjects = hasUnfinishedWork(state) || real.some((path) => path !== "nodes");
    return apply(task, news, state.incomplete ? [] : state.nodes, state.nodes, appliesObjects);
  },

  async read(task, _id, state) {
    if (!isPerNode(state)) {
      const api = apiFor(task, state);
      return { drift: await objectDrift(api, await objectsOf(api, state, state.cluster.podSubnets[0]!)) };
    }
    const { sites, absent } = await perNodeSteps(networkOf(task, state)!);
    const found = await onEach(sites, async ({ remote, steps }) =>
      (await driftOf(steps)).map((difference) => `${remote.label}: ${difference}`),
    );
    const unseen = (state.pending ?? []).filter((line) =>
      absent.some(({ machine }) => line.startsWith(`${machine.name} `)),
    );
    return { drift: [...found.flat(), ...unseen] };
  },

  async delete(task, id, state) {
    // Under a new name, the same network is still declared.
    const list = wholeLists.get(state.clusterId);
    if (liveNetworks.has(state.clusterId) || list?.hasNetwork) return;
    const api = apiFor(task, state);
    if (!list && ((await readStateConfigMap(api, "network-owner")) ?? id) !== id) return;
    const paused = liveClusters.get(state.clusterId)?.view.paused
      ? "the cluster"
      : state.nodes.find(({ isPaused }) => isPaused)?.name;
    if (paused)
      throw new HostError(api.controlPlanes.label, {
        problem: `cannot lose its pod network while ${paused} is paused`,
        next: "Put the CniConfig back, and unpause that first.",
      });
    if (isPerNode(state)) await removePerNode(api, state.clusterId, state.nodes);
    await deleteObjects(api, (await readStateConfigMap(api, "network"))?.objects ?? []);
    await deleteStateConfigMap(api, "network");
    await deleteStateConfigMap(api, "network-owner");
  },
};
