// A paused resource keeps its old inputs, so that unpausing shows and applies every postponed change.
import { isDeepStrictEqual } from "node:util";
import { clusterPathsWith, nodePathsWith } from "../config/arguments";
import { type Bag, isBag, unique, valueAt } from "../config/values/objects";
import { pathsOf, uniquePaths } from "./secrets";

/**
 * The inputs that are updated even while paused. They change nothing on a machine, and a refresh needs their current
 * values.
 */
const NEVER_HELD = unique([
  ...["name", "resourceUrn", "machine.ssh"],
  ...nodePathsWith("always stored"),
  ...clusterPathsWith("always stored").flatMap((path) => [path, `cluster.${path}`]),
]);

export const isPaused = (properties: Bag): boolean => properties.paused === true;

function withValue(bag: Bag, [key, ...rest]: string[], value: unknown): Bag {
  if (key === undefined) return bag;
  const inner = bag[key];
  if (rest.length === 0) return { ...bag, [key]: value };
  return isBag(inner) ? { ...bag, [key]: withValue(inner, rest, value) } : bag;
}

/** The inputs of a resource that is paused, or that waits for the window: `olds`, with the NEVER_HELD paths taken from `news`. */
export function held(olds: Bag, news: Bag): Bag {
  const paths = NEVER_HELD.map((path) => path.split("."));
  const passed = paths
    .filter((path) => !isDeepStrictEqual(valueAt(olds, path), valueAt(news, path)))
    .reduce((bag, path) => withValue(bag, path, valueAt(news, path)), olds);
  return { ...passed, secretPaths: uniquePaths([olds, news].flatMap(pathsOf)) };
}

export const PAUSED_DELETION =
  "is paused, so it cannot be deleted. Put it back with paused: false, and run `pulumi up` first.";
