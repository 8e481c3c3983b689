// One run at a time changes a cluster, whatever copy of the state it has. The lease lives on the control planes, and so works
// while the API is down. It has no release: it ends with the run's connections.
import { hostname } from "node:os";
import type { Machine } from "../config/machine";
import { entryOf } from "../config/values/objects";
import { HostError, orIfHostError, RERUN } from "../errors";
import { sh, using } from "../scripts/script";
import { type Access, remoteOf } from "./access";
import { onEach } from "./concurrency";
import { fenceOf, type LeaseHolder } from "./fencing";
import type { Remote } from "./remote";
import { perRun, type Run } from "./run";
import { attemptWithin, readUntil } from "./waiting";

const RENEW_MS = 8000;
/** After this long without a renewal, the run asks the control planes before it sends anything else. */
const DOUBT_MS = 20_000;
/** After this long without a renewal, another run may take the lease. */
const EXPIRY_SECONDS = 30;
const ANSWER_MS = 3000;

const WHERE = `process ${process.pid} on ${hostname()}`;

class Lease implements LeaseHolder {
  private readonly held: { remote: Remote; token: string }[] = [];
  private renewedAt: number;
  private hasLapsed = false;
  /** Gives whether any control plane has answered. */
  private renewal: Promise<boolean> | undefined;

  constructor(private readonly run: Run) {
    this.renewedAt = run.now();
    // A real timer, since a sleep would keep the process alive. The run's next command reports a loss.
    const timer = setInterval(() => void this.renew().catch(() => undefined), RENEW_MS).unref();
    run.outsideDeadlines(() => run.signal).addEventListener("abort", () => clearInterval(timer));
  }

  add(remote: Remote, token: string): void {
    this.held.push({ remote, token });
  }

  isHeldOn(token: string): boolean {
    return this.held.some((one) => one.token === token);
  }

  async confirm(): Promise<void> {
    if (this.run.now() - this.renewedAt > DOUBT_MS) await this.renew();
  }

  async isUnbroken(): Promise<boolean> {
    return (await this.renew()) && !this.hasLapsed;
  }

  private renew(): Promise<boolean> {
    return (this.renewal ??= this.run
      .outsideDeadlines(() => this.renewAll())
      .finally(() => (this.renewal = undefined)));
  }

  /** A control plane that is down cannot say that the lease is lost, and its silence stops only a run that was held up. */
  private async renewAll(): Promise<boolean> {
    const [fence, startedAt] = [fenceOf(this.run), this.run.now()];
    const isLate = startedAt - this.renewedAt > EXPIRY_SECONDS * 1000;
    this.hasLapsed ||= isLate;
    const answers = await onEach(this.held, async ({ remote, token }) => {
      const script = using("lease", sh`renew_lease ${token} ${fence.runId} ${WHERE}`);
      const limitMs = isLate ? EXPIRY_SECONDS * 1000 : ANSWER_MS;
      const result = await attemptWithin(remote.task, limitMs, () => remote.attemptForLease(script));
      if (!result || result instanceof HostError) return false;
      if (result.stdout.startsWith("lost")) throw fence.lose(remote.label);
      return true;
    });
    if (isLate && !answers.includes(true))
      throw fence.lose("The cluster", "it was held up, and no control plane says that the turn is still its own");
    this.renewedAt = startedAt;
    return answers.includes(true);
  }
}

/** `takings` are by the machine's token and the login, since one resource's state may have a key that no longer works. */
const leases = perRun((): { lease?: Lease; takings: Map<string, Promise<void>> } => ({ takings: new Map() }));

/** A machine that cannot take the lease, as with a disk that has failed, must not keep a run from replacing it. */
async function takeOn(remote: Remote, token: string): Promise<void> {
  const { task } = remote;
  if (leases(task.run).lease?.isHeldOn(token) || (await remote.probe())) return;
  const fence = fenceOf(task.run);
  await fence.check();
  const seconds = EXPIRY_SECONDS * task.slowness;
  // By the clock, so that the number also rises on control planes that have replaced all the former.
  const least = fence.number || task.run.now();
  const script = using("lease", sh`take_lease ${token} ${fence.runId} ${least} ${seconds} ${WHERE}`);
  const take = async (): Promise<string> => {
    const { stdout } = await remote.attemptForLease(script).catch(orIfHostError({ stdout: "" }));
    if (stdout.startsWith("held")) await task.report(`${remote.label}: waiting for another run`);
    return stdout.trim();
  };
  const answer = await readUntil(task, seconds * 1500, take, (printed) => !printed.startsWith("held"), 1000);
  if (answer.startsWith("held"))
    throw remote.error(
      "another run is changing its cluster",
      answer.slice("held ".length),
      `Let that run end, ${RERUN}`,
    );
  if (!answer.startsWith("taken")) return;
  fence.number = Math.max(fence.number, Number(answer.slice("taken ".length)));
  const lease = (leases(task.run).lease ??= new Lease(task.run));
  fence.holder = lease;
  lease.add(remote, token);
}

/** Takes the lease on those of `controlPlanes` that answer. */
export async function takeLease(access: Access, controlPlanes: Machine[]): Promise<void> {
  const { takings } = leases(access.task.run);
  const take = (machine: Machine): Promise<void> =>
    entryOf(takings, JSON.stringify([machine.identity.token, machine.address, machine.ssh, access.ssh]), () =>
      takeOn(remoteOf(access, machine), machine.identity.token),
    );
  // Of two runs that start together, the one that gets the first control plane gets all.
  const [first, ...others] = controlPlanes.toSorted((a, b) => (a.identity.token < b.identity.token ? -1 : 1));
  if (first) await take(first);
  await onEach(others, take);
}
