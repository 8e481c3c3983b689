// A Task that shows its progress on its resource's row.
import type { Timeouts } from "../config/settings";
import { messageOf } from "../errors";
import type { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import type { Engine } from "./engine";
import { stepRecorder, TIMELINE_VARIABLE } from "./timeline";

/** Pulumi leaves the last status on a resource's row, so a finished task replaces it with this. */
const DONE = "done";

export type ResourceTask = Task & { finish(): Promise<void> };

export function newTask(run: Run, engine: Engine, urn: string, timeouts: Timeouts, slowness: number): ResourceTask {
  const record = stepRecorder(run, urn.slice(urn.lastIndexOf("::") + 2));
  const warn = (text: string): Promise<void> => engine.warn(urn, run.secrets.redact(text));
  let shown: string | undefined;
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
    async finish() {
      try {
        record();
      } catch (error) {
        await warn(`Cannot write the timeline: ${messageOf(error)}. Correct ${TIMELINE_VARIABLE}.`);
      }
      await engine.status(urn, DONE);
    },
  };
}
