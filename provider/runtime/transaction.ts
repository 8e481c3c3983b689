// Changes a running node so that it either comes up with the change, or gets back what it had. All of it runs
// on the host as one job, so a killed run cannot leave it halfway. After a power cut, the next run undoes it.
import { HostError, RERUN } from "../errors";
import { draftOf, type HostFile, writeChanged, writeFile } from "../scripts/files";
import { lines, PREAMBLE, type Script, sh } from "../scripts/script";
import { CAUSE_FOLLOWS } from "../ssh/log";
import { UNDO_DIR } from "../stored/paths";
import { runJob } from "./jobs";
import type { Remote } from "./remote";
import type { Step } from "./step";
import type { Task } from "./task";

const UNDO_SCRIPT = `${UNDO_DIR}/undo.sh`;
const PUT_BACK = "What it had before is back, and running.";

export interface Part {
  /** What it disturbs, such as "restart kubelet". Unset if nothing. */
  action?: string;
  files?: HostFile[];
  /** Other files that `apply` changes. */
  alters?: string[];
  /** Runs once `files` are written, and fails unless all is well. It may explain why in the file $PRIVATE/cause. */
  apply?: Script;
  /** Runs once every file is back, if this part was begun. */
  undo?: Script;
}

/** What differs, and the parts that would fix it. */
export interface Need {
  differences: string[];
  parts: Part[];
}

const saved = (index: number): string => `${UNDO_DIR}/file-${index}`;
const begun = (index: number): string => `${UNDO_DIR}/begun-${index}`;
const isFile = (path: string): Script => sh`{ [ -f ${path} ] || [ -L ${path} ]; }`;

function restore(path: string, index: number): Script {
  const draft = draftOf(path);
  return sh`if ${isFile(saved(index))}; then rm -f ${draft}; cp -a ${saved(index)} ${draft}; mv -fT ${draft} ${path}
    elif ${isFile(path)}; then rm ${path}; fi`;
}

function transaction(parts: Part[]): Script {
  const paths = [
    ...new Set(parts.flatMap(({ files = [], alters = [] }) => [...files.map(({ path }) => path), ...alters])),
  ];
  const undo = lines([
    PREAMBLE,
    ...paths.map(restore),
    sh`sync -f /etc /var/lib; status=0`,
    ...parts.map((part, index) => part.undo && sh`[ ! -e ${begun(index)} ] || sh -ec ${part.undo.text} || status=1`),
    sh`rm -rf ${UNDO_DIR}; exit $status`,
  ]);
  const apply = lines(parts.flatMap((part, index) => [sh`: >${begun(index)}`, writeChanged(part.files), part.apply]));
  return sh`
    rm -rf ${UNDO_DIR}; mkdir -m 700 ${UNDO_DIR}
    ${lines(paths.map((path, index) => sh`! ${isFile(path)} || cp -a ${path} ${saved(index)}`))}
    sync -f ${UNDO_DIR}; ${writeFile({ path: UNDO_SCRIPT, content: undo.text })}
    printf '%s\n' ${apply.text} >"$PRIVATE/apply"
    if sh -eu "$PRIVATE/apply" >"$PRIVATE/log" 2>&1; then
      cat "$PRIVATE/log"; sync -f /etc /var/lib; rm ${UNDO_SCRIPT}; rm -r ${UNDO_DIR}; exit 0
    fi
    cat "$PRIVATE/log"; [ -s "$PRIVATE/cause" ] || tail -n 8 "$PRIVATE/log" >"$PRIVATE/cause"
    sh ${UNDO_SCRIPT} && outcome=${PUT_BACK} || outcome='What it had before is back, and did not come up either.'
    echo ${CAUSE_FOLLOWS}; cat "$PRIVATE/cause"; echo "$outcome"; exit 1`;
}

/** The failure left the host as it was. */
export class UndoneError extends HostError {}

/** After an `UndoneError` nothing is half done, so reverting the edit leaves nothing to do. */
export async function unchangedIfUndone(task: Task, action: () => Promise<void>): Promise<void> {
  const hadChanged = task.hasChanged;
  await action().catch((error: unknown) => {
    if (error instanceof UndoneError) task.hasChanged = hadChanged;
    throw error;
  });
}

export async function transact(remote: Remote, purpose: string, parts: Part[]): Promise<void> {
  await remote.task.report(`${remote.label}: ${parts.flatMap(({ action }) => action ?? []).join(", ") || purpose}`);
  try {
    await runJob(remote, {
      name: "change",
      purpose,
      script: transaction(parts),
      next: `Correct or revert the edit, ${RERUN}`,
    });
  } catch (error) {
    if (error instanceof HostError && error.explanation.because?.endsWith(PUT_BACK))
      throw new UndoneError(error.where, error.explanation);
    throw error;
  }
}

export function undoInterrupted(remote: Remote): Step {
  return {
    name: "undo a change that was cut short",
    observe: async () => ((await remote.test(sh`[ -e ${UNDO_SCRIPT} ]`)) ? ["a change was cut short"] : []),
    // What does not come up again is found by the steps that follow.
    apply: () =>
      runJob(remote, {
        name: "undo",
        purpose: "undo a change that was cut short",
        script: sh`sh ${UNDO_SCRIPT} || [ ! -e ${UNDO_SCRIPT} ]`,
      }),
  };
}
