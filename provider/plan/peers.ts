// Who routes to whom in a `bridge` or `custom` network.
import { vxlanMac } from "../config/render/bridge";
import { contains, familyOf, networkAddress, ofFamily, prefixLength } from "../config/values/addresses";
import { PEERS_ANNOTATION } from "../stored/names";
import type { PeerRow } from "../stored/peers";
import type { KubeNode } from "./objects";

export interface Peer {
  /** The node's addresses, with its nodeIp first. */
  addresses: [string, ...string[]];
  podCidrs: string[];
}

/** A range as the kernel prints it. */
export const canonicalRange = (range: string): string => `${networkAddress(range)}/${prefixLength(range)}`;

/** `linkMtus` are by nodeIp. */
export function peerRows(peers: Peer[], podSubnets: string[], linkMtus: Map<string, number>): PeerRow[] {
  const isWithin = (range: string, subnet: string): boolean =>
    contains(subnet, networkAddress(range)) && prefixLength(range) >= prefixLength(subnet);
  return peers.flatMap(({ addresses, podCidrs }) =>
    podCidrs.map((range) => ({
      range: canonicalRange(range),
      nodeIp: addresses[0],
      mac: vxlanMac(addresses[0]),
      hop: ofFamily(familyOf(range), addresses)[0] ?? "-",
      linkMtu: linkMtus.get(addresses[0]) ?? 0,
      isOutside: !ofFamily(familyOf(range), podSubnets).some((subnet) => isWithin(range, subnet)),
    })),
  );
}

/** What every node should have: the network's MTU, and the hash of its list of peers. */
export interface Wanted {
  mtu: number;
  hash: string;
}

/** "behind": it will catch up by itself. "needs a login": it does not follow the list, or has another MTU. */
export function followerState({ metadata }: KubeNode, wanted: Wanted): "current" | "behind" | "needs a login" {
  const [mtu, hash] = metadata.annotations?.[PEERS_ANNOTATION]?.split(" ") ?? [];
  if (mtu !== String(wanted.mtu)) return "needs a login";
  return hash === wanted.hash ? "current" : "behind";
}

/** A node that a release before the list set up has no annotation. */
export const followsPeers = ({ metadata }: KubeNode): boolean => !!metadata.annotations?.[PEERS_ANNOTATION];
