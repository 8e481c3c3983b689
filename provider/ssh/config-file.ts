// OpenSSH's configuration and known_hosts files, read by OpenSSH's own programs.
import { execFile, spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { homedir, tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import type { Ssh } from "../config/schema/ssh";
import { entryOf } from "../config/values/objects";

const LIMIT_MS = 60_000;

export const withHome = (path: string): string => path.replace(/^~(?=\/)/, homedir());

export const USER_CONFIG = "~/.ssh/config";
const SYSTEM_CONFIG = "/etc/ssh/ssh_config";

/** By each option's name in lower case: its values. */
export type HostOptions = Map<string, string[]>;

async function printed(program: string, args: string[]): Promise<string> {
  try {
    return (await promisify(execFile)(program, args, { timeout: LIMIT_MS })).stdout;
  } catch (error) {
    const { code, stderr } = error as { code?: unknown; stderr?: string };
    // This is how ssh-keygen says that it has found nothing.
    if (code === 1 && !stderr) return "";
    const because = code === "ENOENT" ? `OpenSSH's ${program} is not installed` : stderr?.trim();
    throw new Error(because || `${program} did not finish`, { cause: error });
  }
}

/** Gives `use` a file with that text, for as long as it runs. */
async function withFile<T>(text: string, use: (file: string) => Promise<T>): Promise<T> {
  const dir = await mkdtemp(join(tmpdir(), "pulumi-kubeadm-ssh-"));
  try {
    await writeFile(join(dir, "file"), text);
    return await use(join(dir, "file"));
  } finally {
    await rm(dir, { recursive: true });
  }
}

/** As with ssh, the user's file may be absent and the system's follows it, but a file that is named stands alone. */
async function configText(configFile: string | true): Promise<{ path: string; text: string }> {
  const path = withHome(configFile === true ? USER_CONFIG : configFile);
  const own = configFile === true && !existsSync(path) ? "" : new TextDecoder().decode(await readFile(path));
  return { path, text: configFile === true ? `${own}\nHost *\nInclude ${SYSTEM_CONFIG}` : own };
}

/** What `ssh` would use for `host`. Where the file names no user, that is root, and not the local user. */
export async function optionsFor(configFile: string | true, host: string, { user, port }: Ssh): Promise<HostOptions> {
  const { path, text } = await configText(configFile);
  const given = [...(user ? ["-l", user] : []), ...(port ? ["-p", String(port)] : [])];
  const list = (ending: string): Promise<HostOptions> =>
    withFile(`${text}\n${ending}\n`, async (copy) => {
      const listing = await printed("ssh", ["-G", "-T", "-F", copy, ...given, "--", host]).catch((error: Error) => {
        throw new Error(error.message.replaceAll(copy, path));
      });
      const options: HostOptions = new Map();
      for (const [, name = "", value = ""] of listing.matchAll(/^(\S+) (.*?)\r?$/gm))
        entryOf(options, name, () => []).push(value);
      return options;
    });
  const options = await list("");
  const [found] = options.get("user") ?? [];
  return found !== "root" && found === userInfo().username ? list("Host *\nUser root") : options;
}

/** `file` is that of RevokedHostKeys: a list of public keys, or a binary revocation list. A handshake cannot wait, so this blocks. */
export function isRevoked(file: string, hostKey: string): boolean {
  const text = readFileSync(file, "latin1");
  if (!text.startsWith("SSHKRL\n"))
    return text.split("\n").some((line) => !/^\s*#/.test(line) && line.includes(hostKey.split(" ")[1]!));
  const query = 'printf "%s\\n" "$2" | ssh-keygen -Q -f "$1" /dev/stdin';
  const { status, stdout, stderr } = spawnSync("sh", ["-c", query, "sh", file, hostKey], {
    encoding: "utf8",
    timeout: LIMIT_MS,
  });
  if (status !== 0 && !stdout?.includes("REVOKED")) throw new Error(stderr?.trim() || "ssh-keygen did not run");
  return status !== 0;
}

/** What a KnownHostsCommand prints. */
export const printedBy = (command: string): Promise<string> => printed("sh", ["-c", `${command} || exit 2`]);

export interface KnownKeys {
  /** Each as "type base64". */
  trusted: string[];
  revoked: string[];
}

/** `lists` are the values of UserKnownHostsFile and its like. `ssh -G` does not quote a path that has a space. */
export async function knownKeys(lists: string[], name: string, moreLines?: string): Promise<KnownKeys> {
  const files = lists.flatMap((list) => list.split(/ (?=[/~])/).map(withHome)).filter(existsSync);
  const find = (file: string): Promise<string> => printed("ssh-keygen", ["-F", name, "-f", file]);
  const found = (await Promise.all([...files.map(find), moreLines ? withFile(moreLines, find) : ""])).join("\n");
  const entries = [...found.matchAll(/^(?:(@\S+)\s+)?[^#@\s]\S*\s+(\S+)\s+(AAAA\S+)/gm)];
  const marked = (marker?: string): string[] =>
    entries.filter((entry) => entry[1] === marker).map(([, , type, base64]) => `${type} ${base64}`);
  return { trusted: marked(), revoked: marked("@revoked") };
}
