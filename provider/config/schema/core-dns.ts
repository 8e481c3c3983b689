import { isIP } from "node:net";
import { z } from "zod";
import { splitHostPort } from "../values/addresses";
import { dict, list, object } from "./builders";
import { resources } from "./component";
import { checked, dnsNameWith, integer, script } from "./values";

function isNameServer(given: string): boolean {
  const parsed = splitHostPort(given);
  return !!parsed && isIP(parsed.host) !== 0 && !given.includes("/") && !/^(127\.|::1$)/.test(parsed.host);
}

/** CoreDNS forwards to at most 15. */
const nameServers = list(
  checked(
    isNameServer,
    'is not a name server that pods can reach. Write an address such as "192.0.2.53" or "192.0.2.53:5353".',
  ),
)
  .min(1, "is empty. List a name server, or leave it out.")
  .max(15, "has over 15 name servers, which is CoreDNS's limit.");

const zone = z
  .string()
  .transform((given) => given.trim().replace(/^\*?\.|\.$/g, ""))
  // A zone may have underscores, as Active Directory's do. A reverse zone may have a slash, or be written as a subnet.
  .pipe(dnsNameWith(/[_/]/g));

const hasPlugin = (name: string) => (corefile: string) => new RegExp(`^\\s*${name}\\b`, "m").test(corefile);

const corefile = script
  .refine(
    (given) => Buffer.byteLength(given) <= 2 ** 19,
    "is over 512 KiB. Serve large zones from another name server.",
  )
  .refine(
    (given) => ["health", "ready"].every((name) => hasPlugin(name)(given)),
    "needs the plugins health and ready, which answer CoreDNS's probes. Give the Corefile's text, not its path.",
  );

const settings = object({
  replicas: integer(1, 1000),
  resources,
  upstreams: nameServers,
  stubDomains: dict(zone, nameServers),
  corefile,
});
export type CoreDns = z.output<typeof settings>;

export const coreDns = z.union([z.literal(false), settings], {
  error: "must be false, or an object such as { replicas: 3 }.",
});
