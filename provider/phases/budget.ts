// Bounds how many workers of a pool are out of service at once. Pulumi starts them all together.
import type { MemberContext } from "../clients/node-context";
import type { MemberSettings } from "../config/resource-inputs";
import { milliseconds } from "../config/values/duration";
import { entryOf } from "../config/values/objects";
import { HostError, RERUN } from "../errors";
import { budgetHolders, type BudgetRequest } from "../plan/budget";
import type { KubeNode } from "../plan/objects";
import { perRun } from "../runtime/run";
import { readUntil } from "../runtime/waiting";

const POLL_MS = 1000;

interface RollOut {
  /** The pool of each Node that is being worked on. */
  inProgress: Map<string, string | undefined>;
  /** Waiting workers share one Node list per second. */
  listed?: { at: number; nodes: Promise<KubeNode[]> };
  failed?: string;
}

type BudgetContext = Pick<MemberContext, "api" | "clusterId" | "remote" | "machine" | "role"> & {
  settings: Pick<MemberSettings, "pool" | "maxUnavailable">;
};

export class BudgetSpentError extends HostError {}

/** By cluster id. */
const rollOuts = perRun(() => new Map<string, RollOut>());

/** Waits without limit only for workers whose change is running already, so no `--parallel` value can deadlock it. */
async function takeTurn({ api, remote }: BudgetContext, rollOut: RollOut, request: BudgetRequest): Promise<void> {
  const { run } = remote.task;
  const patienceMs = Math.min(60_000 * remote.task.slowness, milliseconds(remote.task.timeouts.retry));
  const tryToTake = async (): Promise<{ holders?: string[]; inProgress: string[] }> => {
    if (!rollOut.listed || run.now() - rollOut.listed.at >= POLL_MS)
      rollOut.listed = { at: run.now(), nodes: api.nodes() };
    const nodes = await rollOut.listed.nodes;
    if (rollOut.failed)
      throw remote.error("was left as it is", `the change failed on ${rollOut.failed}`, "See that node's error.");
    const inProgress = [...rollOut.inProgress].filter(([, pool]) => pool === request.pool).map(([name]) => name);
    const holders = budgetHolders(request, nodes, inProgress);
    if (!holders) rollOut.inProgress.set(request.name, request.pool);
    return { holders, inProgress };
  };
  const { holders } = await readUntil(
    remote.task,
    patienceMs,
    tryToTake,
    (seen) => !seen.holders || (seen.inProgress.length > 0 && "progress"),
    POLL_MS,
  );
  if (holders)
    throw new BudgetSpentError(remote.label, {
      problem: "cannot be disturbed",
      because: `maxUnavailable is ${request.maxUnavailable}, and these workers are out of service already: ${holders.join(", ")}`,
      next: `Repair them, remove them in an edit of its own, or raise maxUnavailable, ${RERUN}`,
    });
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
  const rollOut = entryOf(rollOuts(remote.task.run), clusterId, (): RollOut => ({ inProgress: new Map() }));
  if (role !== "worker" || rollOut.inProgress.has(name)) return disturb();
  await remote.task.report(`${remote.label}: wait for its turn`);
  await takeTurn(context, rollOut, { name, pool: settings.pool, maxUnavailable: settings.maxUnavailable, isLeaving });
  try {
    return await disturb();
  } catch (error) {
    rollOut.failed = remote.label;
    throw error;
  } finally {
    rollOut.inProgress.delete(name);
    rollOut.listed = undefined;
  }
}
