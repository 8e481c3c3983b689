// Works out what a `bridge` or `custom` network needs on each node. Routes follow the live Nodes, so one that is
// leaving stays reachable until it has been drained.
import { posix } from "node:path";
import type { Api } from "../../clients/kubernetes";
import { watching } from "../../clients/watch";
import { programsIn } from "../../config/cni-file";
import type { PerNodeSettings } from "../../config/cni-settings";
import { distinctMachines, type Machine } from "../../config/machine";
import { bridgeConflist, CONFLIST_NAME, VXLAN_OVERHEAD } from "../../config/render/bridge";
import { familyOf, ofFamily, prefixLength } from "../../config/values/addresses";
import { milliseconds } from "../../config/values/duration";
import { HostError, RERUN } from "../../errors";
import { cniFoldersOn, CONFIG_FILE } from "../../os/containerd";
import { CNI_PLUGINS, installCniBinary } from "../../os/software";
import { internalIps, isNodeOf, type KubeNode } from "../../plan/objects";
import { belongsTo, isInOtherCluster, type MachineState } from "../../plan/ownership";
import { followsPeers, type Peer, peerRows } from "../../plan/peers";
import { remoteOf } from "../../runtime/access";
import { onEach, together } from "../../runtime/concurrency";
import { claimantOf, readMachine } from "../../runtime/machine-record";
import { gather, look, nonEmptyLines, readIfExists } from "../../runtime/reads";
import type { Remote } from "../../runtime/remote";
import { type Step } from "../../runtime/step";
import { readUntil } from "../../runtime/waiting";
import { type Script, sh } from "../../scripts/script";
import { CNI_CONFIG_DIR, CNI_PLUGIN_DIR, OUR_CNI_FILES } from "../../stored/paths";
import { linkMtusIn, peersText } from "../../stored/peers";
import { configureRoutes, placeCniFile, type Routing } from "./node-script";
import { publishedPeers } from "./peer-list";

export interface NetworkMember extends Machine {
  isPaused: boolean;
  /** Its CNI file, in a `custom` network. Empty until it has its ranges. */
  config?: string;
}

export interface Network {
  api: Api;
  clusterId: string;
  settings: PerNodeSettings;
  podSubnets: string[];
  hasKubeProxy: boolean;
  declared: NetworkMember[];
  /** Called once, before the first node that has no network gets one. */
  beforeFirstPods?: () => Promise<void>;
  /** Nodes that have left the program, and may not be removed yet. They are still configured if they answer. */
  leaving: NetworkMember[];
}

interface NetworkHost {
  machine: NetworkMember;
  remote: Remote;
  linkMtu: number;
  /** It has no CNI file of ours yet. */
  isNew: boolean;
}

interface Absence {
  machine: Machine;
  failure: HostError;
}

const modeOf = (settings: PerNodeSettings): Routing["mode"] =>
  settings.plugin === "bridge" ? settings.mode : settings.routes ? "direct" : "none";
const fileNameOf = (settings: PerNodeSettings): string =>
  settings.plugin === "custom" ? settings.fileName : CONFLIST_NAME;

export const isOurs = (state: MachineState, machine: Machine, clusterId: string): boolean =>
  belongsTo(state.record, claimantOf(machine)) && !isInOtherCluster(state, clusterId);

async function inspectNetworkHost(
  { settings, clusterId }: Network,
  remote: Remote,
  machine: NetworkMember,
  peers: Peer[],
): Promise<NetworkHost | undefined> {
  const { nodeIp } = machine.identity;
  const programs =
    settings.plugin === "bridge"
      ? CNI_PLUGINS
      : programsIn(machine.config!).filter((name) => !(name in settings.binaries));
  const hops = modeOf(settings) === "direct" ? peers.flatMap(({ addresses }) => addresses) : [];
  const lacking = (dirs: string[]): Script =>
    sh`for name in ${programs}; do ${dirs.map((dir) => sh`[ -x ${dir}/"$name" ] ||`)} echo "$name"; done`;
  const looking = gather(remote, {
    mtu: sh`ip -o addr show to ${nodeIp} | { read -r _ link _; read -r mtu <"/sys/class/net/$link/mtu"; echo "$mtu"; }`,
    configs: sh`cd ${CNI_CONFIG_DIR}; printf '%s\n' *`,
    missing: lacking([CNI_PLUGIN_DIR]),
    distant: sh`printf %s ${hops.map((ip) => `route get ${ip}\n`).join("")} | ip -force -batch - | awk '/ via / { print $1 }'`,
  });
  const [seen, state, ourFiles = "", containerd = ""] = await Promise.all([
    looking,
    readMachine(remote),
    readIfExists(remote, OUR_CNI_FILES),
    readIfExists(remote, CONFIG_FILE),
  ]);
  if (state.membership === "incomplete" || !isOurs(state, machine, clusterId)) return undefined;
  const refuse = (because: string, next: string): HostError =>
    remote.error("cannot set up the pod network", because, next);
  const competingConfig = nonEmptyLines(seen.configs).find(
    (name) =>
      /\.(conf|conflist|json)$/.test(name) && !nonEmptyLines(ourFiles).includes(name) && name < fileNameOf(settings),
  );
  const distant = nonEmptyLines(seen.distant).join(", ");
  const folders = cniFoldersOn(remote, containerd);
  if (folders.config && posix.join(folders.config, ".") !== CNI_CONFIG_DIR)
    throw refuse(
      `containerd reads CNI files from ${folders.config}`,
      `Set its conf_dir to ${CNI_CONFIG_DIR}, as with containerdConfig, ${RERUN}`,
    );
  const pluginDirs = folders.plugins.length > 0 ? folders.plugins : [CNI_PLUGIN_DIR];
  const missing = nonEmptyLines(
    pluginDirs.join() === CNI_PLUGIN_DIR ? seen.missing : await look(remote, lacking(pluginDirs)),
  ).join(", ");
  if (competingConfig)
    throw refuse(
      `containerd would use ${CNI_CONFIG_DIR}/${competingConfig} instead`,
      `Remove that network, or this CniConfig, ${RERUN}`,
    );
  if (missing) throw refuse(`${pluginDirs.join(" or ")} lacks ${missing}`, `Install those CNI plugins there, ${RERUN}`);
  if (distant)
    throw refuse(`${distant} is beyond a router`, 'Use plugin "bridge" with mode "vxlan", which crosses routers.');
  return { machine, remote, linkMtu: Number(seen.mtu), isNew: !ourFiles };
}

/**
 * The controller manager hands a new Node its range a moment after it registers. In a full subnet, a replacement
 * gets one only once the node that it replaces has gone.
 */
async function nodesWithRanges({ api, podSubnets, declared }: Network): Promise<KubeNode[]> {
  const names = new Set(declared.map(({ identity }) => identity.nodeName));
  const isDeclared = ({ metadata }: KubeNode): boolean => names.has(metadata.name);
  const limitMs = Math.min(60_000 * api.task.slowness, milliseconds(api.task.timeouts.retry));
  const awaitedName = (nodes: KubeNode[]): string | undefined => {
    const served = nodes.filter(({ spec }) => spec.podCIDR);
    const isFull = (served[0]?.spec.podCIDRs ?? []).some((range) =>
      ofFamily(familyOf(range), podSubnets).some(
        (subnet) => served.length >= 2 ** (prefixLength(range) - prefixLength(subnet)),
      ),
    );
    const awaitsLeaver = isFull && !served.every(isDeclared);
    return awaitsLeaver ? undefined : nodes.find((node) => isDeclared(node) && !node.spec.podCIDR)?.metadata.name;
  };
  const nodes = await watching(api, [["/api/v1/nodes"]], (pause) =>
    readUntil(
      api.task,
      limitMs,
      () => api.nodes(),
      (found) => !awaitedName(found),
      pause,
    ),
  );
  const lacking = awaitedName(nodes);
  if (!lacking) return nodes.filter(({ spec }) => spec.podCIDR);
  throw new HostError(api.controlPlanes.label, {
    problem: `the Node ${lacking} has been given no range for its pods`,
    next: `Each node takes a range of ${podSubnets[0]}. Check that one is free and that kube-controller-manager runs, ${RERUN}`,
  });
}

/**
 * Keyed by first pod CIDR. A replacement machine may have the same `podCidrs` as the old one, and then takes them over.
 */
function peersOf(
  { api, settings }: Network,
  nodes: KubeNode[],
  declared: Map<KubeNode | undefined, Machine>,
): Map<string, Peer> {
  const peers = new Map<string, Peer>();
  for (const node of nodes) {
    const { nodeIp, secondaryIp } = declared.get(node)?.identity ?? {};
    const addresses = nodeIp ? [nodeIp, ...(secondaryIp ? [secondaryIp] : [])] : internalIps(node);
    const { podCIDRs: podCidrs = [] } = node.spec;
    const [firstRange] = podCidrs;
    const [firstAddress, ...otherAddresses] = addresses;
    if (!firstRange || !firstAddress || (peers.has(firstRange) && !nodeIp)) continue;
    const lacking = podCidrs.map(familyOf).find((family) => ofFamily(family, addresses).length === 0);
    if (lacking && modeOf(settings) === "direct") {
      throw new HostError(api.controlPlanes.label, {
        problem: `cannot route to the pods of ${node.metadata.name}`,
        because: `it joined with no IPv${lacking} address`,
        next: 'Remove the node, give it one, and add it again. Or use plugin "bridge" with mode "vxlan".',
      });
    }
    peers.set(firstRange, { addresses: [firstAddress, ...otherAddresses], podCidrs });
  }
  return peers;
}

/** `linkMtus` are by nodeIp. The MTU is 0 if the CNI file is the user's, or if no link is known. */
function mtuOf({ api, settings }: Network, machines: Machine[], linkMtus: Map<string, number>): number {
  const links = machines.map((machine) => ({ machine, linkMtu: linkMtus.get(machine.identity.nodeIp) ?? 0 }));
  const [narrowest] = links.filter(({ linkMtu }) => linkMtu > 0).sort((a, b) => a.linkMtu - b.linkMtu);
  if (settings.plugin !== "bridge" || !narrowest) return 0;
  const overhead = settings.mode === "vxlan" ? VXLAN_OVERHEAD[familyOf(narrowest.machine.identity.nodeIp)] : 0;
  const largest = narrowest.linkMtu - overhead;
  const { mtu = largest } = settings;
  if (mtu <= largest) return mtu;
  throw remoteOf(api.controlPlanes.access, narrowest.machine).error(
    `cannot carry an mtu of ${mtu}`,
    `its link's is ${narrowest.linkMtu}`,
    `Set mtu to ${largest} or less, or leave it out.`,
  );
}

interface NetworkSteps {
  /** All that must be there before the CNI file. */
  steps: Step[];
  cniFile: Step;
}

export interface Survey {
  /** The machines that were logged in to, each with its steps. */
  hosts: (NetworkHost & NetworkSteps)[];
  /** Declared machines that did not answer. */
  absent: Absence[];
  /** The machines that were not logged in to. */
  followers: NetworkMember[];
  /** The list of peers as it should be. */
  peers: string;
  /** The cluster's list is another, and nodes follow that one. */
  isListStale: boolean;
  mtu: number;
}

/** Logs in to the machines that `needsLogin` picks. The others' link MTUs are taken from the published list. */
export async function surveyNetwork(
  network: Network,
  needsLogin: (machine: NetworkMember, node: KubeNode) => boolean = () => true,
): Promise<Survey> {
  const { api, settings, podSubnets, declared, leaving } = network;
  const [nodes, published] = await together(nodesWithRanges(network), publishedPeers(api));
  const byName = new Map(nodes.map((node) => [node.metadata.name, node]));
  const nodeOf = ({ identity }: Machine): KubeNode | undefined => {
    const node = byName.get(identity.nodeName);
    return node && isNodeOf(node, identity) ? node : undefined;
  };
  const peers = peersOf(network, nodes, new Map(declared.map((machine) => [nodeOf(machine), machine])));
  const served = distinctMachines([...declared, ...leaving]).flatMap((machine) => {
    const node = nodeOf(machine);
    const own = peers.get(node?.spec.podCIDR ?? "");
    if (!node || own?.addresses[0] !== machine.identity.nodeIp || machine.config === "") return [];
    return { machine, own, isVisited: published === undefined || needsLogin(machine, node) };
  });
  const absent: Absence[] = [];
  const found = await onEach(
    served.filter(({ isVisited }) => isVisited),
    async ({ machine, own }) => {
      const remote = remoteOf(api.controlPlanes.access, machine);
      const failure = await remote.probe();
      if (failure && declared.includes(machine) && !machine.isPaused) absent.push({ machine, failure });
      const host = failure ? undefined : await inspectNetworkHost(network, remote, machine, [...peers.values()]);
      return host && { ...host, own };
    },
  );
  const hosts = found.filter((host) => host !== undefined);
  const linkMtus = linkMtusIn(published ?? "");
  for (const { machine, linkMtu } of hosts) linkMtus.set(machine.identity.nodeIp, linkMtu);
  const mtu = mtuOf(
    network,
    served.map(({ machine }) => machine),
    linkMtus,
  );
  const rows = peerRows([...peers.values()], podSubnets, linkMtus);
  const stepsOf = ({ machine, remote, own }: NetworkHost & { own: Peer }): NetworkSteps => {
    const { nodeName } = machine.identity;
    const routing = { mode: modeOf(settings), masquerade: settings.masquerade, mtu, podSubnets, nodeName, own, rows };
    const binaries = Object.entries(settings.plugin === "custom" ? settings.binaries : {});
    return {
      steps: [
        ...binaries.map(([name, binary]) => installCniBinary(remote, name, binary)),
        configureRoutes(remote, routing),
      ],
      cniFile: placeCniFile(remote, fileNameOf(settings), machine.config ?? bridgeConflist(own.podCidrs, mtu)),
    };
  };
  return {
    hosts: hosts.filter(({ machine }) => !machine.isPaused).map((host) => ({ ...host, ...stepsOf(host) })),
    absent,
    followers: served.filter(({ isVisited }) => !isVisited).map(({ machine }) => machine),
    peers: peersText(rows),
    isListStale: published !== peersText(rows) && nodes.some(followsPeers),
    mtu,
  };
}
