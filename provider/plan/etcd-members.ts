// Which machine each etcd member runs on. A member's URLs may hold DNS names, or addresses on another network.
import { isIP } from "node:net";
import { z } from "zod";
import { unique } from "../config/values/objects";
import { strings } from "../stored/json";
import type { Identity } from "../stored/machine-record";
import type { EtcdMember } from "./quorum";

/** A member as etcd's API lists it. */
export const listedMember = z.object({
  ID: z.string(),
  name: z.string().optional(),
  peerURLs: strings,
  clientURLs: strings.optional(),
  isLearner: z.boolean().optional(),
});
export type ListedMember = z.output<typeof listedMember>;

type KnownNode = Pick<Identity, "nodeName" | "nodeIp">;

const hostsOf = ({ peerURLs, clientURLs = [] }: ListedMember): string[] =>
  [...peerURLs, ...clientURLs]
    .map((url) => new URL(url).hostname.replace(/^\[|\]$/g, ""))
    .filter((host) => !/^(localhost|127\..*|::1)$/.test(host));

/** The member's first IP address, or else its first host name. */
export const addressOf = (member: ListedMember): string =>
  hostsOf(member).find((host) => isIP(host)) ?? hostsOf(member)[0] ?? "localhost";

/** The addresses to query for member ids: each member's own, plus every node's if some member matches no known node. */
export function addressesToAsk(members: ListedMember[], nodes: KnownNode[]): string[] {
  const [own, nodeIps] = [members.map(addressOf), nodes.map(({ nodeIp }) => nodeIp)];
  return unique(own.every((address) => nodeIps.includes(address)) ? own : [...own, ...nodeIps]);
}

/** `ids` has, by address, the id of each member that answered a linearizable read. Only those are healthy. */
export function placeMembers(members: ListedMember[], ids: Map<string, string>, nodes: KnownNode[]): EtcdMember[] {
  return members.map((member) => {
    const hosts = hostsOf(member);
    const [namesake, ...otherNamesakes] = unique(
      nodes.filter(({ nodeName }) => nodeName === member.name).map(({ nodeIp }) => nodeIp),
    );
    const ip =
      nodes.find(({ nodeIp }) => ids.get(nodeIp) === member.ID)?.nodeIp ??
      nodes.find(({ nodeIp }) => hosts.includes(nodeIp))?.nodeIp ??
      (!isIP(addressOf(member)) && otherNamesakes.length === 0 ? namesake : undefined) ??
      addressOf(member);
    return {
      id: member.ID,
      name: member.name || ip,
      ip,
      peerUrl: member.peerURLs[0],
      isLearner: member.isLearner ?? false,
      isHealthy: [...ids.values()].includes(member.ID),
    };
  });
}
