// The pod ranges that the controller manager gives to nodes.
import { type Family, familyOf, prefixLength } from "./values/addresses";
import { type Flags, valueOf } from "./values/flags";

/** The size of a node's range, unless a flag gives another. */
export const NODE_PREFIX = { 4: 24, 6: 64 };
/** The controller manager keeps a bit for each range, and allows this many bits of difference. */
const MOST_RANGE_BITS = 16;

const flagOf = (family: Family): string => `node-cidr-mask-size-ipv${family}`;

function nodePrefixOf(subnet: string, flags: Flags | undefined): number {
  const family = familyOf(subnet);
  return Number(valueOf(flags, "node-cidr-mask-size") ?? valueOf(flags, flagOf(family)) ?? NODE_PREFIX[family]);
}

export const nodeCapacity = (podSubnets: string[], flags: Flags | undefined): number =>
  Math.min(...podSubnets.map((subnet) => 2 ** (nodePrefixOf(subnet, flags) - prefixLength(subnet))));

/** kubeadm checks the subnet too, and reads only the flag that names the IP family. */
export function nodeRangeConflicts(podSubnets: string[], flags: Flags | undefined): string[] {
  return podSubnets.flatMap((subnet) => {
    const family = familyOf(subnet);
    const misfit = [nodePrefixOf(subnet, flags), Number(valueOf(flags, flagOf(family)) ?? NODE_PREFIX[family])].find(
      (prefix) => prefix < prefixLength(subnet) || prefix - prefixLength(subnet) > MOST_RANGE_BITS,
    );
    return misfit === undefined
      ? []
      : `networking.podSubnet ${subnet} must be from /${misfit - MOST_RANGE_BITS} to /${misfit}, to hold the nodes' ranges. For ranges of another size, use --${flagOf(family)} in controllerManager.extraArgs.`;
  });
}
