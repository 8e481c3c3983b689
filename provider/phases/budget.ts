// Bounds how many workers of a pool, and how many zones, are out of service at once. Pulumi starts them all together.
import type { MemberContext } from "../clients/node-context";
import type { MemberSettings } from "../config/resource-inputs";
import { milliseconds } from "../config/values/duration";
import { entryOf } from "../config/values/objects";
import { HostError, RERUN } from "../errors";
import { budgetHolders, type BudgetRequest, otherZonesOut } from "../plan/budget";
import type { KubeNode } from "../plan/objects";
import { someOf } from "../plan/summary";
import { perRun } from "../runtime/run";
import type { Task } from "../runtime/task";
import { readUntil } from "../runtime/waiting";
import { isFirstWarning } from "../runtime/warnings";
import { WindowClosed } from "../runtime/window";

const POLL_MS = 1000;

interface RollOut {
  /** The pool of each Node that is being worked on. */
  inProgress: Map<string, string | undefined>;
  /** Waiting workers share one Node list per second. */
  listed?: { at: number; nodes: Promise<KubeNode[]> };
  failed?: string;
  /** A Node that an earlier run has left cordoned holds the other zones until then. Its own update may never come, or only after theirs. */
  resumesBy: number;
  /** When the last change ended, by role and pool. */
  endedAt: Map<string, number>;
}

type BudgetContext = Pick<MemberContext, "api" | "clusterId" | "remote" | "machine" | "role" | "isRepair"> & {
  settings: Pick<MemberSettings, "pool" | "maxUnavailable" | "rollout">;
};

export class BudgetSpentError extends HostError {}

/** By cluster id. */
const rollOuts = perRun(() => new Map<string, RollOut>());

const patienceMs = ({ slowness, timeouts }: Task): number => Math.min(60_000 * slowness, milliseconds(timeouts.retry));

/** Waits without limit only for workers whose change is running already, so no `--parallel` value can deadlock it. */
async function takeTurn({ api, remote }: BudgetContext, rollOut: RollOut, request: BudgetRequest): Promise<void> {
  const { run } = remote.task;
  const tryToTake = async (): Promise<{ because?: string; isMoving: boolean }> => {
    if (!rollOut.listed || run.now() - rollOut.listed.at >= POLL_MS)
      rollOut.listed = { at: run.now(), nodes: api.nodes() };
    const nodes = await rollOut.listed.nodes;
    if (rollOut.failed)
      throw remote.error("was left as it is", `the change failed on ${rollOut.failed}`, "See that node's error.");
    const inProgress = [...rollOut.inProgress].filter(([, pool]) => pool === request.pool).map(([name]) => name);
    const holders = budgetHolders(request, nodes, inProgress);
    const elsewhere = otherZonesOut(request.name, nodes, [...rollOut.inProgress.keys()]);
    if (holders)
      return {
        because: `maxUnavailable is ${request.maxUnavailable}, and these workers are out of service already: ${holders.join(", ")}`,
        isMoving: inProgress.length > 0,
      };
    const awaited = elsewhere.filter((name) => rollOut.inProgress.has(name) || run.now() < rollOut.resumesBy);
    if (awaited.length > 0)
      return { because: `${awaited.join(", ")} of another zone is out of service`, isMoving: true };
    rollOut.inProgress.set(request.name, request.pool);
    if (elsewhere.length > 0 && isFirstWarning(run, api.controlPlanes.clusterName, "cordoned zone"))
      await remote.task.warn(`Going on in another zone, though an earlier run has left ${someOf(elsewhere)} cordoned.`);
    return { isMoving: true };
  };
  const { because } = await readUntil(
    remote.task,
    patienceMs(remote.task),
    tryToTake,
    (seen) => !seen.because || (seen.isMoving && "progress"),
    POLL_MS,
  );
  if (because)
    throw new BudgetSpentError(remote.label, {
      problem: "cannot be disturbed",
      because,
      next: `Repair them, remove them in an edit of its own, or raise maxUnavailable, ${RERUN}`,
    });
}

/** Waits out `rollout.pause` since the last node's change. No pause comes before the first node, or after the last. */
async function afterPause<T>(context: BudgetContext, { endedAt }: RollOut, disturb: () => Promise<T>): Promise<T> {
  const { remote, role, settings, isRepair } = context;
  const { run } = remote.task;
  const [group, pause = "0s"] = [role === "worker" ? `pool ${settings.pool}` : role, settings.rollout?.pause];
  const leftMs = isRepair ? 0 : (endedAt.get(group) ?? -Infinity) + milliseconds(pause) - run.now();
  if (leftMs > 0) await remote.task.report(`${remote.label}: pause for ${pause}`).then(() => run.sleep(leftMs));
  const result = await disturb();
  endedAt.set(group, run.now());
  return result;
}

/**
 * Runs `disturb` within the pool's `maxUnavailable`. After a failure, no further worker starts. Control planes need no
 * budget: each depends on the one before.
 */
export async function withinBudget<T>(
  context: BudgetContext,
  disturb: () => Promise<T>,
  isLeaving?: BudgetRequest["isLeaving"],
): Promise<T> {
  const { clusterId, remote, machine, settings, role } = context;
  const name = machine.identity.nodeName;
  const rollOut = entryOf(rollOuts(remote.task.run), clusterId, (): RollOut => ({
    inProgress: new Map(),
    endedAt: new Map(),
    resumesBy: remote.task.run.now() + patienceMs(remote.task),
  }));
  if (rollOut.inProgress.has(name)) return disturb();
  if (role !== "worker") return afterPause(context, rollOut, disturb);
  await remote.task.report(`${remote.label}: wait for its turn`);
  await takeTurn(context, rollOut, { name, pool: settings.pool, maxUnavailable: settings.maxUnavailable, isLeaving });
  try {
    return await afterPause(context, rollOut, disturb);
  } catch (error) {
    if (!(error instanceof WindowClosed)) rollOut.failed = remote.label;
    throw error;
  } finally {
    rollOut.inProgress.delete(name);
    rollOut.listed = undefined;
  }
}
