import type { Client, ClientChannel } from "ssh2";
import { HostError, messageOf, RERUN, TransientError } from "../errors";
import { openShell } from "./connection";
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

export const connectionLost = (where: string, because: string): TransientError =>
  new TransientError(where, {
    problem: "lost the SSH connection",
    because,
    next: `Check the machine and the network, ${RERUN}`,
  });

export async function shellOn(where: string, client: Client, user: string): Promise<ClientChannel> {
  try {
    return await openShell(client, user);
  } catch (error) {
    throw connectionLost(where, messageOf(error));
  }
}

/** Waits for a shell to end. No exit status is never success. */
export function resultOf(where: string, user: string, channel: ClientChannel, timeoutMs?: number): Promise<Result> {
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
      else reject(noRootShell(where, user, `${stdout}${stderr}`.trim() || `exit code ${code}`));
    });
  });
}

const noRootShell = (where: string, user: string, because: string): HostError =>
  new HostError(where, {
    problem: `cannot run commands as root through the user ${user}`,
    because,
    next: `Set ssh.user to root, or to a user whom sudoers gives "ALL=(ALL) NOPASSWD: ALL", ${RERUN}`,
  });
