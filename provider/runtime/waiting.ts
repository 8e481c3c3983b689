import { setTimeout as sleep } from "node:timers/promises";
import { TransientError } from "../errors";

const FIRST_DELAY_MS = 200;
const LONGEST_DELAY_MS = 3000;

export const backoffMs = (attempt: number, askedForMs = 0): number =>
  Math.max(askedForMs, Math.min(FIRST_DELAY_MS * 2 ** attempt, LONGEST_DELAY_MS));

/** Repeats `action` while it fails with a TransientError, for `limitMs` from the first failure. */
export async function retrying<T>(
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
      deadline ??= Date.now() + limitMs;
      const delay = backoffMs(attempt, error.retryAfterMs);
      if (Date.now() + delay > deadline) throw error.exhausted();
      await onRetry?.(error);
      await sleep(delay);
    }
  }
}

/**
 * Polls `obstacle`, which says what is still awaited or else returns undefined. Gives the obstacle that
 * remained at the deadline, if any. A probe ends the wait early by throwing.
 */
export async function pollUntil(
  limitMs: number,
  obstacle: () => Promise<string | undefined>,
  intervalMs = 500,
): Promise<string | undefined> {
  const deadline = Date.now() + limitMs;
  for (;;) {
    const remaining = await obstacle();
    if (remaining === undefined || Date.now() >= deadline) return remaining;
    await sleep(intervalMs);
  }
}
