import { entryOf } from "./objects";

/**
 * Flags in the user's order, each "--name=value". An entry "!name" stands for a `null`: it removes that flag from
 * weaker layers.
 */
export type Flags = string[];

/** For a value that the schema has parsed as flags: false if it is unset, or unknown in a preview. */
export const areKnownFlags = (value: unknown): value is Flags => Array.isArray(value);

export const spelledName = (flag: string): string => /^(?:--?|!)([^=]*)/.exec(flag)?.[1] ?? flag;
/** Kubernetes' components read an underscore in a flag's name as a dash. */
export const flagName = (flag: string): string => spelledName(flag).replaceAll("_", "-");
export const flagValue = (flag: string): string => (flag.includes("=") ? flag.slice(flag.indexOf("=") + 1) : "true");
export const isRemoval = (flag: string): boolean => flag.startsWith("!");
export const setFlags = (flags: Flags = []): Flags => flags.filter((flag) => !isRemoval(flag));

export function byName(flags: Flags): Map<string, Flags> {
  const groups = new Map<string, Flags>();
  for (const flag of flags) entryOf(groups, flagName(flag), () => []).push(flag);
  return groups;
}

export function flagsFromEntries(entries: { name: string; value?: string | string[] | null }[]): Flags {
  return entries.flatMap(({ name, value }) => {
    if (value === undefined) return [];
    return value === null ? [`!${name}`] : [value].flat().map((one) => `--${name}=${one}`);
  });
}

/** Every value of a name comes from the strongest layer that has that name. */
export function overlayFlags(weak: Flags, strong: Flags): Flags {
  const named = new Set(strong.map(flagName));
  return [...weak.filter((flag) => !named.has(flagName(flag))), ...strong];
}

export const isFlagsKey = (key: string): boolean => key === "extraArgs" || key === "kubeletExtraArgs";

export interface FlagSources {
  /** Flags that the cluster depends on. The user cannot override them. */
  managed: Flags;
  /** Flags that apply unless the user sets the same name. */
  defaults: Flags;
  /** Flags that someone else added to the running component. */
  foreign: Flags;
  user: Flags;
}

export const withoutNamesOf = (flags: Flags, others: Flags): Flags => {
  const names = new Set(others.map(flagName));
  return flags.filter((flag) => !names.has(flagName(flag)));
};

/** Compares names only, so that repeats of a flag keep their order. */
const compareNames = (a: string, b: string): number =>
  Number(flagName(a) > flagName(b)) - Number(flagName(a) < flagName(b));

/** The managed, default and foreign flags sorted by name, followed by the user's flags in the user's order. */
export function mergeFlags({ managed, defaults, foreign, user }: FlagSources): Flags {
  const users = setFlags(withoutNamesOf(user, managed));
  const displaced = users.some((flag) => flagName(flag) === "authorization-config") ? ["--authorization-mode"] : [];
  const ours = [...managed, ...withoutNamesOf(defaults, [...managed, ...users, ...displaced])];
  return [...[...ours, ...withoutNamesOf(foreign, [...managed, ...defaults, ...user])].sort(compareNames), ...users];
}

export const valuesOf = (flags: Flags | undefined, name: string): string[] =>
  (flags ?? []).filter((flag) => flag.startsWith("-") && flagName(flag) === name).map(flagValue);

/** The value of a single-valued flag. If the flag is repeated, the last value wins. */
export const valueOf = (flags: Flags | undefined, name: string): string | undefined => valuesOf(flags, name).at(-1);
