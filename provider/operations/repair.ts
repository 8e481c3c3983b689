// Repairs a node that its health check finds unhealthy.
import type { MemberContext } from "../clients/node-context";
import type { HealthCheck } from "../config/health-check";
import type { NodeObserved } from "../config/node-inputs";
import { HostError } from "../errors";
import { BudgetSpentError, withinBudget } from "../phases/budget";
import { putBackInService, uncordon } from "../phases/cordon";
import { observeHealth } from "../phases/health-check";
import {
  awaitRecovery,
  checkMayRejoin,
  drainIfAlive,
  rebootAfresh,
  type Recovery,
  restartServices,
} from "../phases/remedies";
import { awaitServing, checkQuorum } from "../phases/serving";
import { decideRepair, type Decision, type Tried } from "../plan/health";
import { operation } from "../runtime/operation";
import { reconcileNode } from "./reconcile";
import { removeNode } from "./remove";

type Repair = NonNullable<Decision["repair"]>;
type Repairing = MemberContext & { repair: Repair; check: HealthCheck; nodeId: string };

const is =
  (wanted: Repair) =>
  ({ repair }: Repairing): boolean =>
    repair === wanted;
const hasRecovered = ({ recovery }: { recovery: Recovery }): boolean => recovery !== "unhealthy";

const REPAIR = operation<Repairing>()
  .phaseIf(is("restart"), "restart containerd and the kubelet", restartServices)
  .phaseIf(is("reboot"), "drain", drainIfAlive, { onFailure: putBackInService })
  .phaseIf(is("reboot"), "check the quorum again", checkQuorum, { onFailure: putBackInService })
  .phaseIf(is("reboot"), "reboot", rebootAfresh)
  .phaseIf(is("rejoin"), "remove the node", (node) => removeNode(node, "to be repaired"))
  .phaseIf(is("rejoin"), "join it again", (node) => reconcileNode(node, node.nodeId, ["rejoin"]))
  .find("wait for the Node to be healthy", async (node) => ({ recovery: await awaitRecovery(node, node.check) }))
  .phaseIf(hasRecovered, "wait for its etcd member and API server", awaitServing)
  .phaseIf(hasRecovered, "uncordon", uncordon);

export type RepairState = Pick<NodeObserved, "health" | "tried">;

/**
 * Checks the node's health again, and repairs it if it is still unhealthy. `tried` is the last repair that did not
 * help.
 */
export async function repairNode(
  member: MemberContext,
  check: HealthCheck,
  nodeId: string,
  tried: Tried | undefined,
): Promise<RepairState> {
  const context = { ...member, isRepair: true };
  const { remote } = context;
  const judge = async (): Promise<RepairState & Partial<Decision>> => {
    const health = await observeHealth(context);
    return { health, tried: health && tried, ...decideRepair(health, check, tried) };
  };
  // Only warn: an error would block the repairs of later nodes, and this node may be waiting for one of those.
  const skipRepair = async ({ message }: HostError): Promise<RepairState> => {
    await remote.task.warn(`Not repaired. ${message}`);
    return { health: await observeHealth(context), tried };
  };
  const attempt = async (): Promise<RepairState> => {
    // The node may have waited long for its turn.
    const { repair, message, ...state } = await judge();
    if (!repair || !state.health) {
      if (message) await remote.task.warn(`${remote.label} ${message}`);
      return state;
    }
    try {
      await (repair === "rejoin" ? checkMayRejoin(context, state.health) : checkQuorum(context));
    } catch (error) {
      if (error instanceof HostError) return skipRepair(error);
      throw error;
    }
    const { recovery } = await REPAIR.run(remote.task, { ...context, repair, check, nodeId });
    if (recovery !== "unhealthy")
      return recovery === "healthy" ? {} : { tried: { remediation: repair, awaitsNetwork: true } };
    await remote.task.warn(
      `${remote.label} is still unhealthy after a ${repair}, which is not tried again. See \`journalctl -u kubelet\` there.`,
    );
    return { health: state.health, tried: { remediation: repair, awaitsNetwork: false } };
  };
  return remote
    .exclusively(async () => ((await judge()).repair ? withinBudget(context, attempt) : attempt()))
    .catch((error: Error) => (error instanceof BudgetSpentError ? skipRepair(error) : Promise.reject(error)));
}
