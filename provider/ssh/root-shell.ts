// Starts a root shell that reads its script from standard input, so that no script shows in a process list.
import { Mutex } from "async-mutex";
import type { Client, ClientChannel } from "ssh2";
import type { Credential } from "../config/values/credentials";
import { revealPassword } from "./reveal";
import { HostError, messageOf, RERUN, TransientError } from "../errors";
import type { Secrets } from "../redaction";
import { adviceOnRootShell, EXPIRED_PASSWORD } from "./advice";
import { usefulEnd } from "./log";
import type { Pace } from "./transport";

const PROMPT = "pulumi-kubeadm-asks-sudo";
const READY = "pulumi-kubeadm-is-root";
/** This command uses only syntax that every login shell parses alike. */
const ASKING_SUDO = `sudo -S -p ${PROMPT} /bin/sh -c 'echo ${READY}; exec /bin/sh -s'`;
const START_TIMEOUT_MS = 60_000;
const KEPT_CHARACTERS = 4000;

export class SessionRefusedError extends HostError {}

export const connectionLost = (where: string, because: string): TransientError =>
  new TransientError(where, {
    problem: "lost the SSH connection",
    because,
    next: `Check the machine and the network, ${RERUN}`,
  });

function start(where: string, client: Client, command: string, { slowness }: Pace): Promise<ClientChannel> {
  let timer: NodeJS.Timeout;
  return new Promise<ClientChannel>((resolve, reject) => {
    timer = setTimeout(() => {
      reject(new Error("sshd opens no session"));
      client.destroy();
    }, START_TIMEOUT_MS * slowness);
    client.exec(command, (error, channel) => (error ? reject(error) : resolve(channel)));
  })
    .catch((error: Error & { reason?: unknown }) => {
      if (typeof error.reason !== "number") throw connectionLost(where, messageOf(error));
      throw new SessionRefusedError(where, {
        problem: "sshd refuses another session",
        next: `Set MaxSessions in its sshd_config to 1 or more, ${RERUN}`,
      });
    })
    .finally(() => clearTimeout(timer));
}

export class RootShell {
  /** A wrong password is tried only once, since a few failures can lock the account. */
  private readonly firstTry = new Mutex();
  private verdict: "right" | HostError | undefined;

  constructor(
    private readonly secrets: Secrets,
    private readonly userOf: () => string,
    private readonly sudoPassword: Credential | undefined,
    readonly pace: Pace,
  ) {}

  private get user(): string {
    return this.userOf();
  }

  async open(where: string, client: Client): Promise<ClientChannel> {
    if (this.user === "root") return start(where, client, "/bin/sh -s", this.pace);
    const password = revealPassword(this.secrets, where, "ssh.sudoPassword", this.sudoPassword);
    if (!password) return start(where, client, "sudo -n /bin/sh -s", this.pace);
    const ask = async (): Promise<ClientChannel> => {
      if (this.verdict instanceof HostError) throw this.verdict;
      return this.answerSudo(where, await start(where, client, ASKING_SUDO, this.pace), password);
    };
    return this.verdict === "right" ? ask() : this.firstTry.runExclusive(ask);
  }

  /** Explains why no root shell started. `printed` is all the output of the attempt. */
  failure(where: string, printed: string): HostError {
    return new HostError(where, {
      problem: `cannot run commands as root through the user ${this.user}`,
      because: usefulEnd(this.secrets, printed.replaceAll(PROMPT, "")),
      next: `${adviceOnRootShell(this.user, printed)}, ${RERUN}`,
    });
  }

  /** The password is sent only when sudo asks for it. Otherwise the shell would run the password as a command. */
  private answerSudo(where: string, channel: ClientChannel, password: string): Promise<ClientChannel> {
    let timer: NodeJS.Timeout;
    return new Promise<ClientChannel>((resolve, reject) => {
      let [stdout, stderr, answers, hasExited] = ["", "", 0, false];
      const giveUp = (error: HostError): void => {
        reject(error);
        channel.close();
      };
      const onError = (chunk: Buffer): void => {
        stderr = (stderr + chunk.toString()).slice(-KEPT_CHARACTERS);
        // Whatever is sent now would be taken for the old password, or for a new one.
        if (EXPIRED_PASSWORD.test(stderr)) return giveUp((this.verdict = this.failure(where, stderr)));
        if (!stderr.includes(PROMPT)) return;
        if (answers++ > 0) return giveUp((this.verdict = this.failure(where, "Sorry, try again.")));
        stderr = "";
        channel.write(`${password}\n`);
      };
      const onOutput = (chunk: Buffer): void => {
        stdout = (stdout + chunk.toString()).slice(-KEPT_CHARACTERS);
        if (!stdout.includes(`${READY}\n`)) return;
        this.verdict = "right";
        channel.off("data", onOutput).stderr.off("data", onError);
        resolve(channel);
      };
      timer = setTimeout(
        () => giveUp(this.failure(where, `${stderr}\nsudo does not answer`)),
        START_TIMEOUT_MS * this.pace.slowness,
      );
      channel.stderr.on("data", onError);
      channel.on("data", onOutput).on("error", () => undefined);
      channel.on("exit", () => (hasExited = true));
      channel.on("close", () =>
        reject(hasExited ? this.failure(where, stdout + stderr) : connectionLost(where, "sudo did not end")),
      );
    }).finally(() => clearTimeout(timer));
  }
}
