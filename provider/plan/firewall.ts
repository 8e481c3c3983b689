// The commands that let a cluster's traffic through a machine's own firewall.
import coerce from "semver/functions/coerce";
import lt from "semver/functions/lt";
import type { HostSettings } from "../config/host";
import { API_PORT, ETCD_PORTS, familyOf } from "../config/values/addresses";

export type Firewall =
  | { kind: "firewalld"; zone: string }
  | { kind: "ufw"; version: string }
  | { kind: "iptables"; hook: string }
  /** `chain` is a family, a table and a name. */
  | { kind: "nftables"; hook: string; chain: string[] };

export type Opening = { port: number; protocol: "tcp" | "udp" } | "vrrp" | { podSubnet: string };

export const VXLAN: Opening = { port: 8472, protocol: "udp" };
export const tcp = (port: number): Opening => ({ port, protocol: "tcp" });

/** From what `active_firewalls` prints. */
export const firewallsIn = (printed: string): Firewall[] =>
  printed.split("\n").flatMap((line): Firewall[] => {
    const [kind, first = "", ...chain] = line.split(" ");
    if (kind === "firewalld") return [{ kind, zone: first }];
    if (kind === "nftables") return [{ kind, hook: first, chain }];
    if (kind === "iptables") return [{ kind, hook: first }];
    return kind === "ufw" ? [{ kind, version: first }] : [];
  });

/** All that a node needs. A Host does not know the pod network, and opens the port of `bridge` and Flannel. */
export const openingsOf = ({ role, cluster }: HostSettings, kubeletPort: number): Opening[] => [
  ...(role === "controlPlane" ? [API_PORT, ...(cluster.hasExternalEtcd ? [] : Object.values(ETCD_PORTS))] : []).map(
    tcp,
  ),
  tcp(kubeletPort),
  VXLAN,
  ...(role === "controlPlane" && cluster.endpoint === "virtualIp" ? ["vrrp" as const] : []),
  ...cluster.networking.podSubnet.map((podSubnet) => ({ podSubnet })),
];

/** Each field is the words of a command. Only ufw's and firewalld's rules can be looked for and taken back. */
export interface Rule {
  add: string[];
  remove?: string[];
  /** Succeeds if the rule is there. Without it, the rule is among those that ufw lists. */
  query?: string[];
}

function firewalldRules(zone: string, opening: Opening): Rule[] {
  const [where, what] =
    opening === "vrrp"
      ? [zone, "protocol=vrrp"]
      : "port" in opening
        ? [zone, `port=${opening.port}/${opening.protocol}`]
        : ["trusted", `source=${opening.podSubnet}`];
  // Each rule goes in twice, since a reload would drop whatever others have added for the time being.
  return [[], ["--permanent"]].map((lasting) => {
    const command = (verb: string): string[] => ["firewall-cmd", ...lasting, `--zone=${where}`, `--${verb}-${what}`];
    return { add: command("add"), remove: command("remove"), query: command("query") };
  });
}

/** ufw knows VRRP from 0.36.2. Before that, its manual has other protocols go in before.rules, which it loads at its start. */
function oldUfwVrrpRules(): Rule[] {
  const [file, words] = ["/etc/ufw/before.rules", ["ufw-before-input", "-p", "112", "-j", "ACCEPT"]];
  const line = `-A ${words.join(" ")}`;
  const iptables = (verb: string): string[] => ["iptables", "-w", verb, ...words];
  return [
    {
      add: ["sed", "-i", `/^:ufw-before-input /a ${line}`, file],
      remove: ["sed", "-i", `/^${line}$/d`, file],
      query: ["grep", "-qxF", "--", line, file],
    },
    { add: iptables("-I"), remove: iptables("-D"), query: iptables("-C") },
  ];
}

function ufwRules(version: string, opening: Opening): Rule[] {
  const rule = (route: string[], ...words: string[]): Rule => ({
    add: ["ufw", ...route, "allow", ...words],
    remove: ["ufw", ...route, "delete", "allow", ...words],
  });
  if (opening === "vrrp")
    return lt(coerce(version) ?? "0.0.0", "0.36.2")
      ? oldUfwVrrpRules()
      : [rule([], "to", "0.0.0.0/0", "proto", "vrrp")];
  if ("port" in opening) return [rule([], `${opening.port}/${opening.protocol}`)];
  const { podSubnet } = opening;
  return [rule([], "from", podSubnet), rule(["route"], "from", podSubnet), rule(["route"], "to", podSubnet)];
}

function iptablesRules(opening: Opening): Rule[] {
  const rule = (tool: string, ...words: string[]): Rule => ({ add: [tool, "-I", ...words, "-j", "ACCEPT"] });
  if (opening === "vrrp") return [rule("iptables", "INPUT", "-p", "112")];
  if ("port" in opening) return [rule("iptables", "INPUT", "-p", opening.protocol, "--dport", String(opening.port))];
  const tool = familyOf(opening.podSubnet) === 6 ? "ip6tables" : "iptables";
  return ["-s", "-d"].map((side) => rule(tool, "FORWARD", side, opening.podSubnet));
}

function nftablesRules(hook: string, chain: string[], opening: Opening): Rule[] {
  const rule = (...words: string[]): Rule => ({ add: ["nft", "insert", "rule", ...chain, ...words, "accept"] });
  if (opening === "vrrp") return hook === "input" ? [rule("meta", "l4proto", "112")] : [];
  if ("port" in opening) return hook === "input" ? [rule(opening.protocol, "dport", String(opening.port))] : [];
  const family = familyOf(opening.podSubnet) === 6 ? "ip6" : "ip";
  return (hook === "input" ? ["saddr"] : ["saddr", "daddr"]).map((side) => rule(family, side, opening.podSubnet));
}

export const rulesFor = (firewall: Firewall, openings: Opening[]): Rule[] =>
  openings.flatMap((opening) => {
    if (firewall.kind === "firewalld") return firewalldRules(firewall.zone, opening);
    if (firewall.kind === "nftables") return nftablesRules(firewall.hook, firewall.chain, opening);
    return firewall.kind === "ufw"
      ? ufwRules(firewall.version, opening)
      : iptablesRules(opening).filter(({ add }) => add.includes(firewall.hook));
  });

/** A rule's words as one would type them. None of them holds a quote. */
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
