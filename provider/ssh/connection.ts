import type { Duplex } from "node:stream";
import type { Client } from "ssh2";
import { joinHostPort } from "../config/values/addresses";
import { HostError, TransientError } from "../errors";
import type { Logins } from "./credentials";
import { dial, dialFrom, dialThrough } from "./dial";
import { Forwarding } from "./forwarding";
import { fingerprint } from "./host-key";
import { HostLock } from "./lock";
import { type Attempt, changedKey, logIn } from "./log-in";
import { proxyFailure, startProxy } from "./proxy-command";
import { RootShell } from "./root-shell";
import { endOf, givenRoute, type Route, routeOf } from "./route";
import { Shells } from "./shells";
import {
  BastionSilentError,
  type HostKeys,
  type HostLink,
  LoginRefusedError,
  type Pace,
  type Session,
  type Target,
} from "./transport";

/** sshd adds a 5 s penalty to an address for each failed login, and blocks the address once penalties accumulate. */
const REFUSAL_PAUSE_MS = 6000;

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
  /** As of the latest login. */
  private route: Route;
  private readonly pace: Pace = { slowness: 1 };

  constructor(
    private readonly target: Target,
    private readonly pool: ConnectionPool,
  ) {
    this.route = givenRoute(target);
    const rootShell = new RootShell(pool.logins.secrets, () => this.route.user, target.ssh.sudoPassword, this.pace);
    this.shells = new Shells(rootShell, (where) => this.logIn(where, this.hostKey));
    this.lock = new HostLock(this.shells, this.pace);
  }

  async open(where: string, slowness: number): Promise<Session> {
    const client = await this.client(where, slowness);
    const forwarding = this.forwardings.get(client) ?? new Forwarding(client);
    this.forwardings.set(client, forwarding);
    return {
      execute: (script) => this.shells.run(where, client, script),
      request: (server, request) => forwarding.request(server, request),
      forward: (to) => dialFrom(where, client, to, this.pace),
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

  /** The host key fingerprints of the bastions on the way to this host. */
  private get bastionKeys(): Target["bastionKeys"] {
    const target = this.route.bastion;
    const bastion = target && this.pool.linkTo(target);
    return bastion && { ...bastion.bastionKeys, [joinHostPort(endOf(target))]: fingerprint(bastion.seenKey) };
  }

  /**
   * Connects, with no retry. `where` names the host in errors. `pinned` is the host key to expect if the target sets
   * none.
   */
  private async client(where: string, slowness: number, pinned?: string): Promise<Client> {
    this.pace.slowness = Math.max(this.pace.slowness, slowness);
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
      throw changedKey(this.attemptOf(where, expected), expected, this.seenKey);
    return client;
  }

  async close(): Promise<void> {
    (await this.opening?.catch(() => undefined))?.end();
  }

  private attemptOf(where: string, expected: string | undefined): Attempt {
    return { where, argument: this.target.hop ? "bastion" : "ssh", route: this.route, expected };
  }

  private async reach(where: string): Promise<Duplex> {
    const { bastion: target, end } = this.route;
    if (!target) return dial(where, this.route, this.pace);
    const name = joinHostPort(endOf(target));
    const bastion = await this.pool
      .linkTo(target)
      .client(`The bastion ${name}`, this.pace.slowness, target.bastionKeys?.[name])
      .catch((error: HostError) => {
        throw error instanceof TransientError ? new BastionSilentError(error.where, error.explanation) : error;
      });
    return dialThrough(where, bastion, end, this.pace);
  }

  private async logIn(where: string, expected: string | undefined): Promise<Client> {
    const { logins } = this.pool;
    this.route = await routeOf(where, this.target);
    const attempt = this.attemptOf(where, expected);
    const login = logins.loginOf(where, attempt.argument, this.route);
    const { proxyCommand } = this.route.ssh;
    const proxy = proxyCommand ? startProxy(proxyCommand) : undefined;
    const stream = proxy?.stream ?? (await this.reach(where));
    const { client, hostKey } = await logIn(attempt, login, stream, this.pace).catch((error: HostError) => {
      throw proxy && error instanceof TransientError ? proxyFailure(error, proxy, logins.secrets) : error;
    });
    this.hostKey = hostKey;
    return client;
  }
}
