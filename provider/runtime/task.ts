// The context of one resource's provider call.
import type { Timeouts } from "../config/settings";
import type { Run } from "./run";

/** One create, read, update or delete of one resource. */
export interface Task {
  run: Run;
  timeouts: Timeouts;
  /** The factor by which built-in time limits are stretched, for slow machines. See `slownessOf`. */
  slowness: number;
  /** Shows the current step on the resource's row. */
  report(text: string): Promise<void>;
  /** Shows how far a procedure is, on the stack's row. That row has no diff, and so has room on a narrow terminal. */
  reportStep(text: string): Promise<void>;
  warn(text: string): Promise<void>;
  /** Set once anything may have been changed, so that a failure is recorded as half done. */
  hasChanged: boolean;
  /** Stored with such a failure, for the next preview: what finishing or reverting the work may disturb. */
  needs?: string[];
}
