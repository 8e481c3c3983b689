// Shell that writes and compares files.
import { createHash } from "node:crypto";
import { posix } from "node:path";
import { lines, type Script, sh } from "./script";

export interface HostFile {
  path: string;
  content: string;
  /** Octal; 644 unless given. */
  mode?: string;
}

export const sha256 = (content: string | Buffer): string => createHash("sha256").update(content).digest("hex");

/** The dot keeps the kubelet and containerd from loading a half-written file. */
const draftOf = (path: string): string => posix.join(posix.dirname(path), `.${posix.basename(path)}.draft`);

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
