// Read-only commands on a machine, batched into one round trip.
import { randomUUID } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { z } from "zod";
import { entryOf } from "../config/values/objects";
import { lines, type Script, sh } from "../scripts/script";
import { parseJson } from "../stored/json";
import type { Remote } from "./remote";
import { perRun } from "./run";

/** A function makes its script only when the batch is sent. */
type Read = Script | (() => Script);

/** The reads that wait to be sent to each machine. */
const batches = perRun(() => new Map<Remote, { scripts: Read[]; printed: Promise<string[]> }>());

async function runBatch(remote: Remote, scripts: Read[]): Promise<string[]> {
  await setImmediate();
  batches(remote.task.run).delete(remote);
  fileBatches(remote.task.run).delete(remote);
  const between = randomUUID();
  const each = scripts.map(
    (script) => sh`(set -e; ${typeof script === "function" ? script() : script}
) 2>/dev/null; printf %s ${between}`,
  );
  return (await remote.read(lines([sh`set +e`, ...each]))).split(between);
}

/** Returns a read-only script's output, even if the script fails. Calls made in the same tick share a round trip. */
export async function look(remote: Remote, script: Read): Promise<string> {
  const { run } = remote.task;
  run.signal.throwIfAborted();
  const { scripts, printed } = entryOf(batches(run), remote, () => {
    const waiting: Read[] = [];
    return { scripts: waiting, printed: run.outsideDeadlines(() => runBatch(remote, waiting)) };
  });

  const index = scripts.push(script) - 1;
  return (await printed)[index] ?? "";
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

/** Rust's coreutils add the error's number. */
const NO_SUCH_FILE = /: No such file or directory( \(os error 2\))?$/;

/** cat prints this file's one line, which is random, between the files that are asked for. */
const SEPARATOR_FILE = "/proc/sys/kernel/random/boot_id";

/** The paths that wait for one cat on each machine. */
const fileBatches = perRun(() => new Map<Remote, { paths: string[]; parts: Promise<string[]> }>());

/** Gives the content of each of `paths`, and then cat's complaints. */
async function catAll(remote: Remote, paths: string[]): Promise<string[]> {
  const printed = await look(remote, () => {
    const files = [SEPARATOR_FILE, ...paths.flatMap((path) => [path, SEPARATOR_FILE])];
    return sh`{ complaints=$(cat ${files} 2>&1 >&3) || [ "$complaints" ]; } 3>&1; printf '%s\n' "$complaints"`;
  });
  const [separator] = /^[\da-f-]{36}\n/.exec(printed) ?? [];
  return separator ? printed.split(separator).slice(1) : [];
}

/** Only "No such file or directory" means that a file is absent. Any other failure to read it is an error. */
export async function readIfExists(remote: Remote, path: string): Promise<string | undefined> {
  remote.task.run.signal.throwIfAborted();
  const open = fileBatches(remote.task.run);
  const begin = (): { paths: string[]; parts: Promise<string[]> } => {
    const paths: string[] = [];
    return { paths, parts: catAll(remote, paths) };
  };
  // cat quotes an unusual name in its complaint, so such a file is read by itself.
  const isPlain = /^[\w./-]+$/.test(path);
  const batch = isPlain ? entryOf(open, remote, begin) : begin();
  const index = batch.paths.includes(path) ? batch.paths.indexOf(path) : batch.paths.push(path) - 1;
  const parts = await batch.parts;
  const complaints =
    parts.length === batch.paths.length + 1 && parts.at(-1)!.endsWith("\n") && nonEmptyLines(parts.at(-1)!);
  if (!complaints) throw remote.error(`cannot read ${path}`);
  const isOfAnother = (line: string): boolean =>
    batch.paths.some((other) => other !== path && line.startsWith(`cat: ${other}: `));
  const [failure] = complaints.filter((line) => !isOfAnother(line));
  if (!failure) return parts[index];
  if (NO_SUCH_FILE.test(failure) && (!isPlain || failure.startsWith(`cat: ${path}: `))) return undefined;
  throw remote.error(`cannot read ${path}`, /: ([^:]*)$/.exec(failure)?.[1]);
}

/** Those of `paths` that exist. A path that cannot be looked at is an error. */
export async function existingPaths(remote: Remote, paths: string[]): Promise<string[]> {
  const printed = nonEmptyLines(await look(remote, sh`ls -d ${paths} 2>&1 || true`));
  const failure = printed.find((line) => !paths.includes(line) && !NO_SUCH_FILE.test(line));
  if (failure || printed.length < paths.length) throw remote.error(`cannot look for ${paths.join(", ")}`, failure);
  return paths.filter((path) => printed.includes(path));
}

/** A JSON file of ours. `next` says what to do about one that is damaged. */
export async function readJsonFile<T>(
  remote: Remote,
  path: string,
  schema: z.ZodType<T>,
  next = "Undo the edit to it, or restore it from a backup.",
): Promise<T | undefined> {
  const text = await readIfExists(remote, path);
  if (text === undefined) return undefined;
  const content = parseJson(schema, text);
  if (content === undefined)
    throw remote.error(`cannot read ${path}`, "it is not the JSON that was written there", next);
  return content;
}
