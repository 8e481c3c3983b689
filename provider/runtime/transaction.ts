// Changes a running node so that it either comes up with the change, or gets back what it had. All of it runs
// on the host as one job, so a killed run cannot leave it halfway. After a power cut, the next run undoes it.
import { HostError, RERUN } from "../errors";
import { type HostFile, writeChanged } from "../scripts/files";
import { functionsOf, lines, NO_PROXY, PREAMBLE, type Script, sh } from "../scripts/script";
import { CAUSE_FOLLOWS } from "../ssh/log";
import { UNDO_DIR } from "../stored/paths";
import { JobError, runJob } from "./jobs";
import type { Remote } from "./remote";
import { converge, type Step } from "./step";
import type { Task } from "./task";

export const UNDO_SCRIPT = `${UNDO_DIR}/undo.sh`;
/** The exit code of a transaction that has failed, and has been undone. */
const UNDONE = 75;

export interface Part {
  /** What the part disturbs, such as "restart kubelet". Unset if it disturbs nothing. */
  action?: string;
  files?: HostFile[];
  /** Other files that `apply` changes. */
  alters?: string[];
  /** Runs once `files` are written, and fails unless all is well. The script may explain why in the file $PRIVATE/cause. */
  apply?: Script;
  /** Runs once every file is back, if this part was begun. */
  undo?: Script;
}

/** How a node differs from the program, and the parts that would fix that. */
export interface Need {
  differences: string[];
  parts: Part[];
}

function transaction(parts: Part[]): Script {
  const paths = [
    ...new Set(parts.flatMap(({ files = [], alters = [] }) => [...files.map(({ path }) => path), ...alters])),
  ];
  const undo = lines([
    PREAMBLE,
    functionsOf("transaction"),
    sh`restore_files ${paths}`,
    sh`undo_parts ${parts.map((part) => part.undo?.text ?? "")}`,
  ]);
  const apply = lines([
    NO_PROXY,
    ...parts.flatMap((part, index) => [sh`: >${`${UNDO_DIR}/begun-${index}`}`, writeChanged(part.files), part.apply]),
  ]);
  return lines([
    functionsOf("transaction"),
    sh`apply=${apply.text}`,
    sh`undo=${undo.text}`,
    sh`cause_follows=${CAUSE_FOLLOWS} undone=${UNDONE}`,
    sh`transact ${paths}`,
  ]);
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

/** What a transaction is doing, by the marks in its folder. */
export function currentAction(purpose: string, parts: Pick<Part, "action">[], marks: string[]): string {
  const begun = parts.filter((_, index) => marks.includes(`begun-${index}`));
  const action = begun.findLast((part) => part.action)?.action ?? parts.find((part) => part.action)?.action ?? purpose;
  return marks.includes("undoing") ? `ROLL BACK, after a failure to ${action}` : action;
}

export async function transact(remote: Remote, purpose: string, parts: Part[]): Promise<void> {
  const show = (marks: string[]): Promise<void> =>
    remote.task.report(`${remote.label}: ${currentAction(purpose, parts, marks)}`);
  await show([]);
  try {
    await runJob(remote, {
      name: "change",
      purpose,
      script: transaction(parts),
      progress: { dir: UNDO_DIR, show },
      next: `Correct or revert the edit, ${RERUN}`,
    });
  } catch (error) {
    if (error instanceof JobError && error.code === UNDONE) throw new UndoneError(error.where, error.explanation);
    throw error;
  }
}

export function undoInterrupted(remote: Remote): Step {
  return {
    name: "undo a change that was cut short",
    observe: async () => ((await remote.test(sh`[ -e ${UNDO_SCRIPT} ]`)) ? ["a change was cut short"] : []),
    // The undo counts as done even if a component stays down: the steps that follow will find that.
    apply: () =>
      runJob(remote, {
        name: "undo",
        purpose: "undo a change that was cut short",
        script: sh`sh ${UNDO_SCRIPT} || [ ! -e ${UNDO_SCRIPT} ]`,
      }),
  };
}

export async function undoCutTransaction(remote: Remote): Promise<void> {
  await remote.exclusively(() => converge(remote, [undoInterrupted(remote)]));
}
