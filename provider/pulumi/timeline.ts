// Records each operation's steps, for a user who has asked for a picture of the run.
import { writeFileSync } from "node:fs";
import { type Span, timelineSvg } from "../plan/timeline";
import { roundTrips } from "../runtime/remote";
import { perRun, type Run } from "../runtime/run";

export const TIMELINE_VARIABLE = "PULUMI_KUBEADM_TIMELINE";

const spansOf = perRun((): Span[] => []);

/**
 * Returns a function to call with each step that an operation reports, and with no argument when the operation ends.
 */
export function stepRecorder(run: Run, resourceName: string): (text?: string) => void {
  const spans = spansOf(run);
  const file = process.env[TIMELINE_VARIABLE];
  let open: Span[] = [];
  return (text) => {
    if (!file) return;
    const now = process.uptime();
    for (const span of open) span.end = now;
    if (text === undefined) return writeFileSync(file, timelineSvg(spans, roundTrips(run)));
    const [, row = resourceName, step = text] = /^(.+?) \(\S+\): (.*)/.exec(text) ?? [];
    const span = { row, step, start: now, end: now };
    // An operation may work on several hosts at once.
    open = [...open.filter((other) => other.row !== row && other.row !== resourceName && row !== resourceName), span];
    spans.push(span);
  };
}
