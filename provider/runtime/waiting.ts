// Retries and polling, with deadlines.
import { HostError, TransientError } from "../errors";
import type { Task } from "./task";

const FIRST_DELAY_MS = 200;
const LONGEST_DELAY_MS = 3000;

export const backoffMs = (attempt: number, askedForMs = 0): number =>
  Math.max(askedForMs, Math.min(FIRST_DELAY_MS * 2 ** attempt, LONGEST_DELAY_MS));

/** A probe that began in time may end this long after the deadline, so that its own, more exact error can come first. */
export const LAST_PROBE_MS = 10_000;

/** Repeats `action` while it fails with a TransientError, for `limitMs` from the first failure. */
export async function retrying<T>(
  { run }: Task,
  limitMs: number,
  action: () => Promise<T>,
  onRetry?: (error: TransientError) => unknown,
): Promise<T> {
  let deadline: number | undefined;
  for (let attempt = 0; ; attempt++) {
    try {
      return await action();
    } catch (error) {
      if (!(error instanceof TransientError)) throw error;
      deadline ??= run.now() + limitMs;
      const delay = backoffMs(attempt, error.retryAfterMs);
      if (run.now() + delay > deadline) throw error.exhausted();
      await onRetry?.(error);
      await run.sleep(delay);
    }
  }
}

/** Ends when it is worth looking again. A number in its place is a fixed interval, in milliseconds. */
export type Pause = () => Promise<void>;

const take = (run: Task["run"], pause: number | Pause): Promise<void> =>
  typeof pause === "number" ? run.sleep(pause) : pause();

/**
 * Polls `obstacle`, which says what is still awaited or else returns undefined. Returns the obstacle that remained at
 * the deadline, if any. A probe ends the wait early by throwing. A probe that hangs is abandoned, so the
 * caller must fail on an obstacle. A caller that goes on after the deadline uses `readUntil`.
 */
export async function pollUntil(
  { run }: Task,
  limitMs: number,
  obstacle: () => Promise<string | undefined>,
  pause: number | Pause = 500,
): Promise<string | undefined> {
  const deadline = run.now() + limitMs;
  for (let last = "there was no answer in time"; ; await take(run, pause)) {
    const answer = await run.within(deadline + LAST_PROBE_MS - run.now(), obstacle);
    if (!answer) return last;
    if (answer.value === undefined || run.now() >= deadline) return answer.value;
    last = answer.value;
  }
}

/**
 * Reads until `isSettled` accepts the reading or `limitMs` has passed, and returns the last reading. For callers that
 * decide from the reading, which must not be stale: each read is awaited to its own deadline, and its failure is passed on.
 * A reading that shows "progress" starts the limit again.
 */
export async function readUntil<T>(
  { run }: Task,
  limitMs: number,
  read: () => Promise<T>,
  isSettled: (reading: T) => boolean | "progress",
  pause: number | Pause = 500,
): Promise<T> {
  for (let deadline = run.now() + limitMs; ; await take(run, pause)) {
    const reading = await read();
    const verdict = isSettled(reading);
    if (verdict === "progress") deadline = run.now() + limitMs;
    else if (verdict || run.now() >= deadline) return reading;
  }
}

/** For a look at what may be down. It gives undefined once the time is up, and returns a host's failure. */
export async function attemptWithin<T>(
  task: Task,
  limitMs: number,
  read: () => Promise<T>,
): Promise<T | HostError | undefined> {
  try {
    return (await task.run.within(limitMs * task.slowness, read))?.value;
  } catch (error) {
    if (error instanceof HostError) return error;
    throw error;
  }
}
