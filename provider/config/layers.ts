import { type Flags, isFlagsKey, overlayFlags } from "./flags";
import { type Bag, isBag } from "./objects";
import { isUnknown, UNKNOWN } from "./unknown";

function overlay(weak: unknown, strong: unknown, key: string): unknown {
  const mergesInto = isBag(strong) || isFlagsKey(key);
  if (mergesInto && isUnknown(weak)) return UNKNOWN;
  if (isFlagsKey(key) && Array.isArray(weak) && Array.isArray(strong))
    return overlayFlags(weak as Flags, strong as Flags);
  if (Array.isArray(strong)) return strong.map((item) => overlay(undefined, item, ""));
  if (!isBag(strong)) return strong;
  const merged = new Map(Object.entries(isBag(weak) ? weak : {}));
  for (const [child, value] of Object.entries(strong)) {
    if (value === null) merged.delete(child);
    else if (value !== undefined) merged.set(child, overlay(merged.get(child), value, child));
  }
  return Object.fromEntries(merged);
}

/** Weakest first. Maps merge by key, `null` removes, lists replace, flags merge by name. */
export function mergeLayers<T extends object>(...layers: (T | undefined)[]): T {
  return layers.reduce<unknown>((weak, strong) => overlay(weak, strong ?? {}, ""), {}) as T;
}

/** Defaults go under the merged result, so that `null` returns an argument to its default. */
export function withDefaults<D extends object, T extends object>(defaults: D, settings: T): D & T {
  return mergeLayers(defaults as Bag, mergeLayers(settings as Bag)) as D & T;
}
