// Long commands run as transient systemd units, which outlive the SSH connection and the run.
import { randomUUID } from "node:crypto";
import { posix } from "node:path";
import { milliseconds } from "../config/values/duration";
import { HostError, RERUN, TransientError } from "../errors";
import { writeChanged } from "../scripts/files";
import { exportSlowness, lines, PREAMBLE, type Script, sh } from "../scripts/script";
import { JOB_LOCK_FILE } from "../ssh/lock";
import { LOG_DIR, RUN_DIR } from "../stored/paths";
import type { Remote } from "./remote";

export interface Job {
  /** Part of the names of its unit and log. */
  name: string;
  /** A failure reads "cannot <purpose>". */
  purpose: string;
  /** May keep secrets in the folder $PRIVATE, which is in memory and is removed when the job ends. */
  script: Script;
  timeout?: string;
  next?: string;
  /** Called every few seconds while the job runs. If it throws, the job is stopped. */
  watch?: () => Promise<void>;
  /** A folder in which the job marks how far it is, and a function that is given the names in it. */
  progress?: { dir: string; show: (names: string[]) => Promise<void> };
}

/** "ended" is a job that has left no exit code, as when someone has stopped it. */
type JobState = "not started" | "running" | "ended" | { code: number };

/** The job's script has ended with `code`. */
export class JobError extends HostError {
  constructor(
    { where, explanation }: HostError,
    readonly code: number,
  ) {
    super(where, explanation);
  }
}

const TIMED_OUT = 124;
/** Seconds between two calls of `watch`, which competes with the job for the machine. */
const WATCH_SECONDS = 8;
const PROGRESS_SECONDS = 2;
/** After an update of a library, Ubuntu's needrestart restarts the units that use it, which would run a job twice. */
const NEEDRESTART_FILE = {
  path: "/etc/needrestart/conf.d/pulumi-kubeadm.conf",
  content: "$nrconf{override_rc}{qr(^pulumi-kubeadm-job-)} = 0;\n",
};
const unitOf = ({ name }: Pick<Job, "name">): string => `pulumi-kubeadm-job-${name}.service`;
const dirOf = ({ name }: Pick<Job, "name">): string => `${RUN_DIR}/jobs/${name}`;
const logOf = ({ name }: Job): string => `${LOG_DIR}/${name}.log`;

export const clearJob = (job: Pick<Job, "name">): Script =>
  sh`systemctl stop ${unitOf(job)} 2>/dev/null || true; systemctl reset-failed ${unitOf(job)} 2>/dev/null || true; rm -rf ${dirOf(job)}`;

/** Returns once the job holds its lock, on which `observe` waits. `mark` names a file that a reboot removes. */
function launch(job: Job, mark: string, timeoutSeconds: number, slowness: number): Script {
  const dir = dirOf(job);
  const body = sh`${PREAMBLE}; exec >>${logOf(job)} 2>&1
    export HOME=/root PRIVATE=${dir}/private
    trap 'rm -rf "$PRIVATE"' EXIT; trap 'exit 143' TERM
    ${lines([exportSlowness(slowness), job.script])}`;
  const runner = sh`umask 077; exec 9>>${JOB_LOCK_FILE}; flock 9 || exit; : >${dir}/begun
    timeout -k 10 ${timeoutSeconds} /bin/sh ${dir}/private/script; echo $? >${dir}/code`;
  return sh`
    [ ! -e ${dir}/${mark} ] || exit 0
    [ ! -e ${dir} ] || { ${clearJob(job)}; }
    [ ! -d ${posix.dirname(NEEDRESTART_FILE.path)} ] || { ${writeChanged([NEEDRESTART_FILE])}; }
    umask 077; mkdir -p ${dir}/private ${LOG_DIR}; : >${logOf(job)}
    printf '%s\n' ${body.text} >${dir}/private/script
    printf '%s\n' ${runner.text} >${dir}/runner
    systemd-run --quiet --collect --unit ${unitOf(job)} --property TimeoutStopSec=10 /bin/sh ${dir}/runner
    : >${dir}/${mark}; tries=0
    until [ -e ${dir}/begun ] || [ $((tries += 1)) -gt ${20 * slowness} ]; do sleep 0.03; done`;
}

/** Blocks on the job's lock for a while, so that its end is seen at once without fast polling. */
async function observe(remote: Remote, job: Job, mark: string): Promise<JobState> {
  const dir = dirOf(job);
  const printed = await remote.run(
    job.purpose,
    sh`[ -e ${dir}/${mark} ] || { echo Job=not started; exit; }
      [ -e ${dir}/begun ] || sleep 0.5
      flock -w ${job.progress ? PROGRESS_SECONDS : WATCH_SECONDS} 9 9>>${JOB_LOCK_FILE} && is_locked= || is_locked=yes
      if [ ! -s ${dir}/code ] && { [ "$is_locked" ] || systemctl -q is-active ${unitOf(job)}; }; then echo Job=running
      elif read -r code <${dir}/code; then echo "Job=$code"; else echo Job=ended; fi
${lines([job.progress && sh`echo "Marks=$(cd ${job.progress.dir} 2>/dev/null && echo *)"`])}`,
  );
  const field = (name: string): string => new RegExp(`^${name}=(.*)$`, "m").exec(printed)?.[1] ?? "";
  if (field("Marks")) await job.progress?.show(field("Marks").split(" "));
  const state = field("Job");
  if (/^\d+$/.test(state)) return { code: Number(state) };
  return state === "not started" || state === "running" ? state : "ended";
}

export function runJob(remote: Remote, job: Job): Promise<void> {
  const timeout = job.timeout ?? remote.task.timeouts.command;
  const problem = `cannot ${job.purpose}`;
  const next = `The whole log is in ${logOf(job)} there. ${job.next ?? `Fix the cause, ${RERUN}`}`;
  return remote.asOnlyJob(async () => {
    const mark = randomUUID();
    await remote.run(job.purpose, launch(job, mark, milliseconds(timeout) / 1000, remote.task.slowness));
    const deadline = remote.task.run.now() + milliseconds(timeout) + 60_000;
    let seen = await observe(remote, job, mark);
    while (seen === "running" && remote.task.run.now() < deadline) {
      await job.watch?.().catch(async (error: unknown) => {
        await remote.attempt(clearJob(job));
        throw error;
      });
      seen = await observe(remote, job, mark);
    }
    if (seen === "not started")
      throw new TransientError(remote.label, { problem, because: "the machine rebooted meanwhile", next });
    if (typeof seen === "object" && seen.code === 0) return;
    const log = await remote.run(job.purpose, sh`${clearJob(job)}; tail -c 16000 ${logOf(job)} || true`);
    if (typeof seen === "string")
      throw remote.error(problem, `${unitOf(job)} ${seen === "running" ? "does not end" : "was stopped"}`, next);
    const ending = seen.code === TIMED_OUT ? `It did not end within ${timeout}.` : "";
    const failure = await remote.commandError(problem, remote.usefulEnd(`${log}\n${ending}`), seen.code, next);
    throw new JobError(failure, seen.code);
  });
}
