import { Secrets } from "../../provider/redaction";
import { Run, type RunOptions, SYSTEM_CLOCK } from "../../provider/runtime/run";
import type { Task } from "../../provider/runtime/task";
import { SshTransport } from "../../provider/ssh/ssh-transport";

/** A Run as the provider's process has it, unless `options` says otherwise. */
export function newRun(options: Partial<RunOptions> = {}) {
  const secrets = new Secrets();
  const signal = new AbortController().signal;
  return new Run({ transport: new SshTransport(secrets), secrets, clock: SYSTEM_CLOCK, signal, ...options });
}

/** What the task reports and warns of goes into `reports`. */
export function taskIn(run: Run, reports: string[] = [], connect = "30s"): Task {
  const report = (text: string) => Promise.resolve(void reports.push(text));
  return {
    run,
    timeouts: { connect, retry: "30s", command: "1m" },
    slowness: 1,
    hasChanged: false,
    reportStep: () => Promise.resolve(),
    report,
    warn: report,
  };
}
