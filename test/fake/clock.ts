// A clock that jumps to the next timer whenever nothing else is left to do.
import { setImmediate } from "node:timers/promises";
import type { Clock } from "../../provider/runtime/run";

interface Timer {
  at: number;
  fire(): void;
}

/** The provider waits one turn of the event loop to batch its reads, so an idle run is silent for longer than that. */
const IDLE_TURNS = 3;

export class FakeClock implements Clock {
  private readonly timers = new Set<Timer>();
  private idleTurns = 0;
  private isTicking = false;
  private suspension: Promise<unknown> | undefined;

  /** `time.now` is advanced in place. */
  constructor(private readonly time: { now: number }) {}

  now(): number {
    return this.time.now;
  }

  /** Tells the clock that the run is still at work. */
  noteActivity(): void {
    this.idleTurns = 0;
  }

  /** No timer fires until `suspension` has settled, as in a process that is stopped. */
  stopDuring(suspension: Promise<unknown> | undefined) {
    this.suspension = suspension;
    return suspension;
  }

  sleep(ms: number, signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const cancel = () => {
        this.timers.delete(timer);
        reject(signal.reason as Error);
      };
      // Node.js never frees a signal of `AbortSignal.any` that has a listener, nor the run that it leads to.
      const fire = () => {
        signal.removeEventListener("abort", cancel);
        resolve();
      };
      const timer = { at: this.time.now + ms, fire };
      signal.addEventListener("abort", cancel, { once: true });
      this.timers.add(timer);
      this.noteActivity();
      if (!this.isTicking) void this.tick();
    });
  }

  private async tick(): Promise<void> {
    this.isTicking = true;
    for (await setImmediate(); this.timers.size > 0; await setImmediate()) {
      if (this.suspension) await this.suspension;
      if (++this.idleTurns < IDLE_TURNS || this.timers.size === 0) continue;
      const next = [...this.timers].reduce((a, b) => (b.at < a.at ? b : a));
      this.timers.delete(next);
      this.time.now = Math.max(this.time.now, next.at);
      this.noteActivity();
      next.fire();
    }
    this.isTicking = false;
  }
}
