// Reads how a member differs from the program, and changes nothing.
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { renewCertificates } from "../components/certificate-renewal";
import { runtimeVersionsOf, unstagedRuntime } from "../components/container-runtime";
import { hasSpaceAlarm } from "../components/etcd-space";
import { approvalSteps } from "../components/kubelet-serving";
import { registrationSteps } from "../components/node-object";
import { startComponents } from "../components/static-pod-health";
import type { NodeObserved } from "../config/node-inputs";
import { POD_COMPONENTS } from "../config/values/components";
import { isExpelled } from "../phases/etcd-membership";
import { observeNeeds } from "../phases/node-needs";
import { afterJoinHooks, closingSteps, expiryOf, hostSteps } from "../phases/node-steps";
import { otherNeeds } from "../phases/reconfigure";
import { EFFECTS } from "../plan/actions";
import { belongsTo, isInOtherCluster } from "../plan/ownership";
import { claimantOf, readMachine } from "../runtime/machine-record";
import { driftOf } from "../runtime/step";
import { undoInterrupted } from "../runtime/transaction";

/** A component that has only lost its leader election restarts within this time, which does not count as drift. */
const RESTART_PATIENCE_MS = 20_000;
export const NOT_IN_CLUSTER = "it is not in the cluster";

export type Observation = Pick<
  NodeObserved,
  "uid" | "ranges" | "foreignFlags" | "certificatesExpireAt" | "runtimeVersions"
>;

/** `needs` is what mending the `drift` would disturb. */
export async function observeMember(
  context: MemberContext,
): Promise<{ drift: string[]; needs?: string[]; observed?: Partial<Observation> }> {
  const state = await readMachine(context.remote);
  if (!belongsTo(state.record, claimantOf(context.machine))) return { drift: ["the machine has been rebuilt"] };
  if (isInOtherCluster(state, context.clusterId)) return { drift: ["it is in another cluster"] };
  if (state.membership !== "member" || (await isExpelled(context)))
    return { drift: [NOT_IN_CLUSTER], needs: ["rejoin"] };

  const [needs, certificatesExpireAt, isEtcdFull, runtimeVersions, unstaged, renewal] = await Promise.all([
    observeNeeds(context, EFFECTS),
    expiryOf(context),
    hasSpaceAlarm(context),
    runtimeVersionsOf(context.remote),
    unstagedRuntime(context),
    isControlPlane(context) ? renewCertificates(context).observe() : [],
  ]);
  const all = [needs, ...(await otherNeeds(context, needs))];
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
      ...all.flatMap(({ differences }) => differences),
      ...unstaged.pending,
      ...(isEtcdFull ? ["etcd has raised its NOSPACE alarm, and takes no writes"] : []),
    ],
  );
  return {
    drift,
    needs: [...all.flatMap(({ effects }) => effects), ...unstaged.needs, ...(renewal.length > 0 ? POD_COMPONENTS : [])],
    observed: { foreignFlags: needs.foreign, certificatesExpireAt, runtimeVersions },
  };
}
