// Which layer each changed value came from, for the preview.
import { isDeepStrictEqual } from "node:util";
import { flagName, type Flags, isFlagsKey } from "../config/flags";
import type { Layer } from "../config/layers";
import { isBag, unique } from "../config/objects";

/** A key may have dots of its own, as a label's does. */
function at(value: unknown, path: string): unknown {
  if (!isBag(value)) return value === null ? null : undefined;
  if (Object.hasOwn(value, path)) return value[path];
  const key = Object.keys(value).find((candidate) => path.startsWith(`${candidate}.`));
  return key === undefined ? undefined : at(value[key], path.slice(key.length + 1));
}

const named = (flags: unknown, name: string): Flags =>
  Array.isArray(flags) ? (flags as Flags).filter((flag) => flagName(flag) === name) : [];

/** `changed` are paths into `olds` and `news`, and into each layer. A value that no layer sets gets no line. */
export function originLines(changed: string[], olds: unknown, news: unknown, layers: Layer<object>[]): string[] {
  const line = (what: string, sets: (value: object) => boolean): string[] => {
    const origin = layers.findLast(({ value }) => sets(value));
    return origin ? [`${what} comes from ${origin.name}`] : [];
  };
  return changed.flatMap((path) => {
    if (!isFlagsKey(path.split(".").at(-1)!)) {
      const own = line(path, (value) => at(value, path) !== undefined);
      const shared = path.replace(/^\w+\.(?=probes\b)/, "");
      return own.length > 0 ? own : line(path, (value) => at(value, shared) !== undefined);
    }
    const [before, after] = [at(olds, path), at(news, path)];
    return unique([before, after].filter((flags) => Array.isArray(flags)).flat() as Flags)
      .map(flagName)
      .filter((name) => !isDeepStrictEqual(named(before, name), named(after, name)))
      .flatMap((name) => line(`${path} --${name}`, (value) => named(at(value, path), name).length > 0));
  });
}
