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

export type JobState = "not started" | "running" | "succeeded" | "failed" | "unknown";

/** The job's script has ended with `code`. */
export class JobError extends HostError {
  constructor(
    { where, explanation }: HostError,
    readonly code: number,
  ) {
    super(where, explanation);
  }
}

const TIMED_OUT = "124";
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

/** `isOurs` says that the job's folder has this launch's marker file, which a reboot removes. */
export function jobState(subState: string, isOurs: boolean): JobState {
  if (!isOurs) return "not started";
  if (/^(running|start|stop|final)/.test(subState)) return "running";
  return ({ exited: "succeeded", failed: "failed" } as const)[subState] ?? "unknown";
}

export const clearJob = (job: Pick<Job, "name">): Script =>
  sh`systemctl stop ${unitOf(job)} 2>/dev/null || true; systemctl reset-failed ${unitOf(job)} 2>/dev/null || true; rm -rf ${dirOf(job)}`;

/** Returns once the job holds its lock, on which `observe` waits. */
function launch(job: Job, mark: string, timeoutSeconds: number, slowness: number): Script {
  const dir = dirOf(job);
  const body = sh`${PREAMBLE}; exec >>${logOf(job)} 2>&1
    : >${dir}/begun; export HOME=/root PRIVATE=${dir}/private
    trap 'rm -rf "$PRIVATE"' EXIT; trap 'exit 143' TERM
    ${lines([exportSlowness(slowness), job.script])}`;
  return sh`
    [ ! -e ${dir}/${mark} ] || exit 0
    ${clearJob(job)}
    [ ! -d ${posix.dirname(NEEDRESTART_FILE.path)} ] || { ${writeChanged([NEEDRESTART_FILE])}; }
    umask 077; mkdir -p ${dir}/private ${LOG_DIR}; : >${logOf(job)}
    printf '%s\n' ${body.text} >${dir}/private/script
    systemd-run --quiet --unit ${unitOf(job)} --remain-after-exit --property TimeoutStopSec=10 \
      flock ${JOB_LOCK_FILE} timeout -k 10 ${timeoutSeconds} /bin/sh ${dir}/private/script
    : >${dir}/${mark}
    for try in $(seq ${20 * slowness}); do [ ! -e ${dir}/begun ] || break; sleep 0.03; done`;
}

/** Blocks on the job's lock for a while, so that its end is seen at once without fast polling. */
async function observe(
  remote: Remote,
  job: Job,
  mark: string,
): Promise<{ state: JobState; subState: string; code: string }> {
  const printed = await remote.run(
    job.purpose,
    sh`! flock -w ${job.progress ? PROGRESS_SECONDS : WATCH_SECONDS} ${JOB_LOCK_FILE} true || sleep 0.05
      systemctl show ${unitOf(job)} -p SubState -p ExecMainStatus
      [ ! -e ${dirOf(job)}/${mark} ] || echo Ours=yes
${lines([job.progress && sh`echo "Marks=$(cd ${job.progress.dir} 2>/dev/null && echo *)"`])}`,
  );
  const field = (name: string): string => new RegExp(`^${name}=(.*)$`, "m").exec(printed)?.[1] ?? "";
  if (field("Marks")) await job.progress?.show(field("Marks").split(" "));
  return {
    state: jobState(field("SubState"), field("Ours") === "yes"),
    subState: field("SubState"),
    code: field("ExecMainStatus"),
  };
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
    while (seen.state === "running" && remote.task.run.now() < deadline) {
      await job.watch?.().catch(async (error: unknown) => {
        await remote.attempt(clearJob(job));
        throw error;
      });
      seen = await observe(remote, job, mark);
    }
    if (seen.state === "not started")
      throw new TransientError(remote.label, { problem, because: "the machine rebooted meanwhile", next });
    const log = await remote.run(job.purpose, sh`${clearJob(job)}; tail -c 16000 ${logOf(job)} || true`);
    if (seen.state === "succeeded") return;
    if (seen.state !== "failed")
      throw remote.error(problem, `${unitOf(job)} is in the unexpected state "${seen.subState}"`, next);
    const ending = seen.code === TIMED_OUT ? `It did not end within ${timeout}.` : "";
    const failure = await remote.commandError(problem, remote.usefulEnd(`${log}\n${ending}`), seen.code, next);
    throw new JobError(failure, Number(seen.code));
  });
}
