// Shell that carries pod traffic between nodes. It only ever replaces and removes what differs, so traffic that is
// flowing never notices it.
import { VXLAN_LINK, vxlanMac } from "../../config/render/bridge";
import { contains, type Family, familyOf, networkAddress, ofFamily, prefixLength } from "../../config/values/addresses";
import { unique } from "../../config/values/objects";
import { lines, type Script, sh } from "../../scripts/script";

const CHAIN = "PULUMI-KUBEADM";
/** Marks our routes. No routing daemon uses this number. */
const PROTOCOL = 107;

export interface Peer {
  /** The node's addresses, with its nodeIp first. */
  addresses: string[];
  podCidrs: string[];
}

export interface Routing {
  mode: "vxlan" | "direct" | "none";
  masquerade: boolean;
  mtu: number;
  podSubnets: string[];
  own: Peer;
  peers: Peer[];
}

export const deleteLink = (link: string): Script => sh`[ ! -e /sys/class/net/${link} ] || ip link del ${link}`;
const ourRoutes = sh`{ ip -4 route show proto ${PROTOCOL}; ip -6 route show proto ${PROTOCOL} 2>/dev/null; } | cut -d ' ' -f 1`;
const batch = (program: string, commands: string[]): Script | false =>
  commands.length > 0 && sh`printf %s ${commands.map((line) => `${line}\n`).join("")} | ${program} -batch -`;

/** Runs `remove` on each $entry that `list` prints and `wanted` lacks. */
const prune = (list: Script, wanted: string[], remove: Script): Script =>
  sh`for entry in $(${list} | grep -vxF ${wanted.join("\n")}); do ${remove}; done`;

const routedRanges = ({ mode, peers }: Routing): string[] =>
  mode === "none" ? [] : peers.flatMap(({ podCidrs }) => podCidrs).sort();

/** One tunnel, between the nodes' first addresses, carries IPv4 and IPv6. A pod range's first address is its node's end. */
function vxlan({ own, peers, mtu }: Routing): Script {
  const macOf = ({ addresses }: Peer): string => vxlanMac(addresses[0]!);
  const hops = peers.flatMap((peer) => peer.podCidrs.map((range) => ({ range, gateway: networkAddress(range), peer })));
  const dev = `dev ${VXLAN_LINK}`;
  return lines([
    sh`[ -e /sys/class/net/${VXLAN_LINK} ] || ip link add ${VXLAN_LINK} address ${macOf(own)} type vxlan id 1 local ${own.addresses[0]!} dstport 8472 nolearning`,
    sh`ip link set ${VXLAN_LINK} mtu ${mtu} up`,
    batch(
      "ip",
      own.podCidrs.map(
        (range) => `addr replace ${networkAddress(range)} ${dev}${familyOf(range) === 6 ? " nodad" : ""}`,
      ),
    ),
    batch(
      "bridge",
      peers.map((peer) => `fdb replace ${macOf(peer)} ${dev} dst ${peer.addresses[0]}`),
    ),
    batch(
      "ip",
      hops.map(({ gateway, peer }) => `neigh replace ${gateway} lladdr ${macOf(peer)} ${dev} nud permanent`),
    ),
    batch(
      "ip",
      hops.map(({ range, gateway }) => `route replace ${range} via ${gateway} ${dev} onlink proto ${PROTOCOL}`),
    ),
    prune(
      sh`bridge fdb show dev ${VXLAN_LINK} | grep ' dst ' | cut -d ' ' -f 1`,
      peers.map(macOf),
      sh`bridge fdb del "$entry" dev ${VXLAN_LINK}`,
    ),
    prune(
      sh`ip neigh show dev ${VXLAN_LINK} nud permanent | cut -d ' ' -f 1`,
      hops.map(({ gateway }) => gateway),
      sh`ip neigh del "$entry" dev ${VXLAN_LINK}`,
    ),
  ]);
}

function direct({ peers }: Routing): Script | false {
  const route = ({ addresses }: Peer, range: string): string =>
    `route replace ${range} via ${ofFamily(familyOf(range), addresses)[0]} proto ${PROTOCOL}`;
  return batch(
    "ip",
    peers.flatMap((peer) => peer.podCidrs.map((range) => route(peer, range))),
  );
}

const iptables = (family: Family): string => (family === 6 ? "ip6tables" : "iptables");
const JUMPS = [
  ["nat", "POSTROUTING"],
  ["filter", "FORWARD"],
] as const;
const hasJump = (family: Family, [table, from]: (typeof JUMPS)[number]): Script =>
  sh`${iptables(family)} -w -t ${table} -C ${from} -j ${CHAIN} 2>/dev/null`;

/** The filter rules let pods through on a host whose policy is to drop, as Docker's is. */
function rules({ podSubnets, masquerade, own, peers }: Routing, family: Family): Script {
  const subnet = ofFamily(family, podSubnets)[0]!;
  const isOutside = (range: string): boolean =>
    !contains(subnet, networkAddress(range)) || prefixLength(range) < prefixLength(subnet);
  const strays = ofFamily(
    family,
    [own, ...peers].flatMap(({ podCidrs }) => podCidrs),
  ).filter(isOutside);
  const ranges = unique([subnet, ...strays.sort()]);
  const nat = [
    ...ranges.map((range) => `-d ${range} -j RETURN`),
    ...ofFamily(family, own.podCidrs).map((range) => `-s ${range} -j MASQUERADE --random-fully`),
  ];
  const filter = ranges.flatMap((range) => [`-s ${range} -j ACCEPT`, `-d ${range} -j ACCEPT`]);
  const table = (name: string, entries: string[]): string[] => [
    `*${name}`,
    `:${CHAIN} - [0:0]`,
    ...entries.map((entry) => `-A ${CHAIN} ${entry}`),
    "COMMIT",
  ];
  const text = [...table("nat", masquerade ? nat : []), ...table("filter", filter)];
  return lines([
    sh`printf '%s\n' ${text.join("\n")} | ${iptables(family)}-restore -w --noflush`,
    ...JUMPS.map(
      (jump) => sh`${hasJump(family, jump)} || ${iptables(family)} -w -t ${jump[0]} -A ${jump[1]} -j ${CHAIN}`,
    ),
  ]);
}

export const setRouting = (routing: Routing): Script =>
  lines([
    routing.mode === "direct" && direct(routing),
    routing.mode === "vxlan" ? vxlan(routing) : deleteLink(VXLAN_LINK),
    prune(ourRoutes, routedRanges(routing), sh`ip route del "$entry" proto ${PROTOCOL}`),
    ...routing.podSubnets.map((subnet) => rules(routing, familyOf(subnet))),
  ]);

const hasRoutes = (routing: Routing): Script => sh`[ "$(${ourRoutes} | sort)" = ${routedRanges(routing).join("\n")} ]`;

/** The kernel drops routes through a link that goes down or loses its address for a moment, and tells nobody. */
export function keepDirectRoutes(routing: Routing): Script | false {
  const restore = routing.mode === "direct" && direct(routing);
  return restore && sh`while sleep 2; do ${hasRoutes(routing)} || { ${restore}; } 2>/dev/null || true; done`;
}

export const routingChecks = (routing: Routing): Record<string, Script> => ({
  "routes to other nodes' pods differ": hasRoutes(routing),
  "the pod network's firewall rules are missing": sh`${routing.podSubnets.flatMap((subnet) => JUMPS.map((jump) => sh`${hasJump(familyOf(subnet), jump)} &&`))} true`,
});
