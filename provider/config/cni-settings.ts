import { z } from "zod";
import { withDefaults } from "./layers";
import { type CniArgs, cniSchemas, plugin } from "./schema/cni";
import { InvalidInput, parse } from "./schema/parse";
import type { ClusterSettings } from "./settings";
import { familyOf } from "./values/addresses";
import type { Filled } from "./values/objects";
import { hasUnknown } from "./values/unknown";

const BRIDGE_DEFAULTS: Filled<CniArgs<"bridge">, "mode" | "masquerade"> = { mode: "vxlan", masquerade: true };
const CUSTOM_DEFAULTS: Filled<CniArgs<"custom">, "masquerade" | "routes" | "binaries"> = {
  masquerade: false,
  routes: false,
  binaries: {},
};
const DEFAULTS = {
  bridge: BRIDGE_DEFAULTS,
  custom: CUSTOM_DEFAULTS,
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
