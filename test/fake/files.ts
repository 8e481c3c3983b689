// A fake host's files, and what the provider's scripts do to them. Conditions in a script are not evaluated.
import { createHash } from "node:crypto";
import { everyMatch, pattern, unquote, wordsIn } from "./words";

export type Files = Map<string, { content: string; mode: string }>;

export const put = (files: Files, path: string, content = "", mode = "644") => void files.set(path, { content, mode });

export const below = (files: Files, dir: string) =>
  [...files.keys()].filter((path) => `${path}/`.startsWith(`${dir}/`));

export function erase(files: Files, ...dirs: string[]): void {
  for (const path of dirs.flatMap((dir) => below(files, dir))) files.delete(path);
}

const EFFECTS: [RegExp, (files: Files, ...groups: string[]) => void][] = [
  [
    pattern`printf %s § >§\)\s+chmod § §; sync §; mv -fT § §`,
    (files, content, _draft, mode, ...paths) => put(files, unquote(paths.at(-1)!), unquote(content), unquote(mode)),
  ],
  [
    pattern`printf %s § >§\); set -- "\$@" §; \}(?=[^]*?\n\[ \$# = 0 \] \|\| \{ chmod §)`,
    (files, content, draft, _draft, mode) =>
      put(files, unquote(draft).replace(/\/\.([^/]*)\.draft$/, "/$1"), unquote(content), unquote(mode)),
  ],
  [pattern`\nremove_user_file § §`, (files, stem, path) => erase(files, `${unquote(stem)}.entry`, unquote(path))],
  [
    pattern`ln -sfT § '(/var/lib/kubelet/pki/[^']*)'`,
    (files, target, link) => void files.set(link, files.get(unquote(target))!),
  ],
  [pattern`: >§`, (files, path) => put(files, unquote(path))],
  [pattern`\brm (?:-\S+ )*((?:§ ?)+)(?![/"])`, (files, paths) => erase(files, ...wordsIn(paths))],
  [
    pattern`(?:\bmv(?: -f)?|(install) -m 600) § §`,
    (files, isCopy, from, to) => {
      const file = files.get(unquote(from));
      if (file) files.set(unquote(to), file);
      if (!isCopy) files.delete(unquote(from));
    },
  ],
];

/** Makes a script's writes, moves and deletions, in its order. Returns whether it has any. */
export function applyScript(files: Files, script: string): boolean {
  const found = EFFECTS.flatMap(([wanted, effect]) => [...script.matchAll(wanted)].map((match) => ({ match, effect })));
  for (const { match, effect } of found.sort((a, b) => a.match.index - b.match.index)) effect(files, ...match.slice(1));
  return found.length > 0;
}

/** The paths that a script compares with a hash and a mode, and that match none of those given for them. */
export function differingPaths(files: Files, script: string): { path: string; isFormer: boolean }[] {
  const wanted = new Map<string, string[]>();
  for (const [path = "", , sum = ""] of everyMatch(script, pattern`sha256sum <§\)\$\(stat -Lc %a §\)" = §`))
    wanted.set(path, [...(wanted.get(path) ?? []), sum]);
  return [...wanted].flatMap(([path, sums]) => {
    const file = files.get(path);
    const index = file ? sums.indexOf(`${createHash("sha256").update(file.content).digest("hex")}  -${file.mode}`) : -1;
    return index === 0 ? [] : { path, isFormer: index > 0 };
  });
}
