// The commands that let a cluster's traffic through a machine's own firewall.
import coerce from "semver/functions/coerce";
import lt from "semver/functions/lt";
import type { HostSettings } from "../config/host";
import { apiPortOf, ETCD_PORTS, familyOf } from "../config/values/addresses";
import { isBag } from "../config/values/objects";

export type Firewall =
  | { kind: "firewalld"; zone: string }
  | { kind: "ufw"; version: string }
  | { kind: "iptables"; hook: string }
  /** `chain` is a family, a table and a name. */
  | { kind: "nftables"; hook: string; chain: string[] };

/** With `from`, it is open to that one address. */
export type Traffic = ({ port: number; protocol: "tcp" | "udp" } | { protocol: "vrrp" | "ipip" }) & { from?: string };
export type Opening = Traffic | { podSubnet: string };

export const tcp = (port: number): Traffic => ({ port, protocol: "tcp" });
export const VXLAN: Traffic = { port: 8472, protocol: "udp" };
export const CALICO_VXLAN: Traffic = { port: 4789, protocol: "udp" };
export const BGP = tcp(179);
export const IP_IN_IP: Traffic = { protocol: "ipip" };
export const VRRP: Traffic = { protocol: "vrrp" };
const ETCD = Object.values(ETCD_PORTS).map(tcp);

const PROTOCOL_NUMBERS = { vrrp: "112", ipip: "4" };

/** From what `active_firewalls` prints. */
export const firewallsIn = (printed: string): Firewall[] =>
  printed.split("\n").flatMap((line): Firewall[] => {
    const [kind, first = "", ...chain] = line.split(" ");
    if (kind === "firewalld") return [{ kind, zone: first }];
    if (kind === "nftables") return [{ kind, hook: first, chain }];
    if (kind === "iptables") return [{ kind, hook: first }];
    return kind === "ufw" ? [{ kind, version: first }] : [];
  });

/** What a Host opens, since it needs no list of nodes: the API to everyone, and the machine to its cluster's pods. */
export const hostOpenings = (host: HostSettings): Opening[] => [
  ...(host.role === "controlPlane" ? [tcp(apiPortOf(host))] : []),
  ...host.cluster.networking.podSubnet.map((podSubnet) => ({ podSubnet })),
];

/** What a node with `firewall: "open"` takes from other nodes. */
export interface NodePorts {
  kubelet: number;
  etcd: boolean;
  vrrp: boolean;
}

export function nodePortsOf({ role, cluster, openPorts }: HostSettings): NodePorts | undefined {
  const isControlPlane = role === "controlPlane";
  if (!isBag(openPorts)) return undefined;
  return {
    kubelet: openPorts.kubelet,
    etcd: isControlPlane && !cluster.hasExternalEtcd,
    vrrp: isControlPlane && cluster.endpoint === "virtualIp",
  };
}

/** What the Hosts of earlier releases have opened to every address, and noted with their other rules. */
export const formerlyOpenToAll = (kubeletPort: number): Traffic[] => [...ETCD, tcp(kubeletPort), VXLAN, VRRP];

/** An address from which another node's packets come. */
export interface Source {
  address: string;
  isControlPlane: boolean;
}

/** Calico's encapsulation can change in place, so each of its kinds is open. Most other networks have VXLAN on Linux's own port. */
export const carriersOf = (plugin: string | undefined): Traffic[] =>
  plugin === "calico" ? [BGP, CALICO_VXLAN, IP_IN_IP] : [VXLAN];

/** Every node may call a kubelet, since what its pods send to another machine has its address. */
export const nodeOpenings = (ports: NodePorts, carriers: Traffic[], sources: Source[]): Traffic[] =>
  sources.flatMap(({ address, isControlPlane }) =>
    [
      tcp(ports.kubelet),
      ...carriers,
      ...(isControlPlane && ports.etcd ? ETCD : []),
      ...(isControlPlane && ports.vrrp ? [VRRP] : []),
    ]
      .filter((traffic) => "port" in traffic || familyOf(address) === 4)
      .map((traffic) => ({ ...traffic, from: address })),
  );

/** Each field is the words of a command. Only ufw's and firewalld's rules can be looked for and taken back. */
export interface Rule {
  add: string[];
  remove?: string[];
  /** Succeeds if the rule is there. */
  query?: string[];
  /** In place of `query`, which would start a slow program for each node: a command, and the line that it prints for the rule. */
  listing?: { command: string[]; line: string };
}

function richRule(traffic: Traffic, from: string): string {
  const what =
    "port" in traffic
      ? `port port="${traffic.port}" protocol="${traffic.protocol}"`
      : `protocol value="${PROTOCOL_NUMBERS[traffic.protocol]}"`;
  return `rule family="ipv${familyOf(from)}" source address="${from}" ${what} accept`;
}

function firewalldRules(zone: string, opening: Opening): Rule[] {
  const [where, kind, value] =
    "podSubnet" in opening
      ? ["trusted", "source", opening.podSubnet]
      : opening.from
        ? [zone, "rich-rule", richRule(opening, opening.from)]
        : "port" in opening
          ? [zone, "port", `${opening.port}/${opening.protocol}`]
          : [zone, "protocol", opening.protocol === "vrrp" ? "vrrp" : PROTOCOL_NUMBERS.ipip];
  // Each rule goes in twice, since a reload would drop whatever others have added for the time being.
  return [[], ["--permanent"]].map((lasting) => {
    const command = (option: string): string[] => ["firewall-cmd", ...lasting, `--zone=${where}`, option];
    return {
      add: command(`--add-${kind}=${value}`),
      remove: command(`--remove-${kind}=${value}`),
      ...(kind === "rich-rule"
        ? { listing: { command: command("--list-rich-rules"), line: value } }
        : { query: command(`--query-${kind}=${value}`) }),
    };
  });
}

const sourceWords = ({ from }: Traffic): string[] => (from ? ["-s", from] : []);

/** ufw's manual has the protocols that it does not know go in before.rules, which it loads at its start. */
function ufwBeforeRules(traffic: Traffic, protocol: string): Rule[] {
  const file = "/etc/ufw/before.rules";
  const words = ["ufw-before-input", ...sourceWords(traffic), "-p", protocol, "-j", "ACCEPT"];
  const line = `-A ${words.join(" ")}`;
  const iptables = (verb: string): string[] => ["iptables", "-w", verb, ...words];
  return [
    {
      add: ["sed", "-i", `/^:ufw-before-input /a ${line}`, file],
      remove: ["sed", "-i", `/^${line}$/d`, file],
      listing: { command: ["cat", file], line },
    },
    { add: iptables("-I"), remove: iptables("-D"), query: iptables("-C") },
  ];
}

/** The words are those that `ufw show added` prints. ufw knows VRRP from 0.36.2. */
function ufwRules(version: string, opening: Opening): Rule[] {
  const rule = (route: string[], ...words: string[]): Rule => {
    const add = ["ufw", ...route, "allow", ...words];
    const listing = { command: ["ufw", "show", "added"], line: add.join(" ") };
    return { add, remove: ["ufw", ...route, "delete", "allow", ...words], listing };
  };
  if ("podSubnet" in opening) {
    const { podSubnet } = opening;
    return [rule([], "from", podSubnet), rule(["route"], "from", podSubnet), rule(["route"], "to", podSubnet)];
  }
  const { from, protocol } = opening;
  if ("port" in opening)
    return from
      ? [rule([], "from", from, "to", "any", "port", String(opening.port), "proto", protocol)]
      : [rule([], `${opening.port}/${protocol}`)];
  return protocol === "vrrp" && !lt(coerce(version) ?? "0.0.0", "0.36.2")
    ? [rule([], ...(from ? ["from", from] : ["to", "0.0.0.0/0"]), "proto", protocol)]
    : ufwBeforeRules(opening, PROTOCOL_NUMBERS[opening.protocol]);
}

function iptablesRules(opening: Opening): Rule[] {
  const rule = (address: string | undefined, ...words: string[]): Rule => ({
    add: [address && familyOf(address) === 6 ? "ip6tables" : "iptables", "-I", ...words, "-j", "ACCEPT"],
  });
  if ("podSubnet" in opening)
    return ["-s", "-d"].map((side) => rule(opening.podSubnet, "FORWARD", side, opening.podSubnet));
  const what =
    "port" in opening ? [opening.protocol, "--dport", String(opening.port)] : [PROTOCOL_NUMBERS[opening.protocol]];
  return [rule(opening.from, "INPUT", ...sourceWords(opening), "-p", ...what)];
}

function nftablesRules(hook: string, chain: string[], opening: Opening): Rule[] {
  const rule = (...words: string[]): Rule => ({ add: ["nft", "insert", "rule", ...chain, ...words, "accept"] });
  const match = (side: string, address: string): string[] => [familyOf(address) === 6 ? "ip6" : "ip", side, address];
  if ("podSubnet" in opening)
    return (hook === "input" ? ["saddr"] : ["saddr", "daddr"]).map((side) => rule(...match(side, opening.podSubnet)));
  const what =
    "port" in opening
      ? [opening.protocol, "dport", String(opening.port)]
      : ["meta", "l4proto", PROTOCOL_NUMBERS[opening.protocol]];
  return hook === "input" ? [rule(...(opening.from ? match("saddr", opening.from) : []), ...what)] : [];
}

export const rulesFor = (firewall: Firewall, openings: Opening[]): Rule[] =>
  openings.flatMap((opening) => {
    if (firewall.kind === "firewalld") return firewalldRules(firewall.zone, opening);
    if (firewall.kind === "nftables") return nftablesRules(firewall.hook, firewall.chain, opening);
    return firewall.kind === "ufw"
      ? ufwRules(firewall.version, opening)
      : iptablesRules(opening).filter(({ add }) => add.includes(firewall.hook));
  });

/** A rule's words as one would type them. None of them holds a single quote. */
export const commandLine = (words: string[]): string =>
  words.map((word) => (word.includes(" ") ? `'${word}'` : word)).join(" ");

/** Names a machine's firewall, with the command for `rules` on a line of its own. Empty if there are no rules. */
export function firewallAdvice(label: string, { kind }: Firewall, rules: Rule[]): string[] {
  const command = rules.map(({ add }) => `sudo ${commandLine(add)}`).join(" && ");
  const how = rules[0]?.remove
    ? 'Give the node firewall: "open", or run there'
    : "Run this there, and save it with its other rules";
  return command ? [`${label} filters with ${kind}. ${how}:\n  ${command}\n`] : [];
}
