import { createHash, randomUUID } from "node:crypto";
import { posix } from "node:path";
import { setImmediate } from "node:timers/promises";
import type { Remote } from "./remote";
import { lines, type Script, sh } from "../scripts/script";

export interface HostFile {
  path: string;
  content: string;
  /** Octal; 644 unless given. */
  mode?: string;
}

export const sha256 = (content: string | Buffer): string => createHash("sha256").update(content).digest("hex");

/** The dot keeps the kubelet and containerd from loading it. */
export const draftOf = (path: string): string => posix.join(posix.dirname(path), `.${posix.basename(path)}.draft`);

/** Readers see the old file or the new, never a part. */
export function writeFile({ path, content, mode = "644" }: HostFile): Script {
  const draft = draftOf(path);
  // printf is a builtin, so the content never reaches a command line.
  return sh`mkdir -p ${posix.dirname(path)}
    (umask 077; rm -f ${draft}; printf %s ${content} >${draft})
    chmod ${mode} ${draft}; sync ${draft}; mv -fT ${draft} ${path}`;
}

/** Succeeds if the file is there with this content and mode. */
export const hasFile = ({ path, content, mode = "644" }: HostFile): Script =>
  sh`{ [ -f ${path} ] && [ "$(sha256sum <${path})$(stat -Lc %a ${path})" = ${`${sha256(content)}  -${parseInt(mode, 8).toString(8)}`} ]; } 2>/dev/null`;

export const writeChanged = (files: HostFile[] = []): Script =>
  lines(files.map((file) => sh`${hasFile(file)} || { ${writeFile(file)}; }`));

const batches = new WeakMap<Remote, { scripts: Script[]; printed: Promise<string[]> }>();

async function runBatch(remote: Remote, scripts: Script[]): Promise<string[]> {
  await setImmediate();
  batches.delete(remote);
  const between = randomUUID();
  const each = scripts.map(
    (script) => sh`(set -e; ${script}
) 2>/dev/null; printf %s ${between}`,
  );
  return (await remote.run("read its state", lines([sh`set +e`, ...each]))).split(between);
}

/** What a script that only reads prints, or has printed when it fails. All that are asked for together share a round trip. */
export async function look(remote: Remote, script: Script): Promise<string> {
  if (!batches.has(remote)) {
    const scripts: Script[] = [];
    batches.set(remote, { scripts, printed: runBatch(remote, scripts) });
  }
  const { scripts, printed } = batches.get(remote)!;
  const index = scripts.push(script) - 1;
  return (await printed)[index]!;
}

export const holds = async (remote: Remote, test: Script): Promise<boolean> =>
  (await look(
    remote,
    sh`(${test}
) >/dev/null; echo yes`,
  )) !== "";

export async function gather<K extends string>(remote: Remote, scripts: Record<K, Script>): Promise<Record<K, string>> {
  const entries = Object.entries<Script>(scripts).map(async ([key, script]) => [key, await look(remote, script)]);
  return Object.fromEntries(await Promise.all(entries)) as Record<K, string>;
}

export const nonEmptyLines = (text: string): string[] => text.split("\n").filter(Boolean);

const NO_SUCH_FILE = /: No such file or directory$/;

/** Only the kernel's own word makes a file absent. Any other failure to read it is an error. */
export async function readIfExists(remote: Remote, path: string): Promise<string | undefined> {
  const printed = await look(remote, sh`if cat ${path} 2>&1; then printf 0; else printf 1; fi`);
  const text = printed.slice(0, -1);
  if (printed.endsWith("0")) return text;
  if (NO_SUCH_FILE.test(text.trimEnd())) return undefined;
  // What came before the failure is the file's content, which may be secret.
  throw remote.error(`cannot read ${path}`, /: ([^:\n]*)\n$/.exec(text)?.[1]);
}

/** Those of `paths` that exist. A path that cannot be looked at is an error. */
export async function existingPaths(remote: Remote, paths: string[]): Promise<string[]> {
  const printed = nonEmptyLines(await look(remote, sh`ls -d ${paths} 2>&1 || true`));
  const failure = printed.find((line) => !paths.includes(line) && !NO_SUCH_FILE.test(line));
  if (failure || printed.length < paths.length) throw remote.error(`cannot look for ${paths.join(", ")}`, failure);
  return paths.filter((path) => printed.includes(path));
}
