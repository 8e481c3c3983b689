import type { Duplex } from "node:stream";
import type { Client } from "ssh2";
import { type HostPort, joinHostPort } from "../config/values/addresses";
import { pick } from "../config/values/objects";
import { HostError, HostKeyError, RERUN, TransientError } from "../errors";
import type { Logins } from "./credentials";
import { dial, dialThrough, noAnswer } from "./dial";
import { Forwarding } from "./forwarding";
import { algorithmsFor, fingerprint, formatHostKey } from "./host-key";
import { ssh2 } from "./library";
import { HostLock } from "./lock";
import { RootShell } from "./root-shell";
import { Shells } from "./shells";
import {
  BastionSilentError,
  type HostKeys,
  type HostLink,
  LoginRefusedError,
  type Session,
  type Target,
} from "./transport";

const HANDSHAKE_TIMEOUT_MS = 30_000;
/** sshd adds a 5 s penalty to an address for each failed login, and blocks the address once penalties accumulate. */
const REFUSAL_PAUSE_MS = 6000;

const endOf = ({ address, ssh }: Target): HostPort => ({ host: address, port: ssh.port ?? 22 });

/** A bastion with no login of its own takes the machine's user, key and agent, but never its password. */
function bastionOf({ ssh, bastionKeys }: Target): Target | undefined {
  if (!ssh.bastion) return undefined;
  const { host, ...own } = ssh.bastion;
  const hasLogin = (own.privateKey ?? own.password ?? own.agent) !== undefined;
  const inherited = pick(ssh, hasLogin ? ["user"] : ["user", "privateKey", "passphrase", "agent"]);
  return { address: host, ssh: { ...inherited, ...own }, bastionKeys, isBastion: true };
}

export interface ConnectionPool {
  readonly logins: Logins;
  linkTo(target: Target): Connection;
  /**
   * Files a connection that trusted its host key on first use under that key, so that only targets which expect the key
   * share the connection.
   */
  pin(target: Target, hostKey: string, connection: Connection): void;
}

/** The one SSH connection to a host that all resources share. It reopens on the next use after a loss. */
export class Connection implements HostLink {
  /** The key seen at the first login. Reconnects must show the same. */
  private hostKey: string | undefined;
  private readonly shells: Shells;
  private readonly lock: HostLock;
  private readonly forwardings = new WeakMap<Client, Forwarding>();
  private opening: Promise<Client> | undefined;

  constructor(
    private readonly target: Target,
    private readonly pool: ConnectionPool,
  ) {
    this.shells = new Shells(new RootShell(pool.logins.secrets, this.user, target.ssh.sudoPassword));
    this.lock = new HostLock(this.shells);
  }

  async open(where: string): Promise<Session> {
    const client = await this.client(where);
    const forwarding = this.forwardings.get(client) ?? new Forwarding(client);
    this.forwardings.set(client, forwarding);
    return {
      execute: (script) => this.shells.run(where, client, script),
      request: (server, request) => forwarding.request(server, request),
      takeLock: () => this.lock.ensure(where, client),
    };
  }

  pinKeys(): HostKeys {
    const { seenKey: hostKey, bastionKeys } = this;
    this.pool.pin(this.target, hostKey, this);
    return { hostKey, bastionKeys };
  }

  useLock(): () => void {
    this.lock.enter();
    return () => this.lock.leave();
  }

  private get seenKey(): string {
    if (!this.hostKey) throw new TypeError("No key is known before the first login.");
    return this.hostKey;
  }

  private get user(): string {
    return this.target.ssh.user ?? "root";
  }

  private get argument(): string {
    return this.target.isBastion ? "bastion" : "ssh";
  }

  /** The host key fingerprints of the bastions on the way to this host. */
  private get bastionKeys(): Target["bastionKeys"] {
    const target = bastionOf(this.target);
    const bastion = target && this.pool.linkTo(target);
    return bastion && { ...bastion.bastionKeys, [joinHostPort(endOf(target))]: fingerprint(bastion.seenKey) };
  }

  /**
   * Connects, with no retry. `where` names the host in errors. `pinned` is the host key to expect if the target sets
   * none.
   */
  private async client(where: string, pinned?: string): Promise<Client> {
    const expected = this.target.ssh.hostKey ?? pinned;
    if (!this.opening) {
      const opening = (this.opening = this.logIn(where, this.hostKey ?? expected));
      const forget = (): void => {
        if (this.opening === opening) this.opening = undefined;
      };
      opening.then(
        (client) => client.on("close", forget).on("error", forget).on("end", forget),
        (error) => (error instanceof LoginRefusedError ? setTimeout(forget, REFUSAL_PAUSE_MS).unref() : forget()),
      );
    }
    const client = await this.opening;
    // A shared bastion connection may have been opened for a new machine, with no key to expect. So check the key here.
    if (expected && fingerprint(expected) !== fingerprint(this.seenKey))
      throw this.changedKey(where, expected, this.seenKey);
    return client;
  }

  async close(): Promise<void> {
    (await this.opening?.catch(() => undefined))?.end();
  }

  private async reach(where: string): Promise<Duplex> {
    const target = bastionOf(this.target);
    if (!target) return dial(where, endOf(this.target));
    const name = joinHostPort(endOf(target));
    const bastion = await this.pool
      .linkTo(target)
      .client(`The bastion ${name}`, target.bastionKeys?.[name])
      .catch((error: HostError) => {
        throw error instanceof TransientError ? new BastionSilentError(error.where, error.explanation) : error;
      });
    return dialThrough(where, bastion, endOf(this.target));
  }

  private async logIn(where: string, expected: string | undefined): Promise<Client> {
    const authHandler = this.pool.logins.methods(where, this.argument, this.user, this.target.ssh);
    const sock = await this.reach(where);
    const client = new (ssh2().Client)();
    let offered: string | undefined;
    const keyError = (): HostError | undefined =>
      offered && expected && fingerprint(offered) !== fingerprint(expected)
        ? this.changedKey(where, expected, offered)
        : undefined;
    await new Promise<void>((resolve, reject) => {
      const fail = (error: Error & { level?: string }): void => {
        // After an agent's error, ssh2 goes on to the next method.
        if (error.level === "agent") return;
        client.destroy();
        const isOverLimit = /too many authentication/i.test(error.message);
        const wrongKey = keyError();
        if (wrongKey) reject(wrongKey);
        else if (error.level === "client-authentication" || isOverLimit) reject(this.refused(where, isOverLimit));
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
          return !keyError();
        },
        readyTimeout: HANDSHAKE_TIMEOUT_MS,
        keepaliveInterval: 3000,
        keepaliveCountMax: 4,
      });
    });
    this.hostKey = offered;
    return client;
  }

  private refused(where: string, isOverLimit: boolean): HostError {
    const { argument } = this;
    const [because, fix] = isOverLimit
      ? [
          "the server's MaxAuthTries ran out before the right key was offered",
          `Set ${argument}.privateKey, which is tried first, or take other keys out of the agent`,
        ]
      : this.target.ssh.password
        ? [
            "the server did not accept the password",
            `Check ${argument}.user, ${argument}.password and that sshd takes passwords`,
          ]
        : ["the server accepted none of the keys", `Check ${argument}.user, and that its authorized_keys has your key`];
    return new LoginRefusedError(where, {
      problem: `cannot log in as ${this.user}`,
      because,
      next: `${fix}, ${RERUN}`,
    });
  }

  private changedKey(where: string, expected: string, offered: string): HostError {
    const problem = "the host key has changed";
    const because = `expected ${fingerprint(expected)}, and was offered ${fingerprint(offered)}`;
    if (this.target.isBastion)
      return new HostError(where, { problem, because, next: `Verify it, and set bastion.hostKey to "${offered}".` });
    const next = `If the machine was rebuilt, give the node a new instanceId. If only its key was replaced, verify it and set the node's ssh.hostKey to "${offered}".`;
    return new HostKeyError(where, { problem, because, next });
  }
}
