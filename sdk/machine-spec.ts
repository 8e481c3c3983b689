// Merges a pool's `machineSpec`. The program needs the result to create machines, so the provider cannot do this.
import * as pulumi from "@pulumi/pulumi";
import { type Bag, isBag } from "../provider/config/values/objects";
import { isLater } from "./wire";

const PLAIN_PROTOTYPES: unknown[] = [Object.prototype, null];

/** Outputs, resources and other objects of a class are values, and not maps to merge. */
const isMap = (value: unknown): value is Bag =>
  isBag(value) && !isLater(value) && PLAIN_PROTOTYPES.includes(Object.getPrototypeOf(value));

function overlay(weak: unknown, strong: unknown): unknown {
  if (!isMap(strong)) return strong;
  const merged = new Map(Object.entries(isMap(weak) ? weak : {}));
  for (const [key, value] of Object.entries(strong)) {
    if (value === null) merged.delete(key);
    else if (value !== undefined) merged.set(key, overlay(merged.get(key), value));
  }
  return Object.fromEntries(merged);
}

/** Returns undefined if the result depends on an Output. */
function merge(cluster: Bag, pool: Bag): Bag | undefined {
  const sources = [...[cluster.clusterClass ?? []].flat(), cluster];
  const sections = [["nodeDefaults"], ...(pool.poolClass ? [["poolClasses", pool.poolClass as string]] : [])];
  const at = (root: unknown, path: string[]): unknown =>
    path.reduce((value, key) => (isMap(value) ? value[key] : value), root);
  if (isLater(pool.poolClass)) return undefined;
  const specs = [
    ...sections.flatMap((path) => {
      const found = sources.map((source) => (source === null ? undefined : at(source, path)));
      return found.slice(found.lastIndexOf(null) + 1).map((section) => at(section, ["machineSpec"]));
    }),
    pool.machineSpec,
  ].filter((spec) => spec !== undefined);
  return specs.some(isLater)
    ? undefined
    : (specs.reduce((weak, strong) => overlay(weak, strong ?? null) ?? {}, {}) as Bag);
}

/** Returns a plain object, unless a class, the cluster or the pool gives its whole `machineSpec` as an Output. */
export function machineSpecOf(cluster: Bag, pool: Bag): Bag | pulumi.Output<Bag> {
  const layers: Bag = {
    clusterClass: cluster.clusterClass,
    nodeDefaults: cluster.nodeDefaults,
    poolClasses: cluster.poolClasses,
  };
  const own: Bag = { poolClass: pool.poolClass, machineSpec: pool.machineSpec };
  return merge(layers, own) ?? pulumi.all([layers, own]).apply(([a, b]) => merge(a, b)!);
}
