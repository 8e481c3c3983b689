// One preview, update, refresh or destroy. All state that outlives a single resource's task belongs to the Run.
import { AsyncLocalStorage } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { setTimeout } from "node:timers/promises";
import { entryOf } from "../config/values/objects";
import type { Secrets } from "../redaction";
import type { Transport } from "../ssh/transport";
import { Declarations } from "./declarations";

export interface Clock {
  now(): number;
  /** Rejects as soon as `signal` is aborted. */
  sleep(ms: number, signal: AbortSignal): Promise<void>;
}

export const SYSTEM_CLOCK: Clock = {
  now: () => Date.now(),
  sleep: (ms, signal) => setTimeout(ms, undefined, { signal }),
};

export interface RunOptions {
  transport: Transport;
  secrets: Secrets;
  clock: Clock;
  /** Once it is aborted, no further command is sent to any host. */
  signal: AbortSignal;
}

export class Run {
  readonly declared = new Declarations();
  readonly transport: Transport;
  readonly secrets: Secrets;
  private readonly clock: Clock;
  private readonly cancellation: AbortSignal;
  /** The signal of the innermost `within` that the calling code runs under. */
  private readonly deadlines = new AsyncLocalStorage<AbortSignal>();
  private readonly values = new Map<() => unknown, unknown>();

  constructor({ transport, secrets, clock, signal }: RunOptions) {
    [this.transport, this.secrets, this.clock, this.cancellation] = [transport, secrets, clock, signal];
    // Every wait of every resource listens to the signal.
    setMaxListeners(0, signal);
    // Each storage that is in use slows every promise of the process, and a test makes thousands of runs.
    signal.addEventListener("abort", () => this.deadlines.disable());
  }

  /** Aborted when the run is cancelled, or when the calling code has passed its deadline. */
  get signal(): AbortSignal {
    return this.deadlines.getStore() ?? this.cancellation;
  }

  now(): number {
    return this.clock.now();
  }

  sleep(ms: number): Promise<void> {
    return this.clock.sleep(ms, this.signal);
  }

  /** The result of `action`, or undefined once `limitMs` has passed. A late action sends no further command. */
  async within<T>(limitMs: number, action: () => Promise<T>): Promise<{ value: T } | undefined> {
    this.cancellation.throwIfAborted();
    const ended = new AbortController();
    const signal = AbortSignal.any([this.signal, ended.signal]);
    setMaxListeners(0, signal);
    try {
      return await Promise.race([
        this.deadlines.run(signal, async () => ({ value: await action() })),
        this.clock.sleep(limitMs, signal).then(() => undefined),
      ]);
    } finally {
      ended.abort();
    }
  }

  /** For work that several callers await, which the deadline of the first must not cut short. */
  outsideDeadlines<T>(action: () => T): T {
    return this.deadlines.getStore() ? this.deadlines.run(this.cancellation, action) : action();
  }

  /** This run's one result of `make`. Use it through `perRun`. */
  stateOf<T>(make: () => T): T {
    return entryOf(this.values, make, make) as T;
  }
}

/** Declares state that a module shares among a run's resources. Each Run holds its own value, made on first use. */
export const perRun =
  <T>(make: () => T) =>
  (run: Run): T =>
    run.stateOf(make);
