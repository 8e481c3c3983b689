// The user's `files`. Each has an entry on the host, so that a file which leaves the program is removed there.
import { isControlPlane, type NodeContext } from "../clients/node-context";
import type { UserFile } from "../config/schema/node";
import { existingPaths, gather, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Need, Part } from "../runtime/transaction";
import { hasFile, sha256, writeFile } from "../scripts/files";
import { lines, type Script, sh, using } from "../scripts/script";
import { EXTERNAL_ETCD_FILES, RECORD_DIR } from "../stored/paths";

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

function enter(path: string, { restart = [] }: UserFile): Script {
  const stem = stemOf(path);
  return sh`mkdir -p -m 700 ${ENTRIES_DIR}
    [ -e ${stem}.entry ] || [ ! -e ${path} ] || cp -a ${path} ${stem}.original
    ${writeFile({ path: `${stem}.entry`, content: `${restart.join(",") || "-"} ${path}\n` })}`;
}

const pathsOf = (path: string): string[] => [path, `${stemOf(path)}.entry`, `${stemOf(path)}.original`];

export function writing(path: string, file: UserFile): { isThere: Script; part: Part } {
  const written = { path, content: file.content, mode: file.mode ?? "600" };
  const apply = sh`[ ! -d ${path} ] || { printf '%s\n' ${`${path} is a folder.`}; exit 1; }
    ${enter(path, file)}; ${writeFile(written)}`;
  return { isThere: sh`${hasFile(written)} && [ -e ${stemOf(path)}.entry ]`, part: { alters: pathsOf(path), apply } };
}

const removing = (path: string): Part => ({
  alters: pathsOf(path),
  apply: using("uninstall", sh`remove_user_file ${stemOf(path)} ${path}`),
});

/**
 * Takes over the program's files that the machine has already, and stops managing any that only an earlier stack listed. Returns the
 * paths whose content differs.
 */
export async function adoptFiles(context: NodeContext): Promise<string[]> {
  const files = Object.entries(filesOf(context));
  const entries = files.map(([path]) => `${stemOf(path)}.entry`).join("\n");
  const script = lines([
    sh`printf '%s\n' ${ENTRIES_DIR}/*.entry | grep -vxF ${entries} | xargs -r rm -f`,
    ...files.map(
      ([path, file]) => sh`if [ "$(sha256sum 2>/dev/null <${path})" = ${`${sha256(file.content)}  -`} ]; then
        ${enter(path, file)}
      else printf '%s\n' ${path}; fi`,
    ),
  ]);
  return nonEmptyLines(await context.remote.run("adopt its files", script));
}

/** Those of `paths` that have no earlier file to come back in their place. */
export async function withoutOriginal(remote: Remote, paths: string[]): Promise<string[]> {
  const originalOf = (path: string): string => `${stemOf(path)}.original`;
  const originals = paths.length > 0 ? await existingPaths(remote, paths.map(originalOf)) : [];
  return paths.filter((path) => !originals.includes(originalOf(path)));
}

export async function fileNeeds(context: NodeContext): Promise<Need & { restarts: Set<string>; dropped: string[] }> {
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
    dropped: removed.map(({ path }) => path),
    restarts: new Set([...written, ...removed].flatMap(({ restart }) => restart)),
  };
}
