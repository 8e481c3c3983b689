import { createHash } from "node:crypto";
import { posix } from "node:path";
import type { Remote } from "./remote";
import { lines, type Script, sh } from "./script";

export interface HostFile {
  path: string;
  content: string;
  /** Octal; 644 unless given. */
  mode?: string;
}

export const sha256 = (content: string | Buffer): string => createHash("sha256").update(content).digest("hex");

/** Readers see the old file or the new, never a part. The dot keeps the kubelet and containerd from loading the draft. */
export function writeFile({ path, content, mode = "644" }: HostFile): Script {
  const draft = posix.join(posix.dirname(path), `.${posix.basename(path)}.draft`);
  // printf is a builtin, so the content never reaches a command line.
  return sh`mkdir -p ${posix.dirname(path)}
    (umask 077; rm -f ${draft}; printf %s ${content} >${draft})
    chmod ${mode} ${draft}; sync ${draft}; mv -fT ${draft} ${path}`;
}

/** Succeeds if the file is there with this content and mode. */
export const hasFile = ({ path, content, mode = "644" }: HostFile): Script =>
  sh`[ "$(sha256sum 2>/dev/null <${path})$(stat -Lc %a ${path} 2>/dev/null)" = ${`${sha256(content)}  -${parseInt(mode, 8).toString(8)}`} ] 2>/dev/null`;

/** Runs several scripts in one round trip, and returns what each printed. One that fails gives what it printed so far. */
export async function gather<K extends string>(remote: Remote, scripts: Record<K, Script>): Promise<Record<K, string>> {
  const entries = Object.entries<Script>(scripts);
  const printed = await remote.run(
    "read its state",
    lines(
      entries.map(
        ([, script]) => sh`(${script}
    ) 2>/dev/null | base64 -w 0; echo`,
      ),
    ),
  );
  const values = printed.split("\n").map((line) => Buffer.from(line, "base64").toString());
  return Object.fromEntries(entries.map(([key], index) => [key, values[index]])) as Record<K, string>;
}

export const nonEmptyLines = (text: string): string[] => text.split("\n").filter(Boolean);
