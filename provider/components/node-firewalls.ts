// Keeps the firewalls of nodes with `firewall: "open"` open to the cluster's other nodes, and to nobody else.
import { isIP } from "node:net";
import type { Api } from "../clients/kubernetes";
import { readStateConfigMap } from "../clients/state-config-maps";
import { isSameMachine, type Machine, nodeIps } from "../config/machine";
import { CONTROL_PLANE_LABEL } from "../config/settings";
import { unique } from "../config/values/objects";
import { letNodesIn } from "../os/firewall";
import { carriersOf, nodeOpenings, type NodePorts, type Source, type Traffic } from "../plan/firewall";
import { internalIps } from "../plan/objects";
import { type Access, type NodeHost, remoteOf } from "../runtime/access";
import { onceMore, onEach, oneAtATime } from "../runtime/concurrency";
import type { DeclaredHost } from "../runtime/declarations";
import { existingPaths } from "../runtime/reads";
import { converge, onlyIf, type Step } from "../runtime/step";
import { sh } from "../scripts/script";
import { NODE_RULES_FILE } from "../stored/paths";

/** A node of the program. `ports` is set only with `firewall: "open"`. */
export interface FirewallNode extends Machine {
  isControlPlane: boolean;
  /** It gets the rules that it lacks, and loses none. */
  isPaused?: boolean;
  /** It has left the program, which therefore no longer says whether it was `"open"`. Its own rules tell. */
  isLeaving?: boolean;
  ports?: NodePorts;
}

const ownSources = ({ identity: { nodeIp, secondaryIp }, isControlPlane }: FirewallNode): Source[] =>
  [nodeIp, ...(secondaryIp ? [secondaryIp] : [])].map((address) => ({ address, isControlPlane }));

/**
 * A machine with several addresses may send from another than its nodeIp, and etcd must not lose a member over that. So each
 * control plane is asked. Undefined if one does not answer.
 */
async function routedSources(access: Access, node: FirewallNode, targets: Machine[]): Promise<Source[] | undefined> {
  const remote = remoteOf(access, node);
  if (await remote.probe()) return undefined;
  const questions = nodeIps(targets).map((ip) => `route get ${ip}\n`);
  const printed = await remote.run("read its routes", sh`printf %s ${questions.join("")} | ip -force -batch - || true`);
  return unique(printed.match(/(?<= src )\S+/g) ?? []).map((address) => ({ address, isControlPlane: true }));
}

interface Wanted {
  carriers?: Traffic[];
  /** Every other machine that still needs the nodes. Without this list, no rule is taken out. */
  others?: Source[];
}

interface Survey {
  hosts: (NodeHost & { step: Step })[];
  /** The names of those that did not answer. */
  down: string[];
}

async function survey(access: Access, nodes: FirewallNode[], { carriers = [], others }: Wanted): Promise<Survey> {
  const open = nodes.filter(({ ports }) => ports);
  if (open.length === 0) return { hosts: [], down: [] };
  const controlPlanes = nodes.filter(({ isControlPlane }) => isControlPlane);
  const routed = await onEach(controlPlanes, (node) => routedSources(access, node, open));
  const sources = [...nodes.flatMap(ownSources), ...routed.flatMap((some) => some ?? []), ...(others ?? [])];
  const knowsAll = !!others && routed.every(Boolean);
  const down: string[] = [];
  const hosts = await onEach(open, async (machine) => {
    const host = { machine, remote: remoteOf(access, machine) };
    if (await host.remote.probe()) {
      if (!machine.isLeaving) down.push(machine.name);
      return [];
    }
    const own = ownSources(machine).map(({ address }) => address);
    const openings = nodeOpenings(
      machine.ports!,
      carriers,
      sources.filter(({ address }) => !own.includes(address)),
    );
    const step = letNodesIn(host, machine.ports!, openings, knowsAll && !machine.isPaused && !machine.isLeaving);
    const wasOpened = async (): Promise<boolean> => (await existingPaths(host.remote, [NODE_RULES_FILE])).length > 0;
    return [{ ...host, step: machine.isLeaving ? onlyIf(wasOpened, step) : step }];
  });
  return { hosts: hosts.flat(), down };
}

/** Returns the names of the nodes that are down, and so keep their rules. */
async function sync(access: Access, nodes: FirewallNode[], wanted: Wanted): Promise<string[]> {
  const { hosts, down } = await survey(access, nodes, wanted);
  await onEach(hosts, ({ remote, machine, step }) =>
    oneAtATime(access.task.run, `firewall of ${machine.identity.token}`, () =>
      remote.exclusively(() => converge(remote, [step])),
    ),
  );
  return down;
}

/** A machine whose Host this run has not checked is only let in. */
function declaredNodes({ task }: Access, clusterName: string, machines: Machine[]): FirewallNode[] {
  const hosts = task.run.declared.hostsOf(clusterName);
  return machines.map((machine) => {
    const host = hosts.get(machine.name);
    return { ...machine, isControlPlane: host?.role === "controlPlane", ports: host?.ports };
  });
}

/** Those of `former` that are not among `nodes`. They run pods, and perhaps etcd, until they are removed. */
export function leavingNodes(nodes: FirewallNode[], former: (Machine & Partial<FirewallNode>)[]): FirewallNode[] {
  return former
    .filter((machine) => !nodes.some((node) => isSameMachine(node, machine)))
    .map(({ isControlPlane = false, ...machine }) => {
      const like =
        nodes.find((node) => node.ports && node.isControlPlane === isControlPlane) ?? nodes.find(({ ports }) => ports);
      return { ...machine, isControlPlane, isLeaving: true, ports: machine.ports ?? like?.ports };
    });
}

/** Opens the control planes to each other, as their Hosts ask. Only `narrowFirewalls` takes rules out. */
export async function openControlPlanes(access: Access, clusterName: string, machines: Machine[]): Promise<void> {
  await sync(
    access,
    declaredNodes(access, clusterName, machines).map((node) => ({ ...node, isControlPlane: true })),
    {},
  );
}

/** Opens the nodes to each other for the packets that carry `plugin`'s pod traffic. */
export async function openForNetwork(
  { controlPlanes }: Api,
  plugin: string,
  machines: Machine[],
  former: Machine[],
): Promise<void> {
  const nodes = declaredNodes(controlPlanes.access, controlPlanes.clusterName, machines);
  await sync(controlPlanes.access, [...nodes, ...leavingNodes(nodes, former)], { carriers: carriersOf(plugin) });
}

/** The plugin is read from the cluster, since a retained network outlasts its CniConfig. */
const recordedCarriers = async (api: Api): Promise<Traffic[]> =>
  carriersOf((await readStateConfigMap(api, "network"))?.plugin);

/** Opens all machines that have been claimed so far to each other, since one that joins may get pods at once. Joins share the work. */
export async function openForJoin(api: Api): Promise<void> {
  const { access, clusterName, machines: members } = api.controlPlanes;
  const hosts = (): DeclaredHost[] => [...access.task.run.declared.hostsOf(clusterName).values()];
  if (!hosts().some(({ ports }) => ports)) return;
  await onceMore(access.task.run, `joins of ${clusterName}`, async () => {
    const nodes = declaredNodes(
      access,
      clusterName,
      hosts().flatMap(({ machine }) => machine ?? []),
    );
    const others = leavingNodes(
      nodes,
      members.map((machine) => ({ ...machine, isControlPlane: true })),
    );
    await sync(access, [...nodes, ...others], { carriers: await recordedCarriers(api) });
  });
}

/** A Node that the program does not list needs the others too, be it one that is leaving or one that joined by hand. */
async function completeList(api: Api, leaving: Machine[]): Promise<Wanted> {
  const ofNodes = (await api.nodes()).flatMap((node) =>
    internalIps(node).map((address) => ({
      address,
      isControlPlane: CONTROL_PLANE_LABEL in (node.metadata.labels ?? {}),
    })),
  );
  // An etcd member may outlast its Node.
  const ofLeaving = nodeIps(leaving).map((address) => ({ address, isControlPlane: true }));
  return {
    carriers: await recordedCarriers(api),
    others: [...ofNodes.filter(({ address }) => isIP(address)), ...ofLeaving],
  };
}

const missedLine = (name: string): string => `${name} missed changes to its firewall`;

/** Leaves just the rules that the nodes need. `leaving` are control planes that have yet to be removed. Returns what is left to do. */
export async function narrowFirewalls(api: Api, nodes: FirewallNode[], leaving: Machine[]): Promise<string[]> {
  return (await sync(api.controlPlanes.access, nodes, await completeList(api, leaving))).map(missedLine);
}

/** A line of `pending` stays while its node is down. */
export async function firewallDrift(api: Api, nodes: FirewallNode[], pending: string[] = []): Promise<string[]> {
  const { hosts, down } = await survey(api.controlPlanes.access, nodes, await completeList(api, []));
  const found = await onEach(hosts, async ({ remote, step }) =>
    (await step.observe()).map((difference) => `${remote.label}: ${difference}`),
  );
  return [...found.flat(), ...down.map(missedLine).filter((line) => pending.includes(line))];
}
