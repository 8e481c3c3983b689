// Reads the `fieldsV1` of an object's managedFields.
import { isDeepStrictEqual } from "node:util";
import { type Bag, isBag, pick } from "../config/values/objects";

const setsAt = (sets: Bag[], key: string): Bag[] => sets.map((set) => set[key]).filter(isBag);

function managedItems(items: unknown[], sets: Bag[], keys: string[]): unknown[] {
  return items.flatMap((item) => {
    const named = (key: string): unknown => JSON.parse(key.slice(2));
    if (keys.some((key) => key.startsWith("v:") && isDeepStrictEqual(named(key), item))) return [item];
    if (!isBag(item)) return [];
    const names = (key: string): string[] => Object.keys(named(key) as Bag);
    const key = keys.find((one) => one.startsWith("k:") && isDeepStrictEqual(named(one), pick(item, names(one))));
    return key ? [{ ...pick(item, names(key)), ...(managedPart(item, setsAt(sets, key), true) as Bag) }] : [];
  });
}

/** The part of `value` that any of the field `sets` covers. A set that names nothing inside a value covers all of it, unless that is an item of a list. */
export function managedPart(value: unknown, sets: Bag[], isItem = false): unknown {
  const keys = sets.flatMap((set) => Object.keys(set)).filter((key) => key !== ".");
  if (keys.length === 0 && !isItem) return value;
  if (Array.isArray(value)) return managedItems(value, sets, keys);
  if (!isBag(value)) return value;
  return Object.fromEntries(
    Object.entries(value)
      .filter(([name]) => keys.includes(`f:${name}`))
      .map(([name, inner]) => [name, managedPart(inner, setsAt(sets, `f:${name}`))]),
  );
}
