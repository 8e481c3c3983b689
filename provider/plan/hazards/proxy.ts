// A proxy in a component's `env`, which would also carry its calls within the cluster.
import ipaddr from "ipaddr.js";
import { overlaps, prefixLength } from "../../config/values/addresses";
import { isBag } from "../../config/values/objects";
import { hasUnknown } from "../../config/values/unknown";
import { found, type Hazard } from "./hazard";
import type { Setup } from "./setup";

export function proxyHazards({ controlPlane, networking }: Setup): Hazard[] {
  const env = controlPlane?.apiServer.env;
  if (!isBag(env) || hasUnknown(env) || !networking) return [];
  const valueOf = (name: string): string | undefined => env[name] ?? env[name.toLowerCase()];
  const exempt = (valueOf("NO_PROXY") ?? "").split(",").map((entry) => entry.trim());
  const isExempt = (range: string): boolean =>
    exempt.some(
      (entry) => ipaddr.isValidCIDR(entry) && overlaps(entry, range) && prefixLength(entry) <= prefixLength(range),
    );
  const coversCluster =
    exempt.some((entry) => /^\.?svc$/.test(entry)) &&
    [...networking.serviceSubnet, ...networking.podSubnet].every(isExempt);
  return found(
    !!valueOf("HTTPS_PROXY") &&
      !exempt.includes("*") &&
      !coversCluster && {
        problem: "apiServer.env has a proxy that would also get its calls to webhooks, aggregated APIs and kubelets.",
        instead: "Give NO_PROXY the nodes' subnet, networking.podSubnet, networking.serviceSubnet and .svc.",
      },
  );
}
