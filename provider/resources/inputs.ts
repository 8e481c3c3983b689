// Reads the parts that several resources' inputs share.
import type { Machine } from "../config/machine";
import { clusterAccess, type FileHashes, type OfCluster } from "../config/resource-inputs";
import { input } from "../config/schema/builders";
import { parse } from "../config/schema/parse";
import { sshSchema } from "../config/schema/ssh";
import { type ClusterSettings, type ParsedCluster, parsePartOfCluster } from "../config/settings";
import { type Bag, entryOf, omit } from "../config/values/objects";
import { isUnknown, UNKNOWN } from "../config/values/unknown";
import type { Named } from "../pulumi/definition";
import { perRun, type Run } from "../runtime/run";

const OWN_KEYS = ["name", "resourceUrn", "secretPaths", "__provider"];

/** Every node sends the same arguments. */
const parsedClusters = perRun(() => new Map<string, ParsedCluster>());

export const fileHashesOf = perRun((): FileHashes => new Map());

export function clusterOf(run: Run, raw: Named & Bag): ParsedCluster {
  const { name, ...args } = raw.cluster as Bag & { name: string };
  return entryOf(parsedClusters(run), JSON.stringify(raw.cluster), () => parsePartOfCluster(name, args));
}

export const ofCluster = (raw: Named & Bag, { name, settings }: ParsedCluster): OfCluster => ({
  clusterId: raw.clusterId as string,
  cluster: clusterAccess(name, settings),
});

/** A new one has a resource look at the cluster again. It stays when `restore` is taken out, which so changes nothing. */
export function restoreIdOf(
  { restore }: ClusterSettings,
  olds: { restoreId?: string } | undefined,
): string | undefined {
  return isUnknown(restore) ? UNKNOWN : (restore?.id ?? olds?.restoreId);
}

export const argumentsOf = (raw: Bag, ...others: string[]): Bag => omit(raw, [...OWN_KEYS, ...others]);

const OBSERVED = ["identity", "uid"];

/**
 * While a Host or node is updated, a preview knows none of what it observed. That stays the same as long as
 * its id does, so the old values stand in, and dependents show no false change.
 */
export function machineOf<M extends Machine>(raw: unknown, olds: M[] = []): M {
  const given = raw as M;

  const old = olds.find(({ hostId }) => hostId === given.hostId) as Bag | undefined;
  const known = Object.entries(given as unknown as Bag).map(([key, value]) => [
    key,
    isUnknown(value) && OBSERVED.includes(key) ? (old?.[key] ?? value) : value,
  ]);
  const ssh =
    Object.keys(given.ssh ?? {}).length > 0 ? parse(input(sshSchema), given.ssh, `ssh of "${given.name}"`) : undefined;
  return { ...(Object.fromEntries(known) as M), ssh };
}

/** Sorted, since their order in the program means nothing once they have joined. */
export const machinesOf = <M extends Machine>(raw: unknown, olds?: M[]): M[] =>
  (raw as unknown[]).map((machine) => machineOf(machine, olds)).sort((a, b) => a.name.localeCompare(b.name, "en"));

/** Under an upstream deleteBeforeReplace, diff is called without check, and a whole list may be unknown. */
export const listOrNone = <T>(list: T[]): T[] => (Array.isArray(list) ? list : []);

export function membershipPlan(olds: Machine[], news: Machine[], what: string): string[] {
  const lacking = (list: Machine[], from: Machine[]): Machine[] =>
    list.filter(({ hostId }) => !from.some((other) => other.hostId === hostId));
  return [
    ...lacking(news, olds).map(({ name }) => `add ${what} ${name}`),
    ...lacking(olds, news).map(({ name }) => `drop ${what} ${name}`),
  ];
}
