// Reads the parts that several resources' inputs share.
import { emulatedRelease, emulationConflicts, isEmulating, unknownPatchRefusal } from "../config/emulation";
import type { Machine } from "../config/machine";
import { clusterAccess, type FileHashes, type OfCluster } from "../config/resource-inputs";
import { input } from "../config/schema/builders";
import { InvalidInput, parse } from "../config/schema/parse";
import { type Ssh, sshSchema } from "../config/schema/ssh";
import { type ClusterSettings, type ParsedCluster, parsePartOfCluster } from "../config/settings";
import { type Bag, entryOf, omit, valueAt } from "../config/values/objects";
import { hasUnknown, isUnknown, type MaybeUnknown, UNKNOWN } from "../config/values/unknown";
import { perRun, type Run } from "../runtime/run";
import { declareWindow } from "../runtime/window";

/** The cluster's name and unparsed arguments. The SDK sends them to every resource except the Cluster itself. */
export interface SentCluster {
  cluster: Bag & { name: string };
}

/** What the SDK sends to a resource that depends on the Cluster. */
export interface SentClusterId extends SentCluster {
  clusterId: MaybeUnknown<string>;
}

/** An object that the SDK builds from other resources' outputs, so a preview may not know any of its fields. */
export type MaybeUnknownFields<T> = { [Key in keyof T]: MaybeUnknown<T[Key]> };

export interface SentControlPlanes {
  controlPlanes: MaybeUnknownFields<Machine>[];
}

/**
 * Passes a value that may be unknown on to the checked inputs. Their types describe `create` and `update`, which
 * Pulumi calls only once every value is known.
 */
export const keepUnknown = <T>(value: MaybeUnknown<T>): T => value as T;

const OWN_KEYS = ["name", "resourceUrn", "secretPaths", "__provider"];

/** A cache, since every node sends the same cluster arguments. */
const parsedClusters = perRun(() => new Map<string, ParsedCluster>());

export const fileHashesOf = perRun((): FileHashes => new Map());

export function clusterOf(run: Run, raw: SentCluster): ParsedCluster {
  const { name, ...args } = raw.cluster;
  const parsed = entryOf(parsedClusters(run), JSON.stringify(raw.cluster), () => parsePartOfCluster(name, args));
  declareWindow(run, name, parsed.settings.window);
  return parsed;
}

/** By the cluster's name. The first resource that knows it tells the others, of which some may be new. */
const emulatedReleases = perRun(() => new Map<string, string>());

/** The cluster with `emulate` applied. `known` are the releases that the resource has had. One that `wasPaused` may be behind. */
export function withEmulation(
  run: Run,
  cluster: ParsedCluster,
  known: (string | undefined)[],
  wasPaused = false,
): ParsedCluster {
  const { name, settings } = cluster;
  if (!isEmulating(settings)) return cluster;
  const conflict = emulationConflicts(settings).find(Boolean);
  if (conflict) throw new InvalidInput([`Cluster "${name}": ${conflict}`]);
  const version = hasUnknown([settings.version, settings.emulate])
    ? UNKNOWN
    : emulatedRelease(settings, [emulatedReleases(run).get(name), ...known]);
  if (!version) throw new InvalidInput([`Cluster "${name}": ${unknownPatchRefusal(settings.emulate!)}`]);
  if (!wasPaused) emulatedReleases(run).set(name, version);
  return {
    ...cluster,
    settings: { ...settings, version, binaryVersion: isUnknown(version) ? UNKNOWN : settings.version },
  };
}

export const ofCluster = (raw: SentClusterId, { name, settings }: ParsedCluster): OfCluster => ({
  clusterId: raw.clusterId,
  cluster: clusterAccess(name, settings),
});

/**
 * The id of the latest restore. A new id makes a resource check the cluster again. The old id is kept when `restore` is
 * removed, so that removing it changes nothing.
 */
export function restoreIdOf(
  { restore }: ClusterSettings,
  olds: { restoreId?: string } | undefined,
): string | undefined {
  return isUnknown(restore) ? UNKNOWN : (restore?.id ?? olds?.restoreId);
}

export const argumentsOf = (raw: Bag, ...others: string[]): Bag => omit(raw, [...OWN_KEYS, ...others]);

const OBSERVED = ["identity", "uid"];

/**
 * While a Host or node is being updated, a preview does not know its `identity` or `uid`. Those stay the same as long
 * as `hostId` does, so use the old values, and dependent resources show no false change.
 */
export function machineOf<M extends Machine>(given: MaybeUnknownFields<NoInfer<M>>, olds: M[] = []): M {
  const old = olds.find(({ hostId }) => hostId === given.hostId);
  const known = Object.entries<unknown>(given).map(([key, value]) => [
    key,
    isUnknown(value) && OBSERVED.includes(key) ? (valueAt(old, [key]) ?? value) : value,
  ]);
  const ssh =
    Object.keys(given.ssh ?? {}).length > 0 ? parse(input(sshSchema), given.ssh, `ssh of "${given.name}"`) : undefined;
  // As with `keepUnknown`, a field that is still unknown is passed on.
  return { ...(Object.fromEntries(known) as M), ssh };
}

/** Sorts the machines by name, since their order in the program means nothing once they have joined. */
export const machinesOf = <M extends Machine>(raw: MaybeUnknownFields<NoInfer<M>>[], olds?: M[]): M[] =>
  raw.map((machine) => machineOf<M>(machine, olds)).sort((a, b) => a.name.localeCompare(b.name, "en"));

/** Under an upstream deleteBeforeReplace, diff is called without check, and a whole list may be unknown. */
export const listOrNone = <T>(list: MaybeUnknown<T[]>): T[] => (Array.isArray(list) ? list : []);

/** For a resource that keeps its cluster's name under `cluster`. */
export const placeInCluster = ({ cluster }: { cluster: { name: string } }): { cluster: string } => ({
  cluster: cluster.name,
});

interface Leased {
  ssh: Ssh;
  controlPlanes: Machine[];
}

export const itsControlPlanes = ({
  cluster,
  controlPlanes,
}: {
  cluster: { ssh: Ssh };
  controlPlanes: Machine[];
}): Leased => ({
  ssh: cluster.ssh,
  controlPlanes,
});

export const controlPlanesAmongNodes = (inputs: {
  cluster: { ssh: Ssh };
  nodes: (Machine & { isControlPlane: boolean })[];
}): Leased =>
  itsControlPlanes({ ...inputs, controlPlanes: inputs.nodes.filter(({ isControlPlane }) => isControlPlane) });

/** Only a node whose join waits for the window is neither paused nor a member, once its resource has been created. */
export const awaitsJoin = ({ uid, isPaused }: { uid: string; isPaused: boolean }): boolean => !uid && !isPaused;
