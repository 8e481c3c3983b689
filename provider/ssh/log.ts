import type { Secrets } from "../redaction";

/** A job that knows why it failed prints this line, followed by the cause and nothing else. */
export const CAUSE_FOLLOWS = "--- cause ---";
const LINES = 12;
const LINE_LENGTH = 400;
/** Lines to drop: a shell's report of a signal, and kubeadm's stack traces and advice for interactive users. */
const NOISE =
  /^\s*$|^Terminated$|To see the stack trace|^\s*k8s\.io\/|^\s+\S+\.(go|s):\d+$|--ignore-preflight-errors|crictl --runtime-endpoint/;

/** The last lines of a log that are worth showing, safe to print on a terminal. */
export function usefulEnd(secrets: Secrets, log: string): string {
  const marker = `${CAUSE_FOLLOWS}\n`;
  const cause = log.includes(marker) ? log.slice(log.lastIndexOf(marker) + marker.length) : log;
  return secrets
    .redact(cause)
    .split(/[\r\n]/)
    .filter((line) => !NOISE.test(line))
    .slice(-LINES)
    .map((line) =>
      line
        .replace(/\p{Cc}/gu, " ")
        .slice(0, LINE_LENGTH)
        .trimEnd(),
    )
    .join("\n");
}
