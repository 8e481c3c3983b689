import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "ssh2";
import { milliseconds } from "../config/values/duration";
import { causeOf, HostError, RERUN, TransientError, UnreachableError } from "../errors";
import type { Task } from "./task";
import { backoffMs, pollUntil, retrying } from "./waiting";
import { type Connection, LoginRefusedError, pinInPool, pooledConnection, type Target } from "../ssh/connection";
import { BastionSilentError } from "../ssh/dial";
import { fullDisks, listDisks, mayBeFullDisk } from "../ssh/disks";
import { type HostLock, lockOf } from "../ssh/lock";
import { usefulEnd } from "../ssh/log";
import type { Script } from "../scripts/script";
import type { Result } from "../ssh/shell";

/** How long a machine that should be running gets to answer, before it counts as down. */
const PROBE_MS = 8000;
/** cloud-init starts sshd before it has installed the keys. */
const KEY_INSTALL_GRACE_MS = 60_000;

const silent = new WeakSet<Connection>();

/** A machine, as one operation works on it. Scripts run as root, and must be safe to run twice. */
export class Remote {
  /** Names the host in messages. */
  readonly label: string;
  private readonly connection: Connection;
  private lock: HostLock | undefined;

  constructor(
    readonly task: Task,
    name: string,
    private readonly target: Target,
  ) {
    this.label = `${name} (${target.address})`;
    this.connection = pooledConnection(target);
  }

  /** Connects, waiting for a machine that is still booting, and returns its host key. */
  async connect(limitMs = milliseconds(this.task.timeouts.connect)): Promise<string> {
    await this.client(limitMs);
    pinInPool(this.target, this.connection);
    return this.connection.hostKey!;
  }

  /** Known once it has connected. */
  get bastionKeys(): Target["bastionKeys"] {
    return this.connection.bastionKeys;
  }

  /** Why the machine cannot be used right now, if it cannot. */
  async probe(): Promise<HostError | undefined> {
    // A machine that has had its full time once in this run gets a single try.
    const limitMs = silent.has(this.connection) ? 0 : Math.min(PROBE_MS, milliseconds(this.task.timeouts.connect));
    try {
      await this.connect(limitMs);
      silent.delete(this.connection);
      return undefined;
    } catch (error) {
      if (error instanceof UnreachableError) silent.add(this.connection);
      if (error instanceof HostError) return error;
      throw error;
    }
  }

  /** Runs a script, again if the connection is lost, and returns whatever it ends with. */
  attempt(script: Script): Promise<Result> {
    const limitMs = milliseconds(this.task.timeouts.retry);
    return retrying(
      limitMs,
      async () => this.execute(await this.client(limitMs), script),
      () => this.task.report(`${this.label}: reconnecting`),
    );
  }

  /** One try, for callers who have other machines to turn to. */
  async attemptOnce(script: Script): Promise<Result> {
    return this.execute(await this.connection.open(this.label), script);
  }

  /** Returns what a script prints. If it fails, the error reads "cannot <purpose>". */
  async run(purpose: string, script: Script): Promise<string> {
    const { code, stdout, stderr } = await this.attempt(script);
    if (code === 0) return stdout;
    throw await this.commandError(`cannot ${purpose}`, usefulEnd(stderr), code);
  }

  /** The error for a command that ended with `code`, having printed `cause`. It names a full disk. */
  async commandError(problem: string, cause: string, code: number | string, next?: string): Promise<HostError> {
    const full = mayBeFullDisk(cause) ? fullDisks((await this.attempt(listDisks)).stdout) : "";
    return this.error(
      problem,
      full + (cause || `it ended with code ${code}`),
      full ? `Make room there, ${RERUN}` : next,
    );
  }

  async test(script: Script): Promise<boolean> {
    return (await this.attempt(script)).code === 0;
  }

  error(problem: string, because?: string, next = `Mend that on the machine, ${RERUN}`): HostError {
    return new HostError(this.label, { problem, because, next });
  }

  /** Keeps other runs off the host during `action`, and first waits out any job that an earlier run left. */
  async exclusively<T>(action: () => Promise<T>): Promise<T> {
    if (this.lock) return action();
    const lock = (this.lock = lockOf(this.connection));
    lock.enter();
    try {
      return await action();
    } finally {
      this.lock = undefined;
      lock.leave();
    }
  }

  /** Resources of one run share the host's lock. A job must not stop another of its name, nor time out behind one. */
  asOnlyJob<T>(action: () => Promise<T>): Promise<T> {
    return this.connection.jobs.runExclusive(() => this.exclusively(action));
  }

  private async execute(client: Client, script: Script): Promise<Result> {
    if (this.lock) await this.holdLock(this.lock, client);
    return this.connection.shells.run(this.label, client, script);
  }

  private async holdLock(lock: HostLock, client: Client): Promise<void> {
    const limit = this.task.timeouts.command;
    const obstacle = await pollUntil(milliseconds(limit), async () => {
      if (await lock.ensure(this.label, client)) return undefined;
      await this.task.report(`${this.label}: waiting for another run, or a job that it started`);
      return `another run, or a job that it started, has held the host for ${limit}`;
    });
    if (obstacle)
      throw this.error(
        "cannot lock the host",
        obstacle,
        `See \`systemctl status 'pulumi-kubeadm-job-*'\` there. Let it end, ${RERUN}`,
      );
  }

  private async client(limitMs: number): Promise<Client> {
    const deadline = Date.now() + limitMs;
    let lastSilence = -Infinity;
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.connection.open(this.label);
      } catch (error) {
        const isSilent = error instanceof TransientError;
        const isStillBooting = error instanceof LoginRefusedError && Date.now() - lastSilence < KEY_INSTALL_GRACE_MS;
        if (!isSilent && !isStillBooting) throw error;
        if (isSilent) lastSilence = Date.now();
        if (Date.now() >= deadline && error instanceof BastionSilentError) throw error.exhausted();
        if (Date.now() >= deadline) throw isSilent ? new UnreachableError(this.label, error.explanation) : error;
        await this.task.report(`${this.label}: waiting for SSH (${causeOf(error)})`);
        await sleep(Math.min(backoffMs(attempt), deadline - Date.now()));
      }
    }
  }
}
