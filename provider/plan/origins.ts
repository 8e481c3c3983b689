// Which layer each changed value came from, for the preview.
import { isDeepStrictEqual } from "node:util";
import type { Layer } from "../config/layers";
import { areKnownFlags, byName, type Flags, isFlagsKey } from "../config/values/flags";
import { isBag, unique } from "../config/values/objects";

/** The value at a dotted path. A key may contain dots itself, as a label's does. */
function at(value: unknown, path: string): unknown {
  if (!isBag(value)) return value === null ? null : undefined;
  if (Object.hasOwn(value, path)) return value[path];
  const key = Object.keys(value).find((candidate) => path.startsWith(`${candidate}.`));
  return key === undefined ? undefined : at(value[key], path.slice(key.length + 1));
}

const named = (flags: unknown): Map<string, Flags> => byName(areKnownFlags(flags) ? flags : []);

/** `changed` are paths into `olds` and `news`, and into each layer. A value that no layer sets gets no line. */
export function originLines(changed: string[], olds: unknown, news: unknown, layers: Layer<object>[]): string[] {
  const line = (what: string, sets: (value: object) => boolean): string[] => {
    const origin = layers.findLast(({ value }) => sets(value));
    return origin ? [`${what} comes from ${origin.name}`] : [];
  };
  return changed.flatMap((path) => {
    if (!isFlagsKey(path.slice(path.lastIndexOf(".") + 1))) {
      const own = line(path, (value) => at(value, path) !== undefined);
      const shared = path.replace(/^\w+\.(?=probes\b)/, "");
      return own.length > 0 ? own : line(path, (value) => at(value, shared) !== undefined);
    }
    const [before, after] = [named(at(olds, path)), named(at(news, path))];
    const ofLayer = new Map(layers.map(({ value }) => [value, named(at(value, path))]));
    return unique([...before.keys(), ...after.keys()])
      .filter((name) => !isDeepStrictEqual(before.get(name), after.get(name)))
      .flatMap((name) => line(`${path} --${name}`, (value) => ofLayer.get(value)?.has(name) === true));
  });
}
