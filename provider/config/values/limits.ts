// Size limits on arguments: far above real use, and low enough that no accepted input hangs a preview.
import { isBag } from "./objects";

/** Kubernetes' own limit. */
export const MOST_NODES = 5000;
const DEEPEST = 32;
const MOST_ENTRIES = 2000;
const MOST_VALUES = 200_000;

export interface Excess {
  path: PropertyKey[];
  message: string;
}

/** The first limit that `root` exceeds. A circular reference exceeds the depth limit. */
export function excessIn(root: unknown, isOpaque: (value: object) => boolean = () => false): Excess | undefined {
  let count = 0;
  const visit = (value: unknown, path: PropertyKey[]): Excess | undefined => {
    if (++count > MOST_VALUES) return { path: [], message: `has over ${MOST_VALUES} values. Use fewer.` };
    if ((!isBag(value) && !Array.isArray(value)) || isOpaque(value)) return undefined;
    if (path.length > DEEPEST)
      return { path: path.slice(0, 4), message: `is nested over ${DEEPEST} deep, or holds itself. Flatten it.` };
    const entries: [PropertyKey, unknown][] = Array.isArray(value)
      ? [...value.slice(0, MOST_ENTRIES + 1).entries()]
      : Object.entries(value);
    if (entries.length > MOST_ENTRIES) return { path, message: `has over ${MOST_ENTRIES} entries. Use fewer.` };
    for (const [key, inner] of entries) {
      const excess = visit(inner, [...path, key]);
      if (excess) return excess;
    }
    return undefined;
  };
  return visit(root, []);
}
