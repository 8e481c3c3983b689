// An adopted cluster inherits the settings that the Pulumi program does not mention. They form the weakest layer.
import { isDeepStrictEqual } from "node:util";
import { type Bag, isBag, valueAt } from "./values/objects";

/** The lists in kubeadm's configuration that merge item by item, each with the fields that identify an item. */
const ITEM_NAMES = new Map<string, (item: unknown) => unknown[]>([
  ["extraArgs", (flag) => [valueAt(flag, ["name"])]],
  ["extraVolumes", (volume) => [valueAt(volume, ["name"]), valueAt(volume, ["mountPath"])]],
  ["certSANs", (name) => [name]],
]);

const isEmpty = (value: unknown): boolean =>
  value === undefined || (typeof value === "object" && Object.keys(value ?? {}).length === 0);

const keepEach = (bag: Bag, keep: (value: unknown, key: string) => unknown): Bag =>
  Object.fromEntries(
    Object.entries(bag)
      .map(([key, value]): [string, unknown] => [key, keep(value, key)])
      .filter(([, value]) => !isEmpty(value)),
  );

/** The values of `live` that `base` lacks or that differ from `base`. */
export const surplus = (live: Bag, base: Bag): Bag =>
  keepEach(live, (value, key) => {
    if (isBag(value) && isBag(base[key])) return surplus(value, base[key]);
    return isDeepStrictEqual(value, base[key]) ? undefined : value;
  });

/** `inherited`, without the settings that `named` has a value for. */
export const unnamed = (inherited: Bag, named: Bag): Bag =>
  keepEach(inherited, (value, key) => {
    const [given, namesOf] = [named[key], ITEM_NAMES.get(key)];
    if (isBag(value) && isBag(given)) return unnamed(value, given);
    if (!namesOf || !Array.isArray(value) || !Array.isArray(given)) return given === undefined ? value : undefined;
    const taken = new Set(given.flatMap(namesOf));
    return (value as unknown[]).filter((item) => !namesOf(item).some((name) => taken.has(name)));
  });

export function underlay(inherited: Bag, own: Bag): Bag {
  const merged = Object.entries(own).map(([key, value]): [string, unknown] => {
    const weak = inherited[key];
    if (isBag(weak) && isBag(value)) return [key, underlay(weak, value)];
    const isJoined = ITEM_NAMES.has(key) && Array.isArray(weak) && Array.isArray(value);
    return [key, isJoined ? [weak, value].flat() : (value ?? weak)];
  });
  return { ...inherited, ...Object.fromEntries(merged) };
}
