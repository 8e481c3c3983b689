// Reads a program's settings back from the files that were rendered for a machine, by this or an earlier release.
import { surplus } from "../config/inheritance";
import { certificatesIn } from "../config/values/credentials";
import { type Bag, isBag } from "../config/values/objects";
import { readToml } from "../config/values/toml";
import type { Kept } from "../stored/adopted-settings";
import { backupSettingsIn } from "../stored/backup-script";

/** Starts the record of what was merged into containerd's configuration, and is followed by the hosts whose logins we set. */
export const LOGINS = "# logins: ";

/** The text of each file, or "" if the machine lacks it. */
export interface InstalledFiles {
  /** Our hosts.toml files, as `sectionsIn` reads them, by registry. */
  mirrors: string;
  containerd: string;
  trustedCAs: string;
  /** Any text if a proxy is set. The file itself is not read, since it holds a login. */
  proxy: string;
  bootScript: string;
  sysctls: string;
  backupScript: string;
  backupTimer: string;
}

export const loginsIn = (applied: string): string[] =>
  applied
    .replace(/\n[^]*/, "")
    .slice(LOGINS.length)
    .match(/\S+/g) ?? [];

/** A damaged file has no settings. The step that manages it says so, without quoting it. */
function tableIn(toml: string): Bag {
  try {
    return readToml(toml);
  } catch {
    return {};
  }
}

export function mirrorsIn(hostsToml: string): string[] {
  const { host } = tableIn(hostsToml);
  return isBag(host) ? Object.keys(host) : [];
}

/** By name: the sections of a text in which each begins with a record separator (U+001E), its name and a newline. */
export const sectionsIn = (text: string): Record<string, string> =>
  Object.fromEntries(
    text
      .split("\u001e")
      .slice(1)
      .map((part) => [part.slice(0, part.indexOf("\n")), part.slice(part.indexOf("\n") + 1)]),
  );

function backupIn(script: string, timer: string): Kept["backup"] {
  const { directory = "", ...rest } = backupSettingsIn(script);
  return { directory, schedule: /^OnCalendar=(.+)$/m.exec(timer)?.[1], ...rest };
}

export function installedIn(files: InstalledFiles): Kept {
  const aliases = [...files.bootScript.matchAll(/(?<=^|')([\da-f.:]+) (\S+) # pulumi-kubeadm(?=$|')/gim)];
  const containerdConfig = files.containerd.slice(files.containerd.indexOf("\n") + 1);
  const found: Kept = {
    mirrors: sectionsIn(files.mirrors),
    logins: Object.fromEntries(loginsIn(files.containerd).map((host) => [host, true])),
    containerdConfig: Object.keys(tableIn(containerdConfig)).length > 0 ? containerdConfig : undefined,
    trustedCAs: certificatesIn(files.trustedCAs),
    proxy: files.proxy ? true : undefined,
    hostAliases: Object.fromEntries(aliases.map(([, address = "", name = ""]) => [name, address])),
    sysctls: Object.fromEntries(
      [...files.sysctls.matchAll(/^-?(\S+) = (.*)$/gm)].map(([, name = "", value = ""]) => [name, value]),
    ),
    kernelModules: Object.fromEntries(
      [...files.bootScript.matchAll(/\|\| modprobe '(.+)'$/gm)].map(([, name = ""]) => [name, true]),
    ),
    allowsSwap: files.bootScript && !files.bootScript.includes("swapoff -a") ? true : undefined,
    backup: files.backupTimer ? backupIn(files.backupScript, files.backupTimer) : undefined,
  };
  return surplus({ ...found }, { backup: {} });
}
