// Why a pod does not run, and whether that is going to pass.
import { entryOf } from "../config/values/objects";
import { isReady, type Pod, podName } from "./objects";

export interface ContainerFailure {
  /** Tells the container from every other. */
  key: string;
  reason: string;
  restarts: number;
  text: string;
}

const CRASHING = "CrashLoopBackOff";
const FINAL = ["InvalidImageName", "ErrImageNeverPull"];
const FAILURES = [
  ...FINAL,
  CRASHING,
  "ImagePullBackOff",
  "ErrImagePull",
  "CreateContainerConfigError",
  "CreateContainerError",
  "RunContainerError",
];
/** A kubelet that has just started gives these as a CreateContainerConfigError, until its caches are filled. */
const KUBELET_IS_SYNCING = /services have not yet been read|failed to sync \w+ cache/;

/** The pod's first container that fails right now. One that has just crashed again is not yet said to back off. */
export function containerFailure(pod: Pod): ContainerFailure | undefined {
  const { initContainerStatuses = [], containerStatuses = [] } = pod.status;
  for (const { name, restartCount: restarts, state, lastState } of [...initContainerStatuses, ...containerStatuses]) {
    const { reason = "", message = "" } =
      state?.terminated?.exitCode && restarts > 0 ? { reason: CRASHING } : (state?.waiting ?? {});
    if (!FAILURES.includes(reason) || KUBELET_IS_SYNCING.test(message)) continue;
    const ended = state?.terminated ?? lastState?.terminated;
    const detail =
      reason === CRASHING && ended ? `${name} ended with code ${ended.exitCode} (${ended.reason})` : message;
    const text = `${podName(pod)} on ${pod.spec.nodeName}: ${reason}: ${detail}`;
    return { key: `${pod.metadata.uid}/${name}`, reason, restarts, text };
  }
  return undefined;
}

export const whyUnscheduled = ({ status }: Pod): string | undefined =>
  status.conditions?.find(({ type, status }) => type === "PodScheduled" && status === "False")?.message;

/** How long a missing Secret, a registry's outage or a full quota gets to pass. */
const GRACE_MS = 60_000;
/** A kubelet tries again at least this often. */
const LONGEST_BACK_OFF_MS = 310_000;
const RESTART_LIMIT = 4;

/** Tells a failure that lasts from one that passes, over the looks of one wait. */
export class FailureJudge {
  private readonly seen = new Map<string, { since: number; restarts: number; isTried: boolean }>();
  private readonly since = new Map<string, number>();

  constructor(private readonly slowness: number) {}

  /** Whether the trouble that `key` names was first seen longer ago than the grace period. */
  hasLasted(key: string, now: number): boolean {
    return now - entryOf(this.since, key, () => now) >= GRACE_MS * this.slowness;
  }

  /** A back-off that began before the wait says nothing of whether its cause is still there. So only a new try counts. */
  lastingFailure(pod: Pod, now: number): string | undefined {
    const failure = containerFailure(pod);
    if (!failure) return undefined;
    const { key, reason, restarts, text } = failure;
    const first = entryOf(this.seen, key, () => ({ since: now, restarts, isTried: false }));
    first.isTried ||= reason !== "ImagePullBackOff" || now - first.since > LONGEST_BACK_OFF_MS;
    if (reason === CRASHING) return restarts >= RESTART_LIMIT && restarts > first.restarts ? text : undefined;
    return FINAL.includes(reason) || (this.hasLasted(key, now) && first.isTried) ? text : undefined;
  }
}

/** A pod that is only starting gets this long before it counts as ill. */
const STARTING_MS = 180_000;

/** For one look, which cannot wait to see what passes. */
export function ailmentOf(pod: Pod, now: number): string | undefined {
  if (isReady(pod) || pod.metadata.deletionTimestamp || pod.status.phase === "Succeeded") return undefined;
  const failure = containerFailure(pod);
  if (failure && (failure.reason !== CRASHING || failure.restarts > 1)) return failure.text;
  const since =
    pod.status.conditions?.find(({ type }) => type === "Ready")?.lastTransitionTime ?? pod.metadata.creationTimestamp;
  return now - Date.parse(since) > STARTING_MS
    ? `${podName(pod)} is not ready: ${whyUnscheduled(pod) ?? `it is ${pod.status.phase}`}`
    : undefined;
}
