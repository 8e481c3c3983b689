import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { Semaphore } from "async-mutex";
import { Client, type ClientChannel } from "ssh2";
import type { Ssh } from "../config/schema/ssh";
import { HostError, HostKeyError, messageOf, RERUN, TransientError } from "../errors";
import { loginMethods } from "./credentials";
import { algorithmsFor, fingerprint, formatHostKey } from "./host-key";

export interface Target {
  address: string;
  ssh: Ssh;
}

export class LoginRefusedError extends HostError {}

const TCP_TIMEOUT_MS = 4000;
const HANDSHAKE_TIMEOUT_MS = 30_000;
/** sshd allows 10 by default. The host lock takes one more, and a closed one lingers for a moment. */
const CHANNELS = 7;

const noAnswer = (where: string, cause: unknown): TransientError =>
  new TransientError(where, {
    problem: "cannot connect over SSH",
    because: messageOf(cause),
    next: `Check that the machine is running and that its address and ssh.port are right, ${RERUN}`,
  });

async function dial(where: string, { address, ssh }: Target): Promise<Socket> {
  const socket = connect({ host: address, port: ssh.port ?? 22, noDelay: true });
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(TCP_TIMEOUT_MS) });
    return socket;
  } catch (error) {
    socket.destroy();
    const { name, code } = error as NodeJS.ErrnoException;
    throw noAnswer(where, name === "AbortError" ? `no answer on port ${ssh.port ?? 22}` : messageOf(error) || code);
  }
}

/** The one SSH connection to a host that all resources share. It reopens on the next use after a loss. */
export class Connection {
  /** The key seen at the first login. Reconnects must show the same. */
  hostKey: string | undefined;
  readonly channels = new Semaphore(CHANNELS);
  private opening: Promise<Client> | undefined;

  constructor(private readonly target: Target) {}

  get user(): string {
    return this.target.ssh.user ?? "root";
  }

  /** One try. `where` names the host in errors. */
  open(where: string): Promise<Client> {
    if (this.opening) return this.opening;
    const opening = this.logIn(where);
    const forget = (): void => {
      if (this.opening === opening) this.opening = undefined;
    };
    opening.then((client) => client.on("close", forget).on("error", forget).on("end", forget), forget);
    return (this.opening = opening);
  }

  async close(): Promise<void> {
    (await this.opening?.catch(() => undefined))?.end();
  }

  private async logIn(where: string): Promise<Client> {
    const authHandler = loginMethods(where, this.user, this.target.ssh);
    const expected = this.hostKey ?? this.target.ssh.hostKey;
    const sock = await dial(where, this.target);
    const client = new Client();
    let offered: string | undefined;
    const isExpected = (): boolean => !offered || !expected || fingerprint(offered) === fingerprint(expected);
    await new Promise<void>((resolve, reject) => {
      const fail = (error: Error & { level?: string }): void => {
        // After an agent's error, ssh2 goes on to the next method.
        if (error.level === "agent") return;
        client.destroy();
        if (!isExpected()) reject(changedKey(where, expected!, offered!));
        else if (error.level === "client-authentication" || /too many authentication/i.test(error.message))
          reject(this.refused(where));
        else reject(noAnswer(where, error));
      };
      client.on("ready", resolve).on("error", fail);
      client.on("close", () => fail(new Error("the server closed the connection")));
      client.connect({
        sock,
        username: this.user,
        authHandler,
        algorithms: { serverHostKey: algorithmsFor(expected) },
        hostVerifier: (blob: Buffer): boolean => {
          offered = formatHostKey(blob);
          return isExpected();
        },
        readyTimeout: HANDSHAKE_TIMEOUT_MS,
        keepaliveInterval: 3000,
        keepaliveCountMax: 4,
      });
    });
    this.hostKey = offered;
    return client;
  }

  private refused(where: string): HostError {
    return new LoginRefusedError(where, {
      problem: `cannot log in as ${this.user}`,
      because: "the server accepted none of the keys",
      next: `Check ssh.user, and that its authorized_keys has your key, ${RERUN}`,
    });
  }
}

const changedKey = (where: string, expected: string, offered: string): HostError =>
  new HostKeyError(where, {
    problem: "the host key has changed",
    because: `expected ${fingerprint(expected)}, and was offered ${fingerprint(offered)}`,
    next: `If the machine was rebuilt, give the node a new instanceId. If only its key was replaced, verify it and set the node's ssh.hostKey to "${offered}".`,
  });

/** Starts a root shell that reads its script from standard input, so that no script shows in a process list. */
export function openShell(client: Client, user: string): Promise<ClientChannel> {
  return new Promise((resolve, reject) => {
    client.exec(user === "root" ? "/bin/sh -s" : "sudo -n /bin/sh -s", (error, channel) =>
      error ? reject(error) : resolve(channel),
    );
  });
}

const pool = new Map<string, Connection>();
const keyOf = ({ address, ssh }: Target): string => JSON.stringify([address, Object.entries(ssh).sort()]);

export function pooledConnection(target: Target): Connection {
  if (!pool.has(keyOf(target))) pool.set(keyOf(target), new Connection(target));
  return pool.get(keyOf(target))!;
}

/** Hands a connection that trusted its key on first use to all who ask for that key, and to no one else. */
export function pinInPool(target: Target, connection: Connection): void {
  if (target.ssh.hostKey) return;
  pool.delete(keyOf(target));
  const pinned = keyOf({ ...target, ssh: { ...target.ssh, hostKey: connection.hostKey } });
  if (!pool.has(pinned)) pool.set(pinned, connection);
}

export async function closeConnections(): Promise<void> {
  await Promise.all([...pool.values()].map((connection) => connection.close()));
  pool.clear();
}
