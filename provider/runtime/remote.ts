// Runs scripts on one machine over SSH, with reconnects and the host's lock.
import type { Duplex } from "node:stream";
import type { HostPort } from "../config/values/addresses";
import { milliseconds } from "../config/values/duration";
import { entryOf } from "../config/values/objects";
import { causeOf, HostError, RERUN, TransientError, UnreachableError } from "../errors";
import type { Script } from "../scripts/script";
import { fullDisks, listDisks, mayBeFullDisk } from "../ssh/disks";
import { usefulEnd } from "../ssh/log";
import {
  BastionSilentError,
  type Forwarded,
  type HostKeys,
  type HostLink,
  type HttpRequest,
  type HttpsServer,
  LoginRefusedError,
  type Result,
  type Session,
  type Target,
} from "../ssh/transport";
import { oneAtATime } from "./concurrency";
import { fenceOf, supersedingNumber } from "./fencing";
import { perRun } from "./run";
import type { Task } from "./task";
import { backoffMs, pollUntil, retrying } from "./waiting";

/** How long a machine that should be running gets to answer, before it counts as down. */
const PROBE_MS = 8000;
/** cloud-init starts sshd before it has installed the keys. */
const KEY_INSTALL_GRACE_MS = 60_000;

/** Links to machines that have not answered a probe. */
const silentLinks = perRun(() => new Set<HostLink>());

/** How many commands the run has sent over SSH, and how many requests through it. The timeline shows them. */
export const roundTrips = perRun(() => ({ commands: 0, requests: 0 }));

/** By link, while this run holds the machine's lock: how many use that, and what they have read since the last other script. */
const lockedLinks = perRun(() => new Map<HostLink, { users: number; readings: Map<unknown, Promise<unknown>> }>());

/** A machine, as one operation works on it. Scripts run as root, and must be safe to run twice. */
export class Remote {
  /** Names the host in messages. */
  readonly label: string;
  private readonly link: HostLink;
  private isExclusive = false;

  constructor(
    readonly task: Task,
    name: string,
    target: Target,
    /** The machine's token, once it is claimed. */
    private readonly token?: string,
  ) {
    this.label = `${name} (${target.address})`;
    this.link = task.run.transport.linkTo(target);
  }

  /** Connects, waiting for a machine that is still booting, and returns the keys that it showed. */
  async connect(limitMs = milliseconds(this.task.timeouts.connect)): Promise<HostKeys> {
    await this.session(limitMs);
    return this.link.pinKeys();
  }

  /** Why the machine cannot be used right now, if it cannot. */
  async probe(): Promise<HostError | undefined> {
    const silent = silentLinks(this.task.run);
    // A machine that has timed out once in this run gets a single try.
    const limitMs = silent.has(this.link)
      ? 0
      : Math.min(PROBE_MS * this.task.slowness, milliseconds(this.task.timeouts.connect));
    try {
      await this.connect(limitMs);
      silent.delete(this.link);
      return undefined;
    } catch (error) {
      if (error instanceof UnreachableError) silent.add(this.link);
      if (error instanceof HostError) return error;
      throw error;
    }
  }

  /** Runs a script, again if the connection is lost, and returns whatever it ends with. */
  attempt(script: Script): Promise<Result> {
    return this.mayChange(() => this.persist(script));
  }

  /** Like `run`, for a script that changes nothing. */
  async read(script: Script): Promise<string> {
    return this.outputOf("read its state", await this.persist(script));
  }

  /** For what only a holder of the lock changes. While this run holds it and sends nothing else, one `read` serves all. */
  readOnceWhileLocked<T>(read: (remote: Remote) => Promise<T>): Promise<T> {
    const readings = lockedLinks(this.task.run).get(this.link)?.readings;
    if (!readings?.has(read) && !this.isExclusive) return read(this);
    return entryOf(readings!, read, () =>
      read(this).catch((error: unknown) => {
        readings!.delete(read);
        throw error;
      }),
    ) as Promise<T>;
  }

  private async mayChange<T>(send: () => Promise<T>): Promise<T> {
    const forget = (): void => lockedLinks(this.task.run).get(this.link)?.readings.clear();
    forget();
    return send().finally(forget);
  }

  private persist(script: Script): Promise<Result> {
    const limitMs = milliseconds(this.task.timeouts.retry);
    return retrying(
      this.task,
      limitMs,
      async () => this.execute(await this.session(limitMs), script),
      () => this.task.report(`${this.label}: reconnecting`),
    );
  }

  /** One try, for callers who have other machines to turn to. */
  attemptOnce(script: Script): Promise<Result> {
    return this.mayChange(async () => this.execute(await this.open(), script));
  }

  /** One try to take or renew the lease, which must wait for no lease itself. */
  async attemptForLease(script: Script): Promise<Result> {
    return this.send(await this.open(), script);
  }

  /** One try of a request that is sent from the machine. */
  async request(server: HttpsServer, request: HttpRequest): Promise<Forwarded> {
    const session = await this.open();
    await fenceOf(this.task.run).check();
    this.task.run.signal.throwIfAborted();
    roundTrips(this.task.run).requests++;
    return session.request(server, { ...request, seconds: request.seconds * this.task.slowness });
  }

  /** One try to open a TCP connection from the machine. */
  async forward(to: HostPort): Promise<Duplex> {
    return (await this.open()).forward(to);
  }

  /** Returns what a script prints. If it fails, the error reads "cannot <purpose>". */
  async run(purpose: string, script: Script): Promise<string> {
    return this.outputOf(purpose, await this.attempt(script));
  }

  private async outputOf(purpose: string, { code, stdout, stderr }: Result): Promise<string> {
    if (code === 0) return stdout;
    throw await this.commandError(`cannot ${purpose}`, this.usefulEnd(stderr), code);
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

  /** The last lines of a command's output that are worth showing, with no secret in them. */
  usefulEnd(log: string): string {
    return usefulEnd(this.task.run.secrets, log);
  }

  async test(script: Script): Promise<boolean> {
    return (await this.attempt(script)).code === 0;
  }

  error(problem: string, because?: string, next = `Fix that on the machine, ${RERUN}`): HostError {
    return new HostError(this.label, { problem, because, next });
  }

  /** Keeps other runs off the host during `action`, and first waits out any job that an earlier run left. */
  async exclusively<T>(action: () => Promise<T>): Promise<T> {
    if (this.isExclusive) return action();
    const leave = this.link.useLock();
    const locked = entryOf(lockedLinks(this.task.run), this.link, () => ({ users: 0, readings: new Map() }));
    locked.users++;
    this.isExclusive = true;
    try {
      return await action();
    } finally {
      this.isExclusive = false;
      if (--locked.users === 0) locked.readings.clear();
      leave();
    }
  }

  /**
   * Runs one job at a time per host. Resources of one run share the host's lock, so a job could otherwise stop another
   * of the same name, or time out behind it.
   */
  asOnlyJob<T>(action: () => Promise<T>): Promise<T> {
    return oneAtATime(this.task.run, this.link, () => this.exclusively(action));
  }

  private open(): Promise<Session> {
    this.task.run.signal.throwIfAborted();
    return this.link.open(this.label, this.task.slowness);
  }

  private async execute(session: Session, script: Script): Promise<Result> {
    if (this.isExclusive) await this.holdLock(session);
    const fence = fenceOf(this.task.run);
    await fence.check();
    const result = await this.send(session, fence.guard(this.token, this.isExclusive, script));
    const number = supersedingNumber(result);
    if (number === undefined) return result;
    await fence.outbid(this.label, number);
    return this.execute(session, script);
  }

  private send(session: Session, script: Script): Promise<Result> {
    this.task.run.signal.throwIfAborted();
    roundTrips(this.task.run).commands++;
    return session.execute(script);
  }

  private async holdLock(session: Session): Promise<void> {
    if (await session.takeLock()) return;

    const limit = this.task.timeouts.command;
    const obstacle = await pollUntil(this.task, milliseconds(limit), async () => {
      await this.task.report(`${this.label}: waiting for another run, or a job that it started`);
      if (await session.takeLock()) return undefined;
      return `another run, or a job that it started, has held the host for ${limit}`;
    });
    if (obstacle)
      throw this.error(
        "cannot lock the host",
        obstacle,
        `See \`systemctl status 'pulumi-kubeadm-job-*'\` there. Let it end, ${RERUN}`,
      );
  }

  private async session(limitMs: number): Promise<Session> {
    const { run } = this.task;
    const deadline = run.now() + limitMs;
    let lastSilence = -Infinity;
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.open();
      } catch (error) {
        const isSilent = error instanceof TransientError;
        const isStillBooting =
          error instanceof LoginRefusedError && run.now() - lastSilence < KEY_INSTALL_GRACE_MS * this.task.slowness;
        if (!isSilent && !isStillBooting) throw error;
        if (isSilent) lastSilence = run.now();
        if (run.now() >= deadline && error instanceof BastionSilentError) throw error.exhausted();
        if (run.now() >= deadline) throw isSilent ? new UnreachableError(this.label, error.explanation) : error;
        await this.task.report(`${this.label}: waiting for SSH (${causeOf(error)})`);
        await run.sleep(Math.min(backoffMs(attempt), deadline - run.now()));
      }
    }
  }
}
