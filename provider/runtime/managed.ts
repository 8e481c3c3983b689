import { unique } from "../config/values/objects";
import { hasFile, type HostFile } from "../scripts/files";
import { lines, type Script, sh } from "../scripts/script";
import { PENDING_MARKERS } from "../stored/names";
import { PENDING_DIR } from "../stored/paths";
import { look, nonEmptyLines } from "./reads";
import type { Remote } from "./remote";
import { applying, OUTDATED, type Step } from "./step";

export interface ManagedFile extends HostFile {
  /** What earlier releases wrote for the same settings. A refresh accepts these, and the next update replaces them. */
  formerly?: string[];
}

export interface Managed {
  name: keyof typeof PENDING_MARKERS;
  files: ManagedFile[];
  /** Each must succeed, or else its key is reported as a difference. */
  checks?: Record<string, Script>;
  /** Puts the files into effect. */
  activate?: Script;
}

/** Succeeds if the file is as this release or an earlier one writes it. */
export const hasAnyVersionOf = (file: ManagedFile): Script =>
  unique(file.formerly ?? [])
    .filter((content) => content !== file.content)
    .reduce((test, content) => sh`${test} || ${hasFile({ ...file, content })}`, hasFile(file));

/** A step that writes files and then activates them. A marker spans both, so an interruption in between is seen. */
export function managed(remote: Remote, { name, files, checks = {}, activate }: Managed): Step {
  const marker = `${PENDING_DIR}/${PENDING_MARKERS[name]}`;
  const unless = (test: Script, difference: string): Script => sh`(${test}
    ) >/dev/null 2>&1 || printf '%s\n' ${difference}`;
  const compare = (file: ManagedFile): Script =>
    lines([
      sh`if ${hasFile(file)}; then :`,
      ...(file.formerly ?? []).map((content) => sh`elif ${hasFile({ ...file, content })}; then echo ${OUTDATED}`),
      sh`else printf '%s\n' ${`${file.path} is missing or differs`}; fi`,
    ]);
  const observation = lines([
    ...files.map(compare),
    ...Object.entries(checks).map(([difference, test]) => unless(test, difference)),
    unless(sh`[ ! -e ${marker} ]`, `"${name}" was interrupted`),
  ]);
  const bundle = { name, files, activate, marker };
  return {
    name,
    observe: async () => nonEmptyLines(await look(remote, observation)),
    apply: applying(remote, bundle),
  };
}
