// Keeps two runs from changing one host at once. The lock is held by a shell on the host, which lets go
// when its connection closes or its heartbeat stops, so a killed run or a cut link never leaves it taken.
import { randomUUID } from "node:crypto";
import { Mutex } from "async-mutex";
import type { Client, ClientChannel } from "ssh2";
import { RUN_DIR } from "../config/paths";
import { HostError, RERUN } from "../errors";
import type { Connection } from "./connection";
import { resultOf, wrap } from "./execute";
import { connectionLost, type RootShell } from "./root-shell";
import { type Script, sh } from "./script";

const LOCK_FILE = `${RUN_DIR}.lock`;
export const JOB_LOCK_FILE = `${RUN_DIR}.job.lock`;
const HEARTBEAT_MS = 4000;
const SILENCE_LIMIT_SECONDS = 20;
const BUSY = 75;
const HELD = "lock is held";

const holder = (token: string, awaitsJobs: boolean): Script => sh`
  umask 077; exec 9>>${LOCK_FILE}
  # Our own holder from before a lost connection would otherwise keep us waiting.
  if ! flock -n 9 && read -r owner pid <${LOCK_FILE} && [ "$owner" = ${token} ]; then kill "$pid" || true; fi
  flock -w 3 9 || exit ${BUSY}
  echo ${token} $$ >${LOCK_FILE}
  ${awaitsJobs ? sh`flock -w 3 ${JOB_LOCK_FILE} true || exit ${BUSY}` : sh``}
  echo ${HELD}
  while [ "$(exec 9>&-; timeout ${SILENCE_LIMIT_SECONDS} head -n 1)" ]; do :; done`;

class HostLock {
  private readonly token = randomUUID();
  private readonly taking = new Mutex();
  private users = 0;
  private hasBeenHeld = false;
  private held: { client: Client; channel: ClientChannel } | undefined;

  constructor(private readonly shell: RootShell) {}

  enter(): void {
    this.users++;
  }

  leave(): void {
    if (--this.users > 0) return;
    this.held?.channel.end();
    this.held = undefined;
    this.hasBeenHeld = false;
  }

  /** Takes the lock on `client` unless it is held there. False if another run, or a job that one left, has it. */
  ensure(where: string, client: Client): Promise<boolean> {
    return this.taking.runExclusive(async () => this.held?.client === client || this.take(where, client));
  }

  private async take(where: string, client: Client): Promise<boolean> {
    const channel = await this.shell.open(where, client);
    const ended = resultOf(where, this.shell, channel);
    const taken = new Promise<void>((resolve) => {
      let printed = "";
      channel.on("data", (chunk: Buffer) => (printed += chunk.toString()).includes(HELD) && resolve());
    });
    // After a reconnect, a running job is our own, and is re-attached instead.
    channel.write(wrap(holder(this.token, !this.hasBeenHeld), ""));
    const result = await Promise.race([taken, ended]);
    if (result?.code === BUSY) return false;
    if (result?.stderr) {
      throw new HostError(where, {
        problem: "cannot lock the host",
        because: result.stderr.trim(),
        next: `Mend that, ${RERUN}`,
      });
    }
    if (result) throw connectionLost(where, "the host lock ended at once");
    const heartbeat = setInterval(() => channel.writable && channel.write("alive\n"), HEARTBEAT_MS).unref();
    const forget = (): void => {
      clearInterval(heartbeat);
      if (this.held?.channel === channel) this.held = undefined;
    };
    ended.then(forget, forget);
    this.held = { client, channel };
    this.hasBeenHeld = true;
    return true;
  }
}
export type { HostLock };

const locks = new WeakMap<Connection, HostLock>();

/** Resources of one run share a host's lock: the resource graph already orders them. */
export function lockOf(connection: Connection): HostLock {
  if (!locks.has(connection)) locks.set(connection, new HostLock(connection.rootShell));
  return locks.get(connection)!;
}
