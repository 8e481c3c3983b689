// The names that a kubelet's serving certificate may have.
import { isIP } from "node:net";
import ipaddr from "ipaddr.js";
import { isHost } from "../config/values/addresses";
import type { Identity } from "../stored/machine-record";
import type { KubeNode } from "./objects";

export const ownNames = ({ nodeName, nodeIp, secondaryIp }: Identity): string[] => [
  nodeName,
  nodeIp,
  ...(secondaryIp ? [secondaryIp] : []),
];

/** As `openssl req -text` prints it. */
export const opensslName = (name: string): string =>
  isIP(name) ? `IP Address:${ipaddr.parse(name).toNormalizedString().toUpperCase()}` : `DNS:${name}`;

/**
 * The addresses that a cloud provider has given the Node. Its kubelet could have written them too, so one that another
 * Node or the API has does not count.
 */
export function cloudNames(nodeName: string, nodes: KubeNode[], apiNames: string[]): string[] {
  const namesOf = ({ metadata, status }: KubeNode): string[] => [
    metadata.name,
    ...(status.addresses ?? []).map(({ address }) => address),
  ];
  const others = nodes.filter(({ metadata }) => metadata.name !== nodeName).flatMap(namesOf);
  const taken = new Set([...others, ...apiNames].map((name) => opensslName(name.toLowerCase())));
  return nodes
    .filter(({ metadata }) => metadata.name === nodeName)
    .flatMap(namesOf)
    .filter((name) => isHost(name) && !/\.svc(\.|$)/.test(name) && !taken.has(opensslName(name.toLowerCase())));
}
