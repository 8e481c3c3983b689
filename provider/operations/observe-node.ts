// Reads how a member differs from the program, and changes nothing.
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { runtimeVersionsOf, unstagedRuntime } from "../components/container-runtime";
import { hasSpaceAlarm } from "../components/etcd-space";
import { approvalSteps } from "../components/kubelet-serving";
import { registrationSteps } from "../components/node-object";
import { startComponents } from "../components/static-pod-health";
import type { NodeObserved } from "../config/node-inputs";
import { isExpelled } from "../phases/etcd-membership";
import { isMaintenanceDue } from "../phases/maintenance";
import { afterJoinHooks, closingSteps, expiryOf, hostSteps } from "../phases/node-steps";
import { observeNeeds } from "../phases/reconfigure";
import { NOT_IN_CLUSTER } from "../plan/node-change";
import { belongsTo, isInOtherCluster } from "../plan/ownership";
import { claimantOf, readMachine } from "../runtime/machine-record";
import { driftOf } from "../runtime/step";
import { undoInterrupted } from "../runtime/transaction";

/** A component that has only lost its leader election restarts within this time, which does not count as drift. */
const RESTART_PATIENCE_MS = 20_000;
export type Observation = Pick<
  NodeObserved,
  "uid" | "ranges" | "foreignFlags" | "certificatesExpireAt" | "runtimeVersions"
>;

export async function observeMember(
  context: MemberContext,
): Promise<{ drift: string[]; observed?: Partial<Observation> }> {
  const state = await readMachine(context.remote);
  if (!belongsTo(state.record, claimantOf(context.machine))) return { drift: ["the machine has been rebuilt"] };
  if (isInOtherCluster(state, context.clusterId)) return { drift: ["it is in another cluster"] };
  if (state.membership !== "member" || (await isExpelled(context))) return { drift: [NOT_IN_CLUSTER] };
  const [{ differences, foreign }, certificatesExpireAt, isEtcdFull, runtimeVersions] = await Promise.all([
    observeNeeds(context),
    expiryOf(context),
    hasSpaceAlarm(context),
    runtimeVersionsOf(context.remote),
  ]);
  const drift = await driftOf(
    [
      undoInterrupted(context.remote),
      ...hostSteps(context),
      ...registrationSteps(context),
      ...approvalSteps(context),
      afterJoinHooks(context),
      isControlPlane(context) && startComponents(context.remote, RESTART_PATIENCE_MS * context.remote.task.slowness),
      ...closingSteps(context),
    ],
    [
      ...differences,
      ...(await unstagedRuntime(context)),
      ...(isEtcdFull ? ["etcd has raised its NOSPACE alarm, and takes no writes"] : []),
      ...((await isMaintenanceDue(context)) ? ["its maintenance has not been done"] : []),
    ],
  );
  return { drift, observed: { foreignFlags: foreign, certificatesExpireAt, runtimeVersions } };
}
