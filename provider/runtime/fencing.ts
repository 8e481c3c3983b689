// Keeps a run that has lost its lease from writing. Each machine remembers the highest lease number that has changed it, and
// turns away every script that comes with a lower one.
import { randomUUID } from "node:crypto";
import { RERUN } from "../errors";
import { type Script, sh } from "../scripts/script";
import type { Result } from "../ssh/transport";
import { LEASE_FILE, RECORD_FILE } from "../stored/paths";
import { perRun } from "./run";

const SUPERSEDED = "a later run holds the lease";

/** No HostError, which a caller might take for a machine that is down, and go on. */
class LeaseLostError extends Error {
  constructor(where: string, because: string) {
    super(
      `${where}: this run has lost its turn, since ${because}. It changes nothing more.\nLet any other run end, ${RERUN}`,
    );
  }
}

export interface LeaseHolder {
  /** Asks the control planes whether the lease still holds, unless they have said so lately. */
  confirm(): Promise<void>;
  /** Whether the control planes say now that it holds, and it has never lapsed. */
  isUnbroken(): Promise<boolean>;
}

/** The run's lease, as each Remote needs it. lease.ts takes and renews it. */
class Fence {
  readonly runId = randomUUID();
  /** Zero until the run holds a lease. */
  number = 0;
  holder: LeaseHolder | undefined;
  private loss: LeaseLostError | undefined;

  /** Called before anything is sent. A run that was suspended learns here that it has lost its lease. */
  async check(): Promise<void> {
    if (!this.loss) await this.holder?.confirm();
    if (this.loss) throw this.loss;
  }

  /** `token` is the machine's. A script that `writes` leaves this run's number there. */
  guard(token: string | undefined, writes: boolean, script: Script): Script {
    if (!token || this.number === 0) return script;
    const raise = sh`! grep -qsF ${token} ${RECORD_FILE} || echo ${`${this.number} ${this.runId} ${token}`} 2>/dev/null 1<>${LEASE_FILE} || true`;
    return sh`read -r lease_number lease_run lease_machine 2>/dev/null <${LEASE_FILE} || lease_machine=
      if [ "$lease_machine" != ${token} ] || [ "$lease_run" != ${this.runId} ]; then
        if [ "$lease_machine" = ${token} ] && [ "$lease_number" -ge ${this.number} ] 2>/dev/null; then echo ${SUPERSEDED} "$lease_number" >&2; exit 1; fi
        ${writes ? raise : sh`:`}
      fi
${script}`;
  }

  /** Ends the run's writing, since the machine `where` has seen a later run. */
  lose(where: string, because = "a later run has taken the cluster over"): LeaseLostError {
    return (this.loss ??= new LeaseLostError(where, because));
  }

  /**
   * A machine may have its number from control planes that are gone, or from a run whose clock was ahead. A run that has held
   * its lease all along goes above that number. Any other has lost its turn.
   */
  async outbid(where: string, number: number): Promise<void> {
    if (!(await this.holder?.isUnbroken())) throw this.lose(where);
    this.number = Math.max(this.number, number + 1);
  }
}

/** The machine's lease number, if it has turned a guarded script away. */
export const supersedingNumber = ({ code, stderr }: Result): number | undefined =>
  code !== 0 && stderr.startsWith(SUPERSEDED) ? Number(stderr.slice(SUPERSEDED.length)) : undefined;

export const fenceOf = perRun(() => new Fence());
