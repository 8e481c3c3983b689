import { areKnownFlags, isFlagsKey, overlayFlags } from "./values/flags";
import { type Bag, isBag } from "./values/objects";
import { isUnknown, UNKNOWN } from "./values/unknown";

function overlay(weak: unknown, strong: unknown, key: string): unknown {
  const mergesInto = isBag(strong) || isFlagsKey(key);
  if (mergesInto && isUnknown(weak)) return UNKNOWN;
  if (isFlagsKey(key) && areKnownFlags(weak) && areKnownFlags(strong)) return overlayFlags(weak, strong);
  if (Array.isArray(strong)) return strong.map((item) => overlay(undefined, item, ""));
  if (!isBag(strong)) return strong;
  // One bastion's password must not go to another.
  const isKept = isBag(weak) && (key !== "bastion" || weak.host === strong.host);
  const merged = new Map(Object.entries(isKept ? weak : {}));
  for (const [child, value] of Object.entries(strong)) {
    if (value === null) merged.delete(child);
    else if (value !== undefined) merged.set(child, overlay(merged.get(child), value, child));
  }
  return Object.fromEntries(merged);
}

/** Merges `layers`, given weakest first. Maps merge by key, `null` removes, lists replace, flags merge by name. */
export function mergeLayers<T extends object>(...layers: (T | undefined)[]): T {
  return layers.reduce<unknown>((weak, strong) => overlay(weak, strong ?? {}, ""), {}) as T;
}

/** Defaults go under the merged result, so that `null` returns an argument to its default. */
export function withDefaults<D extends object, T extends object>(defaults: D, settings: T): D & T {
  return mergeLayers<object>(defaults, mergeLayers(settings)) as D & T;
}

/** One source of settings. `name` is what the preview calls it, such as "clusterClass.nodeDefaults". */
export interface Layer<T = Bag> {
  name: string;
  value: T;
}

/** If a preview does not know `value` yet, each of `keys` becomes unknown, since the layer may set any of them. */
export const layerOf = <T>(name: string, value: unknown, keys: string[]): Layer<T> => ({
  name,
  value: (isUnknown(value) ? Object.fromEntries(keys.map((key) => [key, UNKNOWN])) : value) as T,
});

export const valuesOf = <T>(layers: Layer<T>[]): T[] => layers.map(({ value }) => value);

/** Each layer's section at `path`. A `null` there discards the sections of all weaker layers. */
export function sectionOf<T>(layers: Layer<object>[], path: string[], keys: string[]): Layer<T>[] {
  return layers.reduce<Layer<T>[]>((found, { name, value }) => {
    const section = path.reduce<unknown>((inner, key) => (isBag(inner) ? inner[key] : inner), value);
    if (section === undefined) return found;
    return section === null ? [] : [...found, layerOf<T>([name, ...path].join("."), section, keys)];
  }, []);
}
