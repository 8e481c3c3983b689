// TOML that keeps its types. containerd refuses 0 where it expects 0.0, so integers are BigInts and numbers are floats.
import { parse, stringify } from "smol-toml";
import { type Bag, isBag } from "./objects";

export const readToml = (toml: string): Bag => parse(toml, { integersAsBigInt: true });
export const writeToml = (table: Bag): string => stringify(table, { numbersAsFloat: true });

const isTable = (value: unknown): value is Bag => isBag(value) && !(value instanceof Date);

export function mergeTables(base: Bag, over: Bag): Bag {
  const merged = Object.entries(over).map(([key, value]): [string, unknown] => [
    key,
    isTable(value) && isTable(base[key]) ? mergeTables(base[key], value) : value,
  ]);
  return { ...base, ...Object.fromEntries(merged) };
}

export const mergeToml = (weak: string | undefined, strong: string | undefined): string =>
  weak && strong ? writeToml(mergeTables(readToml(weak), readToml(strong))) : weak || strong || "";

/** `base`, without the keys that `gone` has, and without the tables that this empties. A `version` always stays. */
export function subtractTables(base: Bag, gone: Bag): Bag {
  const kept = Object.entries(base).flatMap(([key, value]): [string, unknown][] => {
    if (!isTable(value) || !isTable(gone[key])) return key in gone && key !== "version" ? [] : [[key, value]];
    const rest = subtractTables(value, gone[key]);
    return Object.keys(rest).length > 0 ? [[key, rest]] : [];
  });
  return Object.fromEntries(kept);
}
