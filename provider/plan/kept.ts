// Settings that an earlier Pulumi program left on an adopted machine. Each stays until the new program sets it.
import { DEFAULT_DIRECTORY, namedBackup, type ScheduledBackup, type StoredBackup } from "../config/backup";
import type { HostSettings } from "../config/host";
import { underlay, unnamed } from "../config/inheritance";
import { loginHosts } from "../config/render/containerd";
import { asJson, type Bag, isBag, mapValues, omit } from "../config/values/objects";
import { mergeToml, readToml, writeToml } from "../config/values/toml";
import type { Kept } from "../stored/adopted-settings";

/** Those of the kept settings that the new program sets. In a map, only the keys matter. */
export type NamedSettings = Partial<Record<Exclude<keyof Kept, "containerdConfig">, unknown>> &
  Pick<Kept, "containerdConfig">;

type Install = HostSettings["cluster"]["install"];

export const namedMirrors = ({ registries }: Install): NamedSettings => ({
  mirrors: mapValues(registries, ({ mirrors }) => mirrors),
});

export const namedInContainerd = ({ registries, containerdConfig }: Install): NamedSettings => ({
  logins: loginHosts(registries),
  containerdConfig,
});

export const namedAtBoot = ({ hostAliases, allowsSwap, sysctls, kernelModules = [] }: HostSettings): NamedSettings => ({
  hostAliases,
  sysctls,
  kernelModules: Object.fromEntries(kernelModules.map((name) => [name, true])),
  allowsSwap: allowsSwap || undefined,
});

export function namedByHost(host: HostSettings): NamedSettings {
  const { install } = host.cluster;
  const { proxy, trustedCAs } = install;
  return { ...namedMirrors(install), ...namedInContainerd(install), ...namedAtBoot(host), proxy, trustedCAs };
}

/** Unlike `unnamed`, keeps an empty list or table, which is a setting to containerd. */
function unnamedInToml(table: Bag, named: Bag): Bag {
  const kept = Object.entries(table).flatMap(([key, value]): [string, unknown][] => {
    if (!Object.hasOwn(named, key)) return [[key, value]];
    const rest = isBag(value) && isBag(named[key]) ? unnamedInToml(value, named[key]) : {};
    return Object.keys(rest).length > 0 ? [[key, rest]] : [];
  });
  return Object.fromEntries(kept);
}

function unnamedContainerdConfig(kept?: string, named?: string): string | undefined {
  if (!kept || !named) return kept;
  const rest = unnamedInToml(readToml(kept), readToml(named));
  return Object.keys(rest).length > 0 ? writeToml(rest) : undefined;
}

/** `kept`, without the settings that the new program sets. */
export function stillKept(kept: Kept, named: NamedSettings): Kept {
  const rest: Kept = unnamed(omit(kept, ["containerdConfig"]), named);
  // If the program took over the backup directory and has since dropped `backup`, none of the kept settings stays.
  const hasEndedBackups = "backup" in named && !named.backup && rest.backup?.directory === undefined;
  return asJson({
    ...rest,
    backup: hasEndedBackups ? undefined : rest.backup,
    containerdConfig: unnamedContainerdConfig(kept.containerdConfig, named.containerdConfig),
  });
}

export const withKeptContainerdConfig = ({ containerdConfig: kept }: Kept, own: string): string => mergeToml(kept, own);

/** The program's settings, over the kept ones, over the defaults. Undefined if the machine takes no backups. */
export function withKeptBackup({ backup: kept }: Kept, own: StoredBackup | undefined): ScheduledBackup | undefined {
  if (own === false || (!own && !kept?.directory)) return undefined;
  const defaults = { directory: DEFAULT_DIRECTORY, schedule: own?.defaultSchedule ?? "daily" };
  const named = namedBackup(own);
  if (kept?.directory === "" && !named) return undefined;
  const backup = underlay(underlay(defaults, kept ?? {}), named || {}) as ScheduledBackup;
  return { ...backup, directory: backup.directory || DEFAULT_DIRECTORY };
}
