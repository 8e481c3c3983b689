// Reads a program's settings back from the files that were rendered for a machine, by this or an earlier release.
import { surplus } from "../config/inheritance";
import { certificatesIn } from "../config/values/credentials";
import { type Bag, isBag } from "../config/values/objects";
import type { Kept } from "../stored/adopted-settings";
import { readToml } from "./kept";

/** Starts the record of what was merged into containerd's configuration, and is followed by the hosts whose logins we set. */
export const LOGINS = "# logins: ";

/** The text of each file, or "" if the machine lacks it. */
export interface InstalledFiles {
  /** Each of our hosts.toml, after a record separator (U+001E), its registry's name and a newline. */
  mirrors: string;
  containerd: string;
  trustedCAs: string;
  /** Only whether there is one. */
  proxy: string;
  bootScript: string;
  backupScript: string;
  backupTimer: string;
}

export const loginsIn = (applied: string): string[] => applied.split("\n")[0]!.slice(LOGINS.length).match(/\S+/g) ?? [];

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

/** One word as `sh` quotes it. */
const WORD = String.raw`'[^']*'(?:\\''[^']*')*`;
const DIRECTORY = new RegExp(String.raw`^tidy; mkdir -p ${WORD} (${WORD}); cd `, "m");
const UPLOAD = new RegExp(String.raw`echo "Saved \$archive"\nprintf '%s\\n' (${WORD}) >upload\n`);
const KEEP = /\| sort -r \| tail -n \+(\d+) \| xargs -r rm\n.*\n$/;

function backupIn(script: string, timer: string): Kept["backup"] {
  const word = (pattern: RegExp): string | undefined =>
    pattern.exec(script)?.[1]!.slice(1, -1).replaceAll("'\\''", "'");
  const keep = KEEP.exec(script)?.[1];
  return {
    directory: word(DIRECTORY) ?? "",
    schedule: /^OnCalendar=(.+)$/m.exec(timer)?.[1],
    keep: keep === undefined ? undefined : Number(keep),
    upload: word(UPLOAD),
  };
}

export function installedIn(files: InstalledFiles): Kept {
  const mirrors = files.mirrors
    .split("\u001e")
    .slice(1)
    .map((part) => [part.split("\n")[0]!, part.slice(part.indexOf("\n") + 1)] as const);
  const aliases = [...files.bootScript.matchAll(/(?<=^|')([\da-f.:]+) (\S+) # pulumi-kubeadm(?=$|')/gim)];
  const containerdConfig = files.containerd.slice(files.containerd.indexOf("\n") + 1);
  const found: Kept = {
    mirrors: Object.fromEntries(mirrors),
    logins: Object.fromEntries(loginsIn(files.containerd).map((host) => [host, true])),
    containerdConfig: Object.keys(tableIn(containerdConfig)).length > 0 ? containerdConfig : undefined,
    trustedCAs: certificatesIn(files.trustedCAs),
    proxy: files.proxy ? true : undefined,
    hostAliases: Object.fromEntries(aliases.map(([, address, name]) => [name!, address!])),
    allowsSwap: files.bootScript && !files.bootScript.includes("swapoff -a") ? true : undefined,
    backup: files.backupTimer ? backupIn(files.backupScript, files.backupTimer) : undefined,
  };
  return surplus({ ...found }, { backup: {} });
}
