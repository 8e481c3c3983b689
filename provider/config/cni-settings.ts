import { z } from "zod";
import { withDefaults } from "./layers";
import { type CniArgs, cniSchemas, plugin } from "./schema/cni";
import { InvalidInput, parse } from "./schema/parse";
import type { ClusterSettings } from "./settings";
import { familyOf } from "./values/addresses";
import { hasUnknown } from "./values/unknown";

const DEFAULTS = {
  bridge: { mode: "vxlan" as "vxlan" | "direct", masquerade: true },
  custom: { masquerade: false, routes: false, binaries: {} as NonNullable<CniArgs<"custom">["binaries"]> },
  manifest: {},
  flannel: {},
  calico: {},
};
type Settings<Plugin extends keyof typeof DEFAULTS> = (typeof DEFAULTS)[Plugin] & CniArgs<Plugin>;

/** Pod networks that are set up on each machine over SSH. */
export type PerNodeSettings = Settings<"bridge"> | Settings<"custom">;
/** Pod networks that are applied as manifests through the Kubernetes API. */
export type AppliedSettings = Settings<"manifest"> | Settings<"flannel"> | Settings<"calico">;
export type CniSettings = PerNodeSettings | AppliedSettings;

export const isPerNode = (settings: CniSettings): settings is PerNodeSettings =>
  settings.plugin === "bridge" || settings.plugin === "custom";

export function cniSettings(name: string, args: unknown, { networking }: ClusterSettings): CniSettings {
  const owner = `CniConfig "${name}"`;
  const chosen = parse(z.object({ plugin: z.string({ error: "is required." }).pipe(plugin) }), args, owner).plugin;
  const isUpstream = chosen === "flannel" || chosen === "calico";
  if (isUpstream && !hasUnknown(networking) && networking.podSubnet.some((range) => familyOf(range) === 6))
    throw new InvalidInput([`${owner}: "${chosen}" is set up for IPv4 only. For IPv6, use plugin "manifest".`]);
  return withDefaults(DEFAULTS[chosen], parse(cniSchemas[chosen], args, owner)) as CniSettings;
}
