// The user's `files`. Each has an entry on the host, so that one taken out of the program is taken off the machine.
import { posix } from "node:path";
import { EXTERNAL_ETCD_FILES, RECORD_DIR } from "../../config/paths";
import type { HostFile as UserFile } from "../../config/schema/node";
import { gather, hasFile, nonEmptyLines, sha256, writeFile } from "../../ssh/files";
import { lines, type Script, sh } from "../../ssh/script";
import { isControlPlane, type NodeContext } from "../node/context";
import type { Need, Part } from "./transaction";

const ENTRIES_DIR = `${RECORD_DIR}/files`;
const stemOf = (path: string): string => `${ENTRIES_DIR}/${sha256(path).slice(0, 16)}`;

function filesOf(context: NodeContext): Record<string, UserFile> {
  const external = isControlPlane(context) ? context.cluster.etcd.external : undefined;
  if (!external) return context.settings.files;
  return {
    ...context.settings.files,
    [EXTERNAL_ETCD_FILES.caFile]: { content: external.caCert },
    [EXTERNAL_ETCD_FILES.certFile]: { content: external.clientCert },
    [EXTERNAL_ETCD_FILES.keyFile]: { content: external.clientKey },
  };
}

/** Given $stem and $path. A file that was there before ours comes back. */
const giveBack = sh`if [ -e "$stem.original" ] || [ -L "$stem.original" ]; then mv -fT "$stem.original" "$path"; else rm -f "$path"; fi; rm "$stem.entry"`;

export const removeAllFiles = sh`for entry in ${ENTRIES_DIR}/*.entry; do
  [ -e "$entry" ] || continue
  stem=\${entry%.entry}; path=$(cut -d ' ' -f 2- "$entry"); ${giveBack}
done`;

function writing(path: string, { content, mode = "600", restart = [] }: UserFile): { isThere: Script; part: Part } {
  const stem = stemOf(path);
  const entry = { path: `${stem}.entry`, content: `${restart.join(",") || "-"} ${path}\n` };
  const apply = sh`[ ! -d ${path} ] || { printf '%s\n' ${`${path} is a folder.`}; exit 1; }
    mkdir -p -m 700 ${ENTRIES_DIR}; mkdir -p ${posix.dirname(path)}
    [ -e ${entry.path} ] || [ ! -e ${path} ] || cp -a ${path} ${stem}.original
    ${writeFile(entry)}; ${writeFile({ path, content, mode })}`;
  return {
    isThere: sh`${hasFile({ path, content, mode })} && [ -e ${entry.path} ]`,
    part: { alters: [path, entry.path, `${stem}.original`], apply },
  };
}

const removing = (path: string): Part => ({
  alters: [path, `${stemOf(path)}.entry`, `${stemOf(path)}.original`],
  apply: sh`stem=${stemOf(path)}; path=${path}; ${giveBack}`,
});

export async function fileNeeds(context: NodeContext): Promise<Need & { restarts: Set<string> }> {
  const wanted = Object.entries(filesOf(context)).map(([path, file]) => ({
    path,
    restart: file.restart ?? [],
    ...writing(path, file),
  }));
  const seen = await gather(context.remote, {
    entries: sh`cat ${ENTRIES_DIR}/*.entry`,
    differing: lines([sh`:`, ...wanted.map(({ path, isThere }) => sh`{ ${isThere}; } || printf '%s\n' ${path}`)]),
  });
  const written = wanted.filter(({ path }) => nonEmptyLines(seen.differing).includes(path));
  const removed = nonEmptyLines(seen.entries)
    .map((line) => ({ path: line.slice(line.indexOf(" ") + 1), restart: line.split(" ")[0]!.split(",") }))
    .filter(({ path }) => !wanted.some((file) => file.path === path));
  return {
    differences: [
      ...written.map(({ path }) => `${path} is missing or differs`),
      ...removed.map(({ path }) => `${path} is no longer wanted`),
    ],
    parts: [...written.map(({ part }) => part), ...removed.map(({ path }) => removing(path))],
    restarts: new Set([...written, ...removed].flatMap(({ restart }) => restart)),
  };
}
