import { RECORD_DIR, UNIT_DIR } from "../stored/paths";
import { hasFile, type HostFile, look, nonEmptyLines, writeChanged } from "./reads";
import type { Remote } from "./remote";
import { lines, type Script, sh } from "../scripts/script";
import { OUTDATED, type Step } from "./step";

export const PENDING_DIR = `${RECORD_DIR}/pending`;

interface ManagedFile extends HostFile {
  /** What earlier releases wrote for the same settings. A refresh accepts these, and the next update replaces them. */
  formerly?: string[];
}

export interface Managed {
  name: string;
  files: ManagedFile[];
  /** Each must succeed, or else its key is reported as a difference. */
  checks?: Record<string, Script>;
  /** Puts the files into effect. */
  activate?: Script;
}

/** Files, and what makes them count. A marker spans the two, so an interruption between them is seen. */
export function managed(remote: Remote, { name, files, checks = {}, activate }: Managed): Step {
  const marker = `${PENDING_DIR}/${name.replace(/\W+/g, "-")}`;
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
  const application = lines([
    sh`mkdir -p ${PENDING_DIR}; : >${marker}`,
    writeChanged(files),
    activate,
    sh`rm -f ${marker}`,
  ]);
  return {
    name,
    observe: async () => nonEmptyLines(await look(remote, observation)),
    apply: async () => void (await remote.run(name, application)),
  };
}

export const unitPath = (unit: string): string => `${UNIT_DIR}/${unit}.service`;

export const isRunning = (unit: string): Script =>
  sh`systemctl -q is-active ${unit} && systemctl -q is-enabled ${unit}`;

/** systemctl says only that a unit failed; its journal says why. */
export const systemctl = (verb: string, unit: string): Script =>
  sh`systemctl ${verb} ${unit} 2>/dev/null || { journalctl -u ${unit} -n 8 -o cat --no-pager >&2; false; }`;

export const restartIfRunning = (unit: string): Script =>
  sh`if systemctl -q is-active ${unit}; then ${systemctl("restart", unit)}; fi`;

/**
 * A reload is slow, and a unit that systemd has not loaded before needs none. With `--root`, systemctl makes the
 * links itself. Once a recent systemd has made some, it says that every unit needs a reload.
 */
export const enable = (unit: string): Script => sh`systemctl -q --root=/ enable ${unit}
  [ "$(systemctl show ${unit} -p LoadState -p NeedDaemonReload --value | sort | xargs)" = 'loaded no' ] || systemctl daemon-reload`;

export const removeUnit = (unit: string): Script =>
  sh`[ ! -e ${unitPath(unit)} ] || { systemctl -q disable --now --no-reload ${unit}; rm ${unitPath(unit)}; systemctl daemon-reload; }`;
