// One node's share of the bridge network. The script runs at each change and each boot, and only ever
// replaces and removes what differs, so traffic that is flowing never notices it.
import { networkAddress } from "../../config/addresses";
import { CNI_CONFIG_DIR, CONFIG_DIR } from "../../config/paths";
import { BRIDGE_LINK, bridgeConflist, VXLAN_LINK, vxlanMac } from "../../config/render/bridge";
import { bootScriptUnit } from "../../config/render/units";
import type { CniSettings } from "../../config/settings";
import { hasFile, writeFile } from "../../ssh/files";
import type { Remote } from "../../ssh/remote";
import { lines, PREAMBLE, type Script, sh } from "../../ssh/script";
import { enable, isRunning, managed, removeUnit, systemctl, unitPath } from "../managed";
import type { Step } from "../step";

export const CONFLIST_NAME = "10-pulumi-kubeadm.conflist";
const CONFLIST = `${CNI_CONFIG_DIR}/${CONFLIST_NAME}`;
const UNIT = "pulumi-kubeadm-network";
const SCRIPT = `${CONFIG_DIR}/network.sh`;
const CHAIN = "PULUMI-KUBEADM";
/** Marks our routes. No routing daemon uses this number. */
const PROTOCOL = 107;

export interface Peer {
  nodeIp: string;
  podCidr: string;
}

export interface BridgePlan extends Pick<CniSettings, "mode" | "masquerade"> {
  mtu: number;
  podSubnet: string;
  own: Peer;
  peers: Peer[];
}

const ourRoutes = sh`ip -4 route show proto ${PROTOCOL} | cut -d ' ' -f 1`;
const deleteLink = (link: string): Script => sh`[ ! -e /sys/class/net/${link} ] || ip link del ${link}`;
const batch = (program: string, commands: string[]): Script | false =>
  commands.length > 0 && sh`printf %s ${commands.map((line) => `${line}\n`).join("")} | ${program} -batch -`;

/** Runs `remove` on each $entry that `list` prints and `wanted` lacks. */
const prune = (list: Script, wanted: string[], remove: Script): Script =>
  sh`for entry in $(${list} | grep -vxF ${wanted.join("\n")}); do ${remove}; done`;

function vxlan({ own, peers, mtu }: BridgePlan): Script {
  const gateway = ({ podCidr }: Peer): string => networkAddress(podCidr);
  const macs = peers.map(({ nodeIp }) => vxlanMac(nodeIp));
  const dev = `dev ${VXLAN_LINK}`;
  return lines([
    sh`[ -e /sys/class/net/${VXLAN_LINK} ] || ip link add ${VXLAN_LINK} address ${vxlanMac(own.nodeIp)} type vxlan id 1 local ${own.nodeIp} dstport 8472 nolearning`,
    sh`ip link set ${VXLAN_LINK} mtu ${mtu} up; ip addr replace ${gateway(own)}/32 dev ${VXLAN_LINK}`,
    batch(
      "bridge",
      peers.map(({ nodeIp }) => `fdb replace ${vxlanMac(nodeIp)} ${dev} dst ${nodeIp}`),
    ),
    batch(
      "ip",
      peers.map((peer) => `neigh replace ${gateway(peer)} lladdr ${vxlanMac(peer.nodeIp)} ${dev} nud permanent`),
    ),
    batch(
      "ip",
      peers.map((peer) => `route replace ${peer.podCidr} via ${gateway(peer)} ${dev} onlink proto ${PROTOCOL}`),
    ),
    prune(sh`bridge fdb show dev ${VXLAN_LINK} | cut -d ' ' -f 1`, macs, sh`bridge fdb del "$entry" dev ${VXLAN_LINK}`),
    prune(
      sh`ip -4 neigh show dev ${VXLAN_LINK} nud permanent | cut -d ' ' -f 1`,
      peers.map(gateway),
      sh`ip neigh del "$entry" dev ${VXLAN_LINK}`,
    ),
  ]);
}

const direct = ({ peers }: BridgePlan): Script =>
  lines([
    batch(
      "ip",
      peers.map(({ podCidr, nodeIp }) => `route replace ${podCidr} via ${nodeIp} proto ${PROTOCOL}`),
    ),
    deleteLink(VXLAN_LINK),
  ]);

const JUMPS = [
  ["nat", "POSTROUTING"],
  ["filter", "FORWARD"],
] as const;
const hasJump = ([table, from]: (typeof JUMPS)[number]): Script =>
  sh`iptables -w -t ${table} -C ${from} -j ${CHAIN} 2>/dev/null`;

/** The filter rules let pods through on a host whose policy is to drop, as Docker's is. */
function rules({ podSubnet, masquerade }: BridgePlan): Script {
  const text = [
    ...[
      "*nat",
      `:${CHAIN} - [0:0]`,
      ...(masquerade ? [`-A ${CHAIN} -s ${podSubnet} ! -d ${podSubnet} -j MASQUERADE --random-fully`] : []),
      "COMMIT",
    ],
    ...[
      "*filter",
      `:${CHAIN} - [0:0]`,
      `-A ${CHAIN} -s ${podSubnet} -j ACCEPT`,
      `-A ${CHAIN} -d ${podSubnet} -j ACCEPT`,
      "COMMIT",
    ],
  ];
  return lines([
    sh`printf '%s\n' ${text.join("\n")} | iptables-restore -w --noflush`,
    ...JUMPS.map((jump) => sh`${hasJump(jump)} || iptables -w -t ${jump[0]} -A ${jump[1]} -j ${CHAIN}`),
  ]);
}

/** A Node that registered again has a new range, and links with addresses from the old one cannot serve it. */
const dropLinksOfOtherRange = ({ own }: BridgePlan): Script =>
  sh`for link in ${BRIDGE_LINK} ${VXLAN_LINK}; do
  [ "$(ip -o -4 addr show dev $link 2>/dev/null)" = "$(ip -o -4 addr show dev $link to ${own.podCidr} 2>/dev/null)" ] || ip link del $link
done`;

export function configureBridge(remote: Remote, plan: BridgePlan): Step {
  const cidrs = plan.peers.map(({ podCidr }) => podCidr).sort();
  const script = lines([
    PREAMBLE,
    dropLinksOfOtherRange(plan),
    plan.mode === "vxlan" ? vxlan(plan) : direct(plan),
    prune(ourRoutes, cidrs, sh`ip route del "$entry" proto ${PROTOCOL}`),
    rules(plan),
  ]);
  const conflist = { path: CONFLIST, content: bridgeConflist(plan.own.podCidr, plan.mtu) };
  return managed(remote, {
    name: "set up the pod network",
    files: [
      { path: SCRIPT, content: `${script.text}\n` },
      {
        path: unitPath(UNIT),
        content: bootScriptUnit("Routes between Kubernetes pods", SCRIPT, "pulumi-kubeadm-host.service"),
      },
    ],
    checks: {
      [`${CONFLIST} is missing or differs`]: hasFile(conflist),
      [`${UNIT}.service is off`]: isRunning(UNIT),
      "routes to other nodes' pods differ": sh`[ "$(${ourRoutes} | sort)" = ${cidrs.join("\n")} ]`,
      "the pod network's firewall rules are missing": sh`${hasJump(JUMPS[0])} && ${hasJump(JUMPS[1])}`,
    },
    // The file makes the node Ready, so it comes after the routes.
    activate: lines([
      enable(UNIT),
      systemctl("restart", UNIT),
      sh`${hasFile(conflist)} || { ${writeFile(conflist)}; }`,
    ]),
  });
}

export const removeBridge = lines([
  sh`rm -f ${CONFLIST} ${SCRIPT}`,
  removeUnit(UNIT),
  sh`ip -4 route flush proto ${PROTOCOL} 2>/dev/null || true`,
  deleteLink(VXLAN_LINK),
  deleteLink(BRIDGE_LINK),
  ...JUMPS.map(
    ([table, from]) =>
      sh`{ iptables -w -t ${table} -D ${from} -j ${CHAIN}; iptables -w -t ${table} -F ${CHAIN}; iptables -w -t ${table} -X ${CHAIN}; } 2>/dev/null || true`,
  ),
]);
