// Validates arguments, and converts them to the form that the provider receives.
import * as pulumi from "@pulumi/pulumi";
import { compressedManifest } from "../provider/config/values/manifests";
import { isFlagsKey } from "../provider/config/values/flags";
import { excessIn } from "../provider/config/values/limits";
import { type Bag, isBag, mapValues } from "../provider/config/values/objects";
import { formatPath, InvalidInput } from "../provider/config/schema/parse";
import { UNKNOWN } from "../provider/config/values/unknown";
import { programError } from "./program-error";

/** The keys under these arguments are the user's own, so a key such as `extraArgs` there is not converted. */
const OPAQUE = ["kubelet", "kubeProxy", "labels", "annotations", "machineSpec"];

export const isLater = (value: unknown): boolean => pulumi.Output.isInstance(value) || value instanceof Promise;

/** The Outputs and promises in a value. */
export function laterValuesIn(value: unknown): unknown[] {
  if (isLater(value)) return [value];
  return isBag(value) || Array.isArray(value) ? Object.values(value).flatMap(laterValuesIn) : [];
}

/** The engine sorts a map's keys, so a map of flags goes as a list. */
export function toWire(value: unknown, key = ""): unknown {
  if (pulumi.Output.isInstance(value)) return value.apply((inner) => toWire(inner, key));
  if (value instanceof Promise) return value.then((inner) => toWire(inner, key));
  if (key === "clusterClass" && Array.isArray(value)) return value.map((item) => toWire(item));
  if (!isBag(value) || pulumi.Resource.isInstance(value)) return value;
  if (isFlagsKey(key)) return Object.entries(value).map(([name, inner]) => ({ name, value: inner }));
  return OPAQUE.includes(key) ? value : mapValues(value, toWire);
}

/** Where the user's secrets are, since they reach the provider unmarked. */
export async function secretPathsOf(value: unknown, path: string[] = []): Promise<string[][]> {
  if (pulumi.Output.isInstance(value)) return (await pulumi.isSecret(value)) ? [path] : [];
  if (value instanceof Promise) return secretPathsOf(await value, path);
  if (typeof value !== "object" || value === null || pulumi.Resource.isInstance(value)) return [];
  const found = await Promise.all(Object.entries(value).map(([key, inner]) => secretPathsOf(inner, [...path, key])));
  return found.flat().sort();
}

/** `knownPart` and `toWire` keep a property map's keys, and replace only values. Any other type must be parsed anew. */
type KnownPart<Args> = [Args] extends [Bag] ? Args : unknown;

function knownPart(value: unknown): unknown {
  if (isLater(value)) return UNKNOWN;
  if (pulumi.Resource.isInstance(value)) return Symbol("resource");
  if (Array.isArray(value)) return value.map(knownPart);
  return isBag(value) ? mapValues(value, knownPart) : value;
}

/**
 * Validates the values that are known now, so that bad input stops the program before any resource is touched. The
 * provider validates the rest.
 */
export function validate<Args, T>(args: Args, parse: (known: KnownPart<Args>) => T): T {
  const excess = excessIn(args, (value) => isLater(value) || pulumi.Resource.isInstance(value));
  if (excess) throw programError(`${formatPath(excess.path) || "One resource"} ${excess.message}`);
  try {
    return parse(toWire(knownPart(args)) as KnownPart<Args>);
  } catch (error) {
    throw error instanceof InvalidInput ? programError(error.message) : error;
  }
}

export function compressedManifests(manifests: unknown): unknown {
  if (pulumi.Output.isInstance<unknown>(manifests) || manifests instanceof Promise)
    return pulumi.output(manifests as pulumi.Input<string | string[]>).apply(compressedManifests);
  if (Array.isArray(manifests)) return manifests.map(compressedManifests);
  return typeof manifests === "string" ? compressedManifest(manifests) : manifests;
}
