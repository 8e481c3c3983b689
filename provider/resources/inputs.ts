// Reads the parts that several resources' inputs share.
import type { Machine } from "../config/machine";
import { type Bag, omit } from "../config/objects";
import { input } from "../config/schema/builders";
import { parse } from "../config/schema/parse";
import { sshSchema } from "../config/schema/ssh";
import { clusterSettings, type ClusterSettings } from "../config/settings";
import { isUnknown } from "../config/unknown";
import type { Named } from "../pulumi/definition";

export const OWN_KEYS = ["name", "resourceUrn", "secretPaths", "__provider"];

export function clusterOf(raw: Named & Bag): { name: string; settings: ClusterSettings } {
  const { name, ...args } = raw.cluster as Bag & { name: string };
  return { name, settings: clusterSettings(name, args) };
}

export const argumentsOf = (raw: Bag, ...others: string[]): Bag => omit(raw, [...OWN_KEYS, ...others]);

/**
 * While a Host or node is updated, a preview knows none of what it observed. That stays the same as long as
 * its id does, so the old values stand in, and dependents show no false change.
 */
export function machineOf<M extends Machine>(raw: unknown, olds: M[] = []): M {
  const given = raw as M;
  const old = olds.find(({ hostId }) => hostId === given.hostId) as Bag | undefined;
  const known = Object.entries(given as unknown as Bag).map(([key, value]) => [
    key,
    isUnknown(value) && key !== "ssh" && key !== "address" ? (old?.[key] ?? value) : value,
  ]);
  const ssh = given.ssh ? parse(input(sshSchema), given.ssh, `ssh of "${given.name}"`) : undefined;
  return { ...(Object.fromEntries(known) as M), ssh };
}

/** Sorted, since their order in the program means nothing once they have joined. */
export const machinesOf = <M extends Machine>(raw: unknown, olds?: M[]): M[] =>
  (raw as unknown[]).map((machine) => machineOf(machine, olds)).sort((a, b) => a.name.localeCompare(b.name, "en"));

/** Under an upstream deleteBeforeReplace, diff is called without check, and a whole list may be unknown. */
export const listOrNone = <T>(list: T[]): T[] => (Array.isArray(list) ? list : []);

export function rosterPlan(olds: Machine[], news: Machine[], what: string): string[] {
  const lacking = (list: Machine[], from: Machine[]): Machine[] =>
    list.filter(({ hostId }) => !from.some((other) => other.hostId === hostId));
  return [
    ...lacking(news, olds).map(({ name }) => `add ${what} ${name}`),
    ...lacking(olds, news).map(({ name }) => `drop ${what} ${name}`),
  ];
}
