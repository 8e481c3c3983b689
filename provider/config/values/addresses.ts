import ipaddr from "ipaddr.js";
import { isIP, isIPv6 } from "node:net";

export const DEFAULT_API_PORT = 6443;
export const KUBELET_PORT = 10250;
export const ETCD_PORTS = { client: 2379, peer: 2380 };
/** Where each node's own HAProxy listens. */
export const LOOPBACK_PORT = 6444;

export interface HostPort {
  host: string;
  port: number;
}

export const isDnsName = (text: string): boolean =>
  text.length <= 253 && text.split(".").every((label) => /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(label));

/** Digits and dots that are not a valid address, such as 10.0.0.256, count as a typo and not as a DNS name. */
export const isHost = (text: string): boolean =>
  isIP(text) !== 0 || (isDnsName(text.replaceAll("_", "a").replace(/\.$/, "")) && !/^[\d.]+$/.test(text));

export const joinHostPort = ({ host, port }: HostPort): string => `${isIPv6(host) ? `[${host}]` : host}:${port}`;

export const httpsUrl = (host: string, port: number): string => `https://${joinHostPort({ host, port })}`;

/** Takes a cluster's settings, or a machine's identity. */
export const apiPortOf = ({ apiPort = DEFAULT_API_PORT }: { apiPort?: number }): number => apiPort;

/** Where a control plane's own API server answers. */
export interface ApiServerAddress {
  nodeIp: string;
  apiPort?: number;
}

export const apiServerUrl = (server: ApiServerAddress): string => httpsUrl(server.nodeIp, apiPortOf(server));

/** Reads "name", "name:port" or "https://name:port". With the scheme the default port is 443. */
export function splitHostPort(text: string, defaultPort = DEFAULT_API_PORT): HostPort | undefined {
  if (isIPv6(text)) return { host: text, port: defaultPort };
  const match = /^(https:\/\/)?(?:\[(.+)\]|([^:/]+))(?::(\d{1,5}))?\/?$/.exec(text.toLowerCase());
  if (!match) return undefined;
  const [, scheme, bracketed, plain = "", digits] = match;
  const host = bracketed ?? plain;
  const port = Number(digits ?? (scheme ? 443 : defaultPort));
  return isHost(host) && port >= 1 && port <= 65535 ? { host, port } : undefined;
}

export const prefixLength = (cidr: string): number => ipaddr.parseCIDR(cidr)[1];

export const networkAddress = (cidr: string): string =>
  (cidr.includes(":") ? ipaddr.IPv6 : ipaddr.IPv4).networkAddressFromCIDR(cidr).toString();

export function contains(cidr: string, address: string): boolean {
  const range = ipaddr.parseCIDR(cidr);
  const parsed = ipaddr.parse(address);
  return parsed.kind() === range[0].kind() && parsed.match(range);
}

export const overlaps = (a: string, b: string): boolean =>
  contains(a, networkAddress(b)) || contains(b, networkAddress(a));

export const addressBytes = (address: string): number[] => ipaddr.parse(address).toByteArray();

export const firstAddress = (cidr: string): string => nthAddress(cidr, 1);

/** Only the last byte counts up, which is enough for the first addresses of a range. */
export function nthAddress(cidr: string, n: number): string {
  const bytes = addressBytes(networkAddress(cidr));
  return ipaddr.fromByteArray(bytes.map((byte, index) => (index === bytes.length - 1 ? byte + n : byte))).toString();
}

export type Family = 4 | 6;
export const familyOf = (addressOrRange: string): Family => (addressOrRange.includes(":") ? 6 : 4);
export const ofFamily = (family: Family, items: string[]): string[] =>
  items.filter((item) => familyOf(item) === family);

/** An IPv6 address has many spellings. Returns the spelling that Linux and Kubernetes print. */
export const canonical = (address: string): string => ipaddr.parse(address).toString();

/** A range's first and last address as numbers. A leading 1 keeps IPv4 and IPv6 ranges from overlapping. */
export function bounds(cidr: string): [bigint, bigint] {
  const bytes = addressBytes(networkAddress(cidr));
  const first = bytes.reduce((sum, byte) => sum * 256n + BigInt(byte), 1n);
  return [first, first + 2n ** BigInt(bytes.length * 8 - prefixLength(cidr)) - 1n];
}

/** In IPv6, private networks commonly have global addresses too. */
export const isPublicIpv4 = (address: string): boolean =>
  familyOf(address) === 4 && ipaddr.parse(address).range() === "unicast";

/** The parts of OpenSSH's [ssh://][user@]host[:port]. An IPv6 address keeps its brackets. */
export function splitLogin(login: string): { user?: string; host: string; port?: string } {
  const [, user, rest = ""] = /^(?:ssh:\/\/)?(?:(.*)@)?(.*)$/s.exec(login.trim()) ?? [];
  const [, host = rest, port] = /^(\[.*\]|[^:]*):(\d+)$/.exec(rest) ?? [];
  return { user, host, port };
}
