// Keeps the firewalls of nodes with `firewall: "open"` open to the cluster's other nodes, and to nobody else.
import { isIP } from "node:net";
import type { Api } from "../clients/kubernetes";
import { isSameMachine, type Machine, nodeIps } from "../config/machine";
import { CONTROL_PLANE_LABEL } from "../config/settings";
import { unique } from "../config/values/objects";
import { letNodesIn } from "../os/firewall";
import { carriersOf, nodeOpenings, type NodePorts, type Source, type Traffic } from "../plan/firewall";
import { internalIps } from "../plan/objects";
import { type Access, type NodeHost, remoteOf } from "../runtime/access";
import { onEach, oneAtATime } from "../runtime/concurrency";
import { converge, type Step } from "../runtime/step";
import { sh } from "../scripts/script";

/** A node of the program. `ports` is set only with `firewall: "open"`. */
export interface FirewallNode extends Machine {
  isControlPlane: boolean;
  isPaused?: boolean;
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
      down.push(machine.name);
      return [];
    }
    const own = ownSources(machine).map(({ address }) => address);
    const openings = nodeOpenings(
      machine.ports!,
      carriers,
      sources.filter(({ address }) => !own.includes(address)),
    );
    return [{ ...host, step: letNodesIn(host, machine.ports!, openings, knowsAll && !machine.isPaused) }];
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

/** Opens `machines` to each other, as their Hosts ask. It takes no rule out. */
export async function letEachOtherIn(
  access: Access,
  clusterName: string,
  machines: Machine[],
  carriers?: Traffic[],
): Promise<void> {
  const hosts = access.task.run.declared.hostsOf(clusterName);
  const nodes = machines.flatMap((machine) => {
    const host = hosts.get(machine.name);
    return host ? { ...machine, isControlPlane: host.role === "controlPlane", ports: host.ports } : [];
  });
  await sync(access, nodes, { carriers });
}

/** What a join needs. A control plane that is leaving may be the only member, and has no Host to say how it is to be opened. */
export async function admitNode({ controlPlanes }: Api, joiner: Machine): Promise<void> {
  const { access, clusterName, machines } = controlPlanes;
  const hosts = access.task.run.declared.hostsOf(clusterName);
  const own = hosts.get(joiner.name);
  const isControlPlane = own?.role === "controlPlane";
  const members = machines
    .filter((machine) => !isSameMachine(machine, joiner))
    .map((machine) => ({
      ...machine,
      isControlPlane: true,
      ports: isControlPlane ? (hosts.get(machine.name) ?? own).ports : undefined,
    }));
  await sync(access, [{ ...joiner, isControlPlane, ports: own?.ports }, ...members], {});
}

export interface Firewalls {
  nodes: FirewallNode[];
  /** The pod network's. */
  plugin?: string;
}

/** A Node that the program does not list needs the others too, be it one that is leaving or one that joined by hand. */
async function completeList(api: Api, { plugin }: Firewalls, leaving: Machine[]): Promise<Wanted> {
  const ofNodes = (await api.nodes()).flatMap((node) =>
    internalIps(node).map((address) => ({
      address,
      isControlPlane: CONTROL_PLANE_LABEL in (node.metadata.labels ?? {}),
    })),
  );
  // An etcd member may outlast its Node.
  const ofLeaving = nodeIps(leaving).map((address) => ({ address, isControlPlane: true }));
  return { carriers: carriersOf(plugin), others: [...ofNodes.filter(({ address }) => isIP(address)), ...ofLeaving] };
}

/** Leaves just the rules that the nodes need. `leaving` are control planes that have yet to be removed. Returns what is left to do. */
export async function narrowFirewalls(api: Api, firewalls: Firewalls, leaving: Machine[] = []): Promise<string[]> {
  const down = await sync(api.controlPlanes.access, firewalls.nodes, await completeList(api, firewalls, leaving));
  return down.map((name) => `${name} missed changes to its firewall`);
}

export async function firewallDrift(api: Api, firewalls: Firewalls): Promise<string[]> {
  const { hosts } = await survey(api.controlPlanes.access, firewalls.nodes, await completeList(api, firewalls, []));
  const found = await onEach(hosts, async ({ remote, step }) =>
    (await step.observe()).map((difference) => `${remote.label}: ${difference}`),
  );
  return found.flat();
}
