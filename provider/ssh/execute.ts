import type { ClientChannel } from "ssh2";
import { HostError, RERUN } from "../errors";
import { connectionLost, type RootShell } from "./root-shell";
import { PREAMBLE, type Script } from "./script";

export interface Result {
  code: number;
  stdout: string;
  stderr: string;
}

const OUTPUT_LIMIT = 64 * 2 ** 20;
/** Parts a script's output from whatever the login's start-up files print. */
const START = "--- pulumi-kubeadm ---\n";

/** A function is read whole before it runs, so a script that is cut short does nothing. */
export const wrap = (script: Script, input = "</dev/null"): string =>
  `main() {\n${PREAMBLE.text}\nprintf %s '${START}'\n${script.text}\n}\nmain ${input}; exit\n`;

/** Waits for a shell to end. No exit status is never success. */
export function resultOf(where: string, shell: RootShell, channel: ClientChannel, timeoutMs?: number): Promise<Result> {
  return new Promise((resolve, reject) => {
    const [out, err]: [Buffer[], Buffer[]] = [[], []];
    let size = 0;
    let code: number | null = null;
    const abandon = (because: string): void => {
      reject(
        new HostError(where, {
          problem: "gave up on a command",
          because,
          next: `Check the machine's load and disks, ${RERUN}`,
        }),
      );
      channel.close();
    };
    const timer =
      timeoutMs === undefined
        ? undefined
        : setTimeout(() => abandon(`it did not end in ${timeoutMs / 1000} s`), timeoutMs);
    const keep = (chunks: Buffer[]) => (chunk: Buffer) => {
      size += chunk.length;
      if (size > OUTPUT_LIMIT) abandon(`it printed more than ${OUTPUT_LIMIT / 2 ** 20} MiB`);
      else chunks.push(chunk);
    };
    channel.stderr.on("data", keep(err));
    channel.on("data", keep(out)).on("error", () => undefined);
    channel.on("exit", (status: number | null) => (code = status));
    channel.on("close", () => {
      clearTimeout(timer);
      const [stdout, stderr] = [Buffer.concat(out).toString(), Buffer.concat(err).toString()];
      const start = stdout.indexOf(START);
      if (code === null) reject(connectionLost(where, "a command ended with no exit status"));
      else if (start >= 0) resolve({ code, stdout: stdout.slice(start + START.length), stderr });
      else reject(shell.failure(where, `${stdout}${stderr}`.trim() || `exit code ${code}`));
    });
  });
}
