// The bridge network of a whole cluster. Routes follow the live Nodes, so one that is leaving stays reachable
// until it has been drained.
import { nodeCapacity } from "../../config/addresses";
import { milliseconds } from "../../config/duration";
import { distinctMachines, type Machine } from "../../config/machine";
import { CNI_CONFIG_DIR, CNI_PLUGIN_DIR } from "../../config/paths";
import { VXLAN_OVERHEAD } from "../../config/render/bridge";
import type { CniSettings } from "../../config/settings";
import { causeOf, HostError, RERUN, UnreachableError } from "../../errors";
import { internalIp, isNodeOf, type KubeNode } from "../../plan/objects";
import { gather, nonEmptyLines } from "../../ssh/files";
import type { Remote } from "../../ssh/remote";
import { sh } from "../../ssh/script";
import { outlast } from "../../waiting";
import { remoteOf } from "../access";
import type { Api } from "../cluster/api";
import { CNI_PLUGINS } from "../host/software";
import { checkIsDown } from "../node/liveness";
import { RECORD_FILE } from "../record";
import { begin, converge, onEach, type Step } from "../step";
import { configureBridge, CONFLIST_NAME, type Peer, removeBridge } from "./bridge-script";

export interface Network {
  api: Api;
  settings: CniSettings;
  podSubnet: string;
  declared: Machine[];
  /** No longer declared, and perhaps not yet removed. They are served if they answer. */
  leaving: Machine[];
}

interface Site {
  machine: Machine;
  remote: Remote;
  linkMtu: number;
}

export interface Absence {
  machine: Machine;
  failure: HostError;
}

async function inspectSite(
  { settings }: Network,
  remote: Remote,
  machine: Machine,
  peers: Peer[],
): Promise<Site | undefined> {
  const { nodeIp, token } = machine.identity;
  const seen = await gather(remote, {
    record: sh`grep -F ${token} ${RECORD_FILE}`,
    mtu: sh`cat "/sys/class/net/$(ip -o -4 addr show to ${nodeIp} | awk '{ print $2; exit }')/mtu"`,
    configs: sh`ls ${CNI_CONFIG_DIR} | grep -E '\.(conf|conflist|json)$'`,
    missing: sh`for name in ${CNI_PLUGINS}; do [ -x ${CNI_PLUGIN_DIR}/"$name" ] || echo "$name"; done`,
    distant: sh`for ip in ${settings.mode === "direct" ? peers.map((peer) => peer.nodeIp) : []}; do ! ip route get "$ip" | grep -q ' via ' || echo "$ip"; done`,
  });
  if (!seen.record) return undefined;
  const problem = "cannot set up the pod network";
  const [rival, missing, distant] = [
    nonEmptyLines(seen.configs).find((name) => name < CONFLIST_NAME),
    nonEmptyLines(seen.missing),
    nonEmptyLines(seen.distant),
  ];
  if (rival)
    throw remote.error(
      problem,
      `containerd would use ${CNI_CONFIG_DIR}/${rival} instead`,
      `Remove that network, or this CniConfig, ${RERUN}`,
    );
  if (missing.length > 0)
    throw remote.error(
      problem,
      `${CNI_PLUGIN_DIR} lacks ${missing.join(", ")}`,
      `Install the CNI plugins there, ${RERUN}`,
    );
  if (distant.length > 0)
    throw remote.error(problem, `${distant.join(", ")} is beyond a router`, 'Use mode "vxlan", which crosses routers.');
  return { machine, remote, linkMtu: Number(seen.mtu) };
}

/**
 * The controller manager hands a new Node its range a moment after it registers. In a full subnet, a replacement
 * gets one only once the node that it replaces has gone.
 */
async function nodesWithRanges({ api, podSubnet, declared }: Network): Promise<KubeNode[]> {
  let nodes: KubeNode[] = [];
  const isDeclared = ({ metadata }: KubeNode): boolean =>
    declared.some(({ identity }) => identity.nodeName === metadata.name);
  const limitMs = Math.min(60_000, milliseconds(api.controlPlanes.access.operation.timeouts.retry));
  const lacking = await outlast(limitMs, async () => {
    nodes = await api.nodes();
    const served = nodes.filter(({ spec }) => spec.podCIDR);
    const awaitsLeaver = served.length >= nodeCapacity(podSubnet) && !served.every(isDeclared);
    return awaitsLeaver ? undefined : nodes.find((node) => isDeclared(node) && !node.spec.podCIDR)?.metadata.name;
  });
  if (!lacking) return nodes.filter(({ spec }) => spec.podCIDR);
  throw new HostError(api.controlPlanes.label, {
    problem: `the Node ${lacking} has been given no range for its pods`,
    next: `Each node takes a /24 of ${podSubnet}. Check that one is free and that kube-controller-manager runs, ${RERUN}`,
  });
}

/** The step of each machine that answers, and why the other declared ones do not. */
export async function bridgeSteps(network: Network): Promise<{ steps: (Site & { step: Step })[]; absent: Absence[] }> {
  const { api, settings, podSubnet, declared, leaving } = network;
  const nodes = await nodesWithRanges(network);
  const peers = nodes.flatMap((node) =>
    internalIp(node) ? [{ nodeIp: internalIp(node)!, podCidr: node.spec.podCIDR! }] : [],
  );
  const nodeOf = ({ identity }: Machine): KubeNode | undefined =>
    nodes.find((node) => node.metadata.name === identity.nodeName && isNodeOf(node, identity));
  const absent: Absence[] = [];
  const found = await onEach(distinctMachines([...declared, ...leaving]).filter(nodeOf), async (machine) => {
    const remote = remoteOf(api.controlPlanes.access, machine);
    const failure = await remote.probe();
    if (failure && declared.includes(machine)) absent.push({ machine, failure });
    return failure ? undefined : inspectSite(network, remote, machine, peers);
  });
  const sites = found.filter((site) => site !== undefined);
  const narrowest = sites.reduce((a, b) => (b.linkMtu < a.linkMtu ? b : a), sites[0]!);
  const largest = (narrowest?.linkMtu ?? Infinity) - (settings.mode === "vxlan" ? VXLAN_OVERHEAD : 0);
  const mtu = settings.mtu ?? largest;
  if (mtu > largest)
    throw narrowest.remote.error(
      `cannot carry an mtu of ${mtu}`,
      `its link's is ${narrowest.linkMtu}`,
      `Set mtu to ${largest} or less, or leave it out.`,
    );
  const steps = sites.map((site) => {
    const { machine, remote } = site;
    const own = { nodeIp: machine.identity.nodeIp, podCidr: nodeOf(machine)!.spec.podCIDR! };
    return {
      ...site,
      step: configureBridge(remote, {
        ...settings,
        mtu,
        podSubnet,
        own,
        peers: peers.filter(({ podCidr }) => podCidr !== own.podCidr),
      }),
    };
  });
  return { steps, absent };
}

/** Returns the declared machines that missed it, being down or without a range. */
export async function syncBridge(network: Network): Promise<Machine[]> {
  const { steps, absent } = await bridgeSteps(network);
  await onEach(steps, ({ remote, step }) => remote.exclusively(() => converge(remote, [step])));
  await onEach(absent, ({ machine, failure }) => checkIsDown(network.api, machine, failure));
  return network.declared.filter((machine) => !steps.some((served) => served.machine === machine));
}

export async function removeBridgeNetwork({ api, declared }: Network): Promise<void> {
  await onEach(declared, async (machine) => {
    const remote = remoteOf(api.controlPlanes.access, machine);
    const failure = await remote.probe();
    if (failure instanceof UnreachableError)
      return remote.operation.warn(`${remote.label} keeps the pod network's files: ${causeOf(failure)}.`);
    if (failure) throw failure;
    await begin(remote, "remove the pod network");
    await remote.exclusively(() =>
      remote.run(
        "remove the pod network",
        sh`grep -qsF ${machine.identity.token} ${RECORD_FILE} || exit 0; ${removeBridge}`,
      ),
    );
  });
}
