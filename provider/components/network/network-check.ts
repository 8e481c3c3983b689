// Proves that pods reach each other across nodes. With a firewall in the way, every node is Ready all the same.
import { randomBytes } from "node:crypto";
import type { Api } from "../../clients/kubernetes";
import { type CniSettings, isPerNode } from "../../config/cni-settings";
import type { Machine } from "../../config/machine";
import { needsBird } from "../../config/render/upstream-networks";
import { familyOf } from "../../config/values/addresses";
import { unique } from "../../config/values/objects";
import { causeOf, HostError, messageOf, orIfHostError, RERUN, UnreachableError } from "../../errors";
import { firewallGaps } from "../../os/firewall";
import { BGP, CALICO_VXLAN, IP_IN_IP, type Opening, VXLAN } from "../../plan/firewall";
import { isReady, isSilent, type KubeNode } from "../../plan/objects";
import { type NodeHost, remoteOf } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { readUntil } from "../../runtime/waiting";
import { sh, stretched, using } from "../../scripts/script";
import { CHECK_PREFIX, type CheckEndpoint, closeCheckEndpoint, openCheckEndpoint } from "./check-endpoints";
import type { NetworkMember } from "./survey";

/** How long routes may take to spread: ours, and those of a network that runs as pods. */
const PATIENCE_MS = { ours: 5000, others: 60_000 };
const MOST_NAMED = 4;

type CheckedNetwork = CniSettings & { cluster: { podSubnets: string[]; hasCloudProvider: boolean } };

interface Path {
  from: CheckEndpoint;
  to: CheckEndpoint;
}

/** What must pass between the machines, in words and as a firewall's openings. */
function carrierOf(network: CheckedNetwork): [string, Opening[]] {
  if (network.plugin === "flannel" || (network.plugin === "bridge" && network.mode === "vxlan"))
    return ["UDP 8472", [VXLAN]];
  if (network.plugin === "calico" && !needsBird(network.encapsulation)) return ["UDP 4789", [CALICO_VXLAN]];
  if (network.plugin === "calico")
    return [
      `TCP 179 and ${network.encapsulation === "None" ? "packets with the pods' addresses" : "IP-in-IP"}`,
      [BGP, ...(network.encapsulation === "None" ? [] : [IP_IN_IP])],
    ];
  return [network.plugin === "manifest" ? "the network's own traffic" : "packets with the pods' addresses", []];
}

async function isBroken({ from, to }: Path): Promise<boolean> {
  const hosts = to.addresses.map((address) => (familyOf(address) === 6 ? `[${address}]` : address));
  const script = using("network-test", sh`unreached ${from.namespace} ${stretched(2)} ${hosts}`);
  return (await from.remote.run("test its pod network", script)) !== "";
}

/** Each node calls the next, so every node sends and receives through its own forwarding path, at a cost of one call. */
async function brokenPaths(api: Api, ends: CheckEndpoint[], patienceMs: number): Promise<Path[]> {
  let open = ends.length > 1 ? ends.map((from, index) => ({ from, to: ends[(index + 1) % ends.length]! })) : [];
  const tryOpen = async (): Promise<Path[]> =>
    (open = (await onEach(open, async (path) => ((await isBroken(path)) ? [path] : []))).flat());
  return readUntil(api.task, patienceMs * api.task.slowness, tryOpen, (paths) => paths.length === 0, 100);
}

async function gapsOf(network: CheckedNetwork, hosts: NodeHost[]): ReturnType<typeof firewallGaps> {
  const openings = [...carrierOf(network)[1], ...network.cluster.podSubnets.map((podSubnet) => ({ podSubnet }))];
  return (await onEach(hosts, (host) => firewallGaps(host, openings))).flat();
}

/** Throws `error`, with the commands for the first few of `machines` that have a firewall. */
export async function withFirewallAdvice(
  api: Api,
  network: CheckedNetwork,
  machines: Machine[],
  error: unknown,
): Promise<never> {
  if (!(error instanceof HostError)) throw error;
  const hosts = machines
    .slice(0, 3)
    .map((machine) => ({ machine, remote: remoteOf(api.controlPlanes.access, machine) }));
  const advice = (await gapsOf(network, hosts).catch(orIfHostError([]))).flatMap((gap) => gap.advice);
  const because = [error.explanation.because, ...advice].join("\n");
  throw advice.length > 0 ? new HostError(error.where, { ...error.explanation, because }) : error;
}

interface Breakage {
  /** One line for each path that is broken. */
  paths: string[];
  /** ufw or firewalld lacks a rule at one end of a broken path. */
  hasFirewall: boolean;
  error: HostError;
}

async function breakageOf(api: Api, network: CheckedNetwork, broken: Path[]): Promise<Breakage> {
  const paths = broken.map(({ from, to }) => `pods on ${from.remote.label} do not reach those on ${to.remote.label}`);
  const gaps = await gapsOf(network, unique(broken.flatMap(({ from, to }) => [to, from])));
  const advice = gaps.flatMap((gap) => gap.advice);
  const some = (items: string[]): string[] =>
    items.length > MOST_NAMED
      ? [...items.slice(0, MOST_NAMED), `and ${items.length - MOST_NAMED} more like it\n`]
      : items;
  const error = new HostError(api.controlPlanes.label, {
    problem: "pods cannot reach other nodes",
    because: [...some(paths.map((path) => `  - ${path}\n`)), ...some(advice)].join(""),
    next: `Let ${carrierOf(network)[0]} pass between the nodes, in each machine's firewall and in the network, ${RERUN}`,
  });
  return { paths, hasFirewall: gaps.some(({ isCertain }) => isCertain), error };
}

/** Undefined if all is well. A machine that is down is left out, and one that cannot take part gets a warning. */
export async function checkNetwork(
  api: Api,
  network: CheckedNetwork,
  machines: Machine[],
): Promise<Breakage | undefined> {
  if (machines.length < 2) return undefined;
  const name = `${CHECK_PREFIX}${randomBytes(4).toString("hex")}`;
  const all = machines.map((machine) => ({ machine, remote: remoteOf(api.controlPlanes.access, machine) }));
  const hosts = (await onEach(all, async (host) => ((await host.remote.probe()) ? [] : [host]))).flat();
  const usedPods = new Set<NodeHost>();
  const open = (host: NodeHost): Promise<CheckEndpoint[]> =>
    openCheckEndpoint(api, host, name, usedPods).then(
      (end) => [end],
      async (error: unknown) => {
        // A range may be full of pods. Any other failure of our own network would be every new pod's too.
        const isExcused = error instanceof UnreachableError || messageOf(error).includes("no IP addresses available");
        const isBlamed = network.plugin === "bridge" && !isExcused;
        if (!(error instanceof HostError) || isBlamed) throw error;
        await api.task.warn(`${host.remote.label}: its pod network was not tested: ${causeOf(error)}`);
        return [];
      },
    );
  await api.task.report("send packets between the nodes' pod ranges");
  try {
    const ends = (await onEach(hosts, open)).flat();
    if (ends.length === 1)
      await api.task.warn(`${ends[0]!.remote.label}: no other node could help to test its pod network.`);
    const broken = await brokenPaths(api, ends, usedPods.size > 0 ? PATIENCE_MS.others : PATIENCE_MS.ours);
    return broken.length > 0 ? await breakageOf(api, network, broken) : undefined;
  } finally {
    await Promise.allSettled(hosts.map((host) => closeCheckEndpoint(api, host, name, usedPods)));
  }
}

/**
 * Whether a broken path fails the run. Without a firewall to blame, it may be meant: the user's own routes may come later,
 * and a running network's policies may shut our test pods out.
 */
export function isFatal(network: CheckedNetwork, { hasFirewall }: Breakage, isNew: boolean): boolean {
  if (network.plugin === "custom") return network.routes;
  return network.plugin === "bridge" || hasFirewall || (isNew && !network.cluster.hasCloudProvider);
}

/** A node that is not Ready has its own trouble, which must not hold up the network of the others. */
export async function checkableNodes<Node extends NetworkMember>(
  api: Api,
  network: CheckedNetwork,
  nodes: Node[],
): Promise<Node[]> {
  if (nodes.length < 2) return [];
  const takesPart = (node: KubeNode): boolean => (isPerNode(network) ? !isSilent(node) : isReady(node));
  const names = new Set((await api.nodes()).filter(takesPart).map(({ metadata }) => metadata.name));
  return nodes.filter(({ identity, isPaused }) => names.has(identity.nodeName) && !isPaused);
}
