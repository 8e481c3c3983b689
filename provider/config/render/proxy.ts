import type { HostSettings } from "../host";
import { networkAddress, prefixLength } from "../values/addresses";
import { unique } from "../values/objects";

/** The result is valid both as a shell script and as a systemd EnvironmentFile. */
export const environmentFile = (variables: Record<string, string>): string =>
  Object.entries(variables)
    .map(([name, value]) => `${name}="${value.replace(/["\\$`]/g, "\\$&")}"\n`)
    .join("");

/**
 * `own` are the machine's addresses with their prefix lengths. no_proxy lists their subnets to cover the other nodes,
 * since listing each node would restart every containerd at each join.
 */
export function proxyVariables({ cluster }: HostSettings, nodeName: string, own: string[]): Record<string, string> {
  const { http, https, noProxy = [] } = cluster.install.proxy ?? {};
  const { podSubnet, serviceSubnet, dnsDomain } = cluster.networking;
  const exempt = unique([
    ...noProxy.flatMap((names) => names.split(/[, ]+/)).map((name) => name.replace(/^\*\./, ".")),
    ...["localhost", "127.0.0.1", "::1", ".svc", `.${dnsDomain}`, ...podSubnet, ...serviceSubnet],
    ...[cluster.endpointHost, nodeName],
    ...own.flatMap((range) => [range.split("/")[0], `${networkAddress(range)}/${prefixLength(range)}`]),
  ]);
  // curl reads only the lower-case names, and some programs only the upper-case ones.
  const variables = { http_proxy: http, https_proxy: https, no_proxy: exempt.filter(Boolean).join(",") };
  return Object.fromEntries(
    Object.entries(variables).flatMap(([name, value]) =>
      value ? [name, name.toUpperCase()].map((spelling) => [spelling, value]) : [],
    ),
  );
}

/** For two environment files. The endpoint's entry in no_proxy lies between the last Service range and the node's name. */
export function differsOnlyInEndpoint(
  before: string,
  after: string,
  { cluster }: HostSettings,
  nodeName: string,
): boolean {
  const withoutEndpoint = (text: string): string[] =>
    text
      .split(",")
      .filter(
        (_, index, entries) =>
          entries[index - 1] !== cluster.networking.serviceSubnet.at(-1) || entries[index + 1] !== nodeName,
      );
  return before !== after && withoutEndpoint(before).join() === withoutEndpoint(after).join();
}
