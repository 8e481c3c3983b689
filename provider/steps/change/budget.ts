// Bounds how many workers are out of service at once. Pulumi starts them all together.
import { setTimeout as sleep } from "node:timers/promises";
import { Mutex } from "async-mutex";
import { milliseconds } from "../../config/duration";
import { RERUN } from "../../errors";
import { budgetHolders } from "../../plan/budget";
import type { MemberContext } from "../node/context";

interface RollOut {
  queue: Mutex;
  inProgress: Set<string>;
  failed?: string;
}

const rollOuts = new Map<string, RollOut>();

/** It waits without limit only for calls that are already running, so it cannot deadlock at any `--parallel`. */
async function takeTurn({ api, remote, machine, cluster }: MemberContext, rollOut: RollOut): Promise<void> {
  const { maxUnavailable } = cluster.nodeDefaults;
  const patienceMs = Math.min(60_000, milliseconds(remote.operation.timeouts.retry));
  for (let deadline = Date.now() + patienceMs; ; await sleep(1000)) {
    const holders = budgetHolders(
      maxUnavailable,
      await api.nodes(),
      [...rollOut.inProgress],
      machine.identity.nodeName,
    );
    if (rollOut.failed)
      throw remote.error("was left as it is", `the change failed on ${rollOut.failed}`, "See that node's error.");
    if (!holders) return void rollOut.inProgress.add(machine.identity.nodeName);
    if (rollOut.inProgress.size > 0) deadline = Date.now() + patienceMs;
    if (Date.now() < deadline) continue;
    const because = `maxUnavailable is ${maxUnavailable}, and these workers are down already: ${holders.join(", ")}`;
    rollOut.failed = remote.label;
    throw remote.error(
      "cannot be disturbed",
      because,
      `Repair them, remove them in an edit of its own, or raise nodeDefaults.maxUnavailable, ${RERUN}`,
    );
  }
}

/** The first failure stops those that have not begun. */
export async function withinBudget(context: MemberContext, disturb: () => Promise<void>): Promise<void> {
  const { clusterId, remote, machine } = context;
  const rollOut = rollOuts.get(clusterId) ?? { queue: new Mutex(), inProgress: new Set() };
  rollOuts.set(clusterId, rollOut);
  await remote.operation.report(`${remote.label}: wait for its turn`);
  await rollOut.queue.runExclusive(() => takeTurn(context, rollOut));
  try {
    await disturb();
  } catch (error) {
    rollOut.failed = remote.label;
    throw error;
  } finally {
    rollOut.inProgress.delete(machine.identity.nodeName);
  }
}
