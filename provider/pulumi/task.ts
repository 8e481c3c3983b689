// A Task that shows its progress on its resource's row.
import type { Timeouts } from "../config/settings";
import { messageOf } from "../errors";
import type { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import type { Engine } from "./engine";
import { stepRecorder, TIMELINE_VARIABLE } from "./timeline";

/** Pulumi leaves the last status on a resource's row, so a finished task replaces it with this. */
const DONE = "done";
/** Pulumi shows a message with no URN on the stack's row. */
const STACK_ROW = "";

export type ResourceTask = Task & {
  finish(): Promise<void>;
  /** Takes back what a look has shown, since no update may follow it. */
  clear(): Promise<void>;
};

export function newTask(run: Run, engine: Engine, urn: string, timeouts: Timeouts, slowness: number): ResourceTask {
  const record = stepRecorder(run, urn.slice(urn.lastIndexOf("::") + 2));
  const warn = (text: string): Promise<void> => engine.warn(urn, run.secrets.redact(text));
  let shown: string | undefined;
  let hasShownStep = false;
  engine.connect();
  return {
    run,
    timeouts,
    slowness,
    hasChanged: false,
    warn,
    async report(text) {
      if (text === shown) return;
      shown = text;
      const redacted = run.secrets.redact(text);
      record(redacted);
      // Pulumi's own columns leave little room, so a step names its machine without the address.
      await engine.status(
        urn,
        redacted.replace(/^(.+?) \(\S+\): |^Cluster "[^"]*": /, (_, name?: string) => (name ? `${name}: ` : "")),
      );
    },
    reportStep(text) {
      hasShownStep = true;
      return engine.status(STACK_ROW, text);
    },
    clear: async () => (shown === undefined ? undefined : engine.status(urn, "")),
    async finish() {
      if (hasShownStep) await engine.status(STACK_ROW, DONE);
      try {
        record();
      } catch (error) {
        await warn(`Cannot write the timeline: ${messageOf(error)}. Correct ${TIMELINE_VARIABLE}.`);
      }
      await engine.status(urn, DONE);
    },
  };
}
