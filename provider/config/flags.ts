/**
 * Flags in the user's order, each "--name=value". An entry "!name" is a `null`: it takes that flag away
 * from weaker layers.
 */
export type Flags = string[];

export const flagName = (flag: string): string => /^(?:--?|!)([^=]*)/.exec(flag)?.[1] ?? flag;
export const flagValue = (flag: string): string => (flag.includes("=") ? flag.slice(flag.indexOf("=") + 1) : "true");
export const isRemoval = (flag: string): boolean => flag.startsWith("!");
export const setFlags = (flags: Flags = []): Flags => flags.filter((flag) => !isRemoval(flag));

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
