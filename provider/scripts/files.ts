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

// printf is a builtin, so the content never reaches a command line.
function writeDraft({ path, content }: HostFile): Script {
  const [dir, draft] = [posix.dirname(path), draftOf(path)];
  return sh`[ -d ${dir} ] || mkdir -p ${dir}
    (umask 077; [ ! -e ${draft} ] && [ ! -L ${draft} ] || rm -f ${draft}; printf %s ${content} >${draft})`;
}

const modeOf = ({ mode = "644" }: HostFile): string => mode;

/** Readers see the old file or the new, never a part. */
export function writeFile(file: HostFile): Script {
  const draft = draftOf(file.path);
  return sh`${writeDraft(file)}
    chmod ${modeOf(file)} ${draft}; sync ${draft}; mv -fT ${draft} ${file.path}`;
}

/** Succeeds if the file is there with this content and mode. */
export const hasFile = ({ path, content, mode = "644" }: HostFile): Script =>
  sh`{ [ -f ${path} ] && [ "$(sha256sum <${path})$(stat -Lc %a ${path})" = ${`${sha256(content)}  -${parseInt(mode, 8).toString(8)}`} ]; } 2>/dev/null`;

/** Like `writeFile`, for each file that differs. Those of one mode share a chmod and a sync. */
export function writeChanged(files: HostFile[] = []): Script {
  const ofMode = (mode: string): Script =>
    lines([
      sh`(set --`,
      ...files
        .filter((file) => modeOf(file) === mode)
        .map((file) => sh`${hasFile(file)} || { ${writeDraft(file)}; set -- "$@" ${draftOf(file.path)}; }`),
      sh`[ $# = 0 ] || { chmod ${mode} "$@"; sync "$@"; }`,
      sh`for draft; do name=\${draft##*/.}; mv -fT "$draft" "\${draft%/*}/\${name%.draft}"; done)`,
    ]);
  return lines([...new Set(files.map(modeOf))].map(ofMode));
}
