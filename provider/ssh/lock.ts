// Keeps two runs from changing one host at once. The lock is held by a shell on the host, which lets go
// when its connection closes or its heartbeat stops, so a killed run or a cut link never leaves it taken.
import { randomUUID } from "node:crypto";
import { Mutex } from "async-mutex";
import type { Client } from "ssh2";
import { HostError, RERUN } from "../errors";
import { type Script, sh } from "../scripts/script";
import { RUN_DIR } from "../stored/paths";
import { mayBeFullDisk } from "./disks";
import { asMain, type Shell } from "./shell";
import type { Shells } from "./shells";
import type { Pace } from "./transport";

const LOCK_FILE = `${RUN_DIR}.lock`;
export const JOB_LOCK_FILE = `${RUN_DIR}.job.lock`;
const HEARTBEAT_MS = 4000;
const SILENCE_LIMIT_SECONDS = 20;
const [BUSY, HELD] = ["lock is busy", "lock is held"];
/** Both lines are no-ops to a shell that has already released the lock. */
const [HEARTBEAT, RELEASE] = ["#\n", "\n"];

const holder = (token: string, awaitsJobs: boolean, answered: string, { slowness }: Pace): Script => sh`
  umask 077; exec 9>>${LOCK_FILE}
  if ! flock -n 9; then
    # Our own holder from before a lost connection would otherwise keep us waiting.
    if read -r owner pid <${LOCK_FILE} && [ "$owner" = ${token} ]; then kill "$pid" || true; fi
    flock -w 3 9 || { echo ${BUSY}; exit; }
  fi
  read -r pid _ </proc/self/stat; echo ${token} "$pid" >${LOCK_FILE}
  ${awaitsJobs ? sh`[ ! -e ${JOB_LOCK_FILE} ] || flock -w 3 8 8<${JOB_LOCK_FILE} || { echo ${BUSY}; exit; }` : sh``}
  echo ${HELD} ${answered}
  while [ "$(exec 9>&-; timeout ${SILENCE_LIMIT_SECONDS * slowness} sh -c 'read -r line; echo "$line"')" ]; do :; done`;

/** Resources of one run share a host's lock: the resource graph already orders them. */
export class HostLock {
  private readonly token = randomUUID();
  private readonly taking = new Mutex();
  private users = 0;
  private hasBeenHeld = false;
  private held: { client: Client; shell: Shell; heartbeat: NodeJS.Timeout } | undefined;

  constructor(
    private readonly shells: Shells,
    private readonly pace: Pace,
  ) {}

  enter(): void {
    this.users++;
  }

  leave(): void {
    if (--this.users === 0) this.release();
  }

  private release(): void {
    clearInterval(this.held?.heartbeat);
    this.held?.shell.send(RELEASE);
    this.held = undefined;
    this.hasBeenHeld = false;
  }

  /**
   * Takes the lock through `client`, unless that client holds it already. Returns false if another run holds the lock,
   * or has left a job running.
   */
  ensure(where: string, client: Client): Promise<boolean> {
    return this.taking.runExclusive(async () => this.held?.client === client || this.take(where, client));
  }

  private async take(where: string, client: Client): Promise<boolean> {
    const shell = await this.shells.take(where, client);
    const marker = randomUUID();
    // Wait for running jobs only the first time. After a reconnect, a running job is this run's own, and is
    // re-attached.
    const script = asMain(holder(this.token, !this.hasBeenHeld, marker, this.pace));
    // If the lock script is killed, exit the shell too: the script's leftover `read` would swallow the start of the
    // next script.
    const answer = await shell.ask(where, `${script}(main) 2>&1; [ $? -lt 128 ] || exit; echo ${marker}\n`, marker);
    if (!answer.includes(HELD)) {
      this.shells.giveBack(client, shell);
      if (answer.includes(BUSY)) return false;
      throw new HostError(where, {
        problem: "cannot lock the host",
        because: answer.trim(),
        next: mayBeFullDisk(answer) ? `See whether /run is full, and make room there, ${RERUN}` : `Fix that, ${RERUN}`,
      });
    }
    const heartbeat = setInterval(() => shell.send(HEARTBEAT), HEARTBEAT_MS).unref();
    const forget = (): void => {
      clearInterval(heartbeat);
      if (this.held?.heartbeat === heartbeat) this.held = undefined;
      this.shells.giveBack(client, shell);
    };
    shell.readUntil(where, marker).then(forget, forget);
    this.held = { client, shell, heartbeat };
    this.hasBeenHeld = true;
    if (this.users === 0) this.release();
    return true;
  }
}
