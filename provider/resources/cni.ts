import { randomUUID } from "node:crypto";
import { nodeCapacity } from "../config/addresses";
import { isSameMachine, type Machine } from "../config/machine";
import { valueAt } from "../config/objects";
import { InvalidInput } from "../config/schema/parse";
import { type CniSettings, cniSettings } from "../config/settings";
import { isUnknown, UNKNOWN } from "../config/unknown";
import { clusterAccess, type ClusterAccess } from "../config/views";
import type { Operation } from "../operation";
import { touched, touches } from "../plan/changes";
import { type Definition, hasUnfinishedWork, type Progress } from "../pulumi/definition";
import { Api } from "../steps/cluster/api";
import { ControlPlanes } from "../steps/cluster/control-planes";
import { bridgeSteps, type Network, removeBridgeNetwork, syncBridge } from "../steps/network/bridge";
import { awaitNetwork } from "../steps/network/ready";
import { onEach } from "../steps/step";
import { argumentsOf, clusterOf, listOrNone, machinesOf, rosterPlan } from "./inputs";
import { liveClusters, liveNetworks } from "./this-run";

/** With its Node's UID, so that a node which joins afresh counts as a change. */
type Member = Machine & { uid: string; isControlPlane: boolean };

interface Inputs extends CniSettings {
  clusterId: string;
  cluster: ClusterAccess & { podSubnet: string; hasKubeProxy: boolean };
  nodes: Member[];
}

function networkOf(operation: Operation, inputs: Inputs, leaving: Machine[] = []): Network {
  const { cluster, clusterId, nodes } = inputs;
  const live = liveClusters.get(clusterId);
  const access = { operation, ssh: (live?.view ?? cluster).ssh };
  const controlPlanes = new ControlPlanes(
    access,
    cluster.name,
    live?.declared ?? nodes.filter(({ isControlPlane }) => isControlPlane),
  );
  return { api: new Api(controlPlanes), settings: inputs, podSubnet: cluster.podSubnet, declared: nodes, leaving };
}

/** Nodes are deleted after this resource's update, and call back to have their routes removed. */
function followRemovals(inputs: Inputs, leaving: Machine[] = []): void {
  liveNetworks.set(inputs.clusterId, (operation) => syncBridge(networkOf(operation, inputs, leaving)));
}

async function apply(operation: Operation, news: Inputs, served: Member[], leaving: Machine[]): Promise<Progress> {
  followRemovals(news, leaving);
  const network = networkOf(operation, news, leaving);
  const down = await syncBridge(network);
  for (const { name } of down)
    await operation.warn(`${name} is down or has no pod range yet, so its network waits for the next \`pulumi up\`.`);
  const fresh = news.nodes.filter(
    (node) => !served.some(({ uid }) => uid === node.uid) && !down.some((other) => isSameMachine(node, other)),
  );
  if (fresh.length > 0)
    await awaitNetwork(
      network.api,
      fresh.map(({ identity }) => identity.nodeName),
      news.cluster.hasKubeProxy,
    );
  return down.length > 0 ? { pending: down.map(({ name }) => `${name} missed changes to its network`) } : {};
}

export const cniConfig: Definition<Inputs, object> = {
  observedKeys: [],
  timeouts: ({ cluster }) => cluster.timeouts,

  check(raw, olds) {
    const { name, settings } = clusterOf(raw);
    const podSubnet = [(valueAt(settings.networking, ["podSubnet"]) as string[] | undefined) ?? UNKNOWN].flat()[0]!;
    const nodes = machinesOf(raw.nodes, olds?.nodes);
    if (!isUnknown(podSubnet) && nodes.length > nodeCapacity(podSubnet)) {
      throw new InvalidInput([
        `CniConfig "${raw.name}": networking.podSubnet ${podSubnet} has a /24 for ${nodeCapacity(podSubnet)} nodes, and there are ${nodes.length}. Use a wider one, or fewer nodes.`,
      ]);
    }
    return {
      ...cniSettings(raw.name, argumentsOf(raw, "cluster", "clusterId", "nodes")),
      clusterId: raw.clusterId as string,
      cluster: {
        ...clusterAccess(name, settings),
        podSubnet,
        hasKubeProxy: settings.kubeProxy !== false,
      },
      nodes,
    };
  },

  plan: (changed, news, olds) =>
    [
      ...rosterPlan(olds.nodes, news.nodes, "routes to"),
      touches(changed, "mode") && "switch the routes on every node; traffic between nodes pauses until all have",
      touches(changed, "mode", "mtu") && "pods that are running keep their MTU until they are recreated",
      touches(changed, "masquerade") && "update the firewall rules on every node",
    ].filter((line) => line !== false),

  diff({ state, news, changed }) {
    followRemovals(news, listOrNone(state.nodes));
    return { replaces: touched(changed, "clusterId") };
  },

  async create({ operation, recordAs }, news) {
    const id = randomUUID();
    recordAs(id, {});
    return { id, observed: await apply(operation, news, [], []) };
  },

  async update(operation, { state, news, changed }) {
    const isStateOnly = changed.every((path) =>
      touches([path], "secretPaths", "cluster.name", "cluster.ssh", "cluster.timeouts"),
    );
    if (isStateOnly && !hasUnfinishedWork(state)) return {};
    return apply(operation, news, state.incomplete ? [] : state.nodes, state.nodes);
  },

  async read(operation, _id, state) {
    const { steps, absent } = await bridgeSteps(networkOf(operation, state));
    const found = await onEach(steps, async ({ remote, step }) =>
      (await step.observe()).map((difference) => `${remote.label}: ${difference}`),
    );
    const unseen = (state.pending ?? []).filter((line) =>
      absent.some(({ machine }) => line.startsWith(`${machine.name} `)),
    );
    return { drift: [...found.flat(), ...unseen] };
  },

  async delete(operation, _id, state) {
    // Under a new name, the same network is still declared.
    if (!liveNetworks.has(state.clusterId)) await removeBridgeNetwork(networkOf(operation, state));
  },
};
