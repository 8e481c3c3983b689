import { isDeepStrictEqual } from "node:util";
import { isBag, unique } from "../config/values/objects";

/** Dotted paths at which two values differ. A list is compared whole, and an unknown differs from everything. */
export function changedPaths(before: unknown, after: unknown, path = ""): string[] {
  if (!isBag(before) || !isBag(after)) return isDeepStrictEqual(before, after) ? [] : [path];
  return unique([...Object.keys(before), ...Object.keys(after)])
    .sort()
    .flatMap((key) => changedPaths(before[key], after[key], path ? `${path}.${key}` : key));
}

/** Those of `prefixes` that are, hold, or lie within a changed path. */
export const touched = (paths: string[], ...prefixes: string[]): string[] =>
  prefixes.filter((prefix) =>
    paths.some((path) => `${path}.`.startsWith(`${prefix}.`) || prefix.startsWith(`${path}.`)),
  );

export const touches = (paths: string[], ...prefixes: string[]): boolean => touched(paths, ...prefixes).length > 0;
