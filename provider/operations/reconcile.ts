// Makes one machine a member of the cluster, as the program describes it. Every create and update of a node ends here.
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { runtimeVersionsOf, unstagedRuntime } from "../components/container-runtime";
import { approvalSteps, awaitedAddresses } from "../components/kubelet-serving";
import { allocatedNode, awaitRegistration, noteUpdate, registrationSteps } from "../components/node-object";
import { storeRemovalSettings } from "../components/removal-settings";
import { startComponents } from "../components/static-pod-health";
import { isExpelled, keepExpelledData } from "../phases/etcd-membership";
import { takeIsAsWritten } from "../phases/fresh-members";
import { closingSteps, expiryOf, finishJoining, hostSteps, recoverControlPlane } from "../phases/node-steps";
import { virtualIpOf } from "../phases/prerequisites";
import { reconfigure } from "../phases/reconfigure";
import { awaitWorkloads, hasDisturbed } from "../phases/workload-recovery";
import { type Effect, EFFECTS } from "../plan/actions";
import type { FlagsByProgram } from "../plan/node-change";
import { belongsTo, isInOtherCluster, type MachineState } from "../plan/ownership";
import { together } from "../runtime/concurrency";
import { claimantOf, otherClusterError, readMachine, writeRecord } from "../runtime/machine-record";
import { operation } from "../runtime/operation";
import { converge, convergeIndependent } from "../runtime/step";
import { undoInterrupted } from "../runtime/transaction";
import { warnOfLeftovers } from "../runtime/warnings";
import type { MachineRecord } from "../stored/machine-record";
import { pendingIf, type Progress } from "../stored/state";
import { ADOPT_NODE } from "./adopt";
import { JOIN } from "./join";
import type { Observation } from "./observe-node";

interface Reconciling extends MemberContext {
  membership: MachineState["membership"];
  /** Its etcd member was removed, though the machine still has a member's files. */
  wasExpelled: boolean;
  joins: boolean;
  isJoinUnfinished?: boolean;
  allowed: readonly Effect[];
  /** What the state will have as `settledAt`. Unset in a repair, after which the node is reconciled once more. */
  startedAt?: string;
}

const RECONCILE = operation<Reconciling>()
  .phaseIf(({ wasExpelled }) => wasExpelled, "set its old etcd data aside", keepExpelledData)
  .phaseIf(
    ({ joins }) => joins,
    "join",
    (node) => JOIN.run(node.remote.task, { ...node, needsReset: node.membership !== "none" }),
  )
  .phaseIf(({ joins }) => joins, "wait for its Node", awaitRegistration)
  .find("see whether this run has just written its files", (node) => ({ isFresh: takeIsAsWritten(node) }))
  .phaseIf(
    ({ joins, isFresh }) => !joins && !isFresh,
    "undo a change that was cut short",
    ({ remote }) => converge(remote, [undoInterrupted(remote)]),
  )
  .phase("renew certificates, set up the endpoint and start the kubelet", (node) =>
    convergeIndependent(node.remote, node.isFresh ? [virtualIpOf(node)] : hostSteps(node)),
  )
  .find("bring back an API server that is down, or an etcd that is full", async (node) => ({
    isEtcdFull: !node.joins && !node.isFresh && isControlPlane(node) && (await recoverControlPlane(node, node.allowed)),
  }))
  .find("note the update on its Node", async (node) => ({
    noted: node.startedAt ? await noteUpdate(node, node.startedAt) : undefined,
  }))
  .phase("register and label the Node", (node) =>
    together(
      converge(node.remote, registrationSteps(node, node.noted, node.isFresh)),
      storeRemovalSettings(node, node.joins),
    ),
  )
  .phase("have its serving certificate approved", (node) => convergeIndependent(node.remote, approvalSteps(node)))
  .phaseIf(({ joins, isJoinUnfinished }) => joins || !!isJoinUnfinished, "run the afterJoin hooks", finishJoining)
  .find("apply files, static pods, the kubelet and maintenance", (node) =>
    node.isFresh ? { foreignFlags: {}, left: [] } : reconfigure(node),
  )
  .phase("start what is down, store the configuration, and uncordon", (node) =>
    convergeIndependent(node.remote, [
      isControlPlane(node) && startComponents(node.remote),
      ...closingSteps(node, { isNewNode: node.joins, isEtcdFull: node.isEtcdFull }),
    ]),
  )
  .phaseIf(
    ({ noted }) => hasDisturbed(noted),
    "wait for the workloads that an earlier run has disturbed",
    awaitWorkloads,
  );

/** Refuses a machine that is no longer this node's, and otherwise adds the node to the machine's record. */
async function claimForNode(
  { remote, machine, clusterId }: MemberContext,
  nodeId: string,
): Promise<MachineState & { record: MachineRecord }> {
  const state = await readMachine(remote);
  const { record } = state;
  if (!belongsTo(record, claimantOf(machine)))
    throw remote.error("has been rebuilt, or taken over", undefined, "Run `pulumi up --refresh`.");
  if (isInOtherCluster(state, clusterId)) throw otherClusterError(remote);
  if (record.isVacated || record.clusterId !== clusterId || !record.claims.some((claim) => claim.nodeId === nodeId)) {
    const claims = record.claims.map((claim) => (claim.hostId === machine.hostId ? { ...claim, nodeId } : claim));
    await writeRecord(remote, { ...record, claims, clusterId, isVacated: undefined, predecessor: undefined });
  }
  return { ...state, record };
}

async function observedOf(
  context: MemberContext,
  foreignFlags: FlagsByProgram,
  progress: Progress,
): Promise<Observation & Progress> {
  const [node, certificatesExpireAt, runtimeVersions, unstaged] = await Promise.all([
    allocatedNode(context),
    expiryOf(context),
    runtimeVersionsOf(context.remote),
    unstagedRuntime(context),
  ]);
  return {
    foreignFlags,
    ...pendingIf(
      [...(progress.pending ?? []), ...unstaged.pending, ...awaitedAddresses(context, node)],
      [...(progress.needs ?? []), ...unstaged.needs],
    ),
    uid: node.metadata.uid,
    ranges: node.spec.podCIDRs ?? [],
    certificatesExpireAt,
    runtimeVersions,
  };
}

/**
 * Disturbs a member no more than `announced`, and returns the rest as pending. A machine that is being adopted is only
 * recorded. "not a member": the machine would have to join, and that is not `announced`.
 */
export function reconcileNode(
  context: MemberContext,
  nodeId: string,
  announced: readonly Effect[],
  startedAt?: string,
): Promise<(Observation & Progress) | "not a member"> {
  const { remote } = context;
  return remote.exclusively(async () => {
    const { record, membership, isJoinUnfinished } = await claimForNode(context, nodeId);
    if (record.adoption) {
      const adopted = await ADOPT_NODE.run(remote.task, context);
      return observedOf(context, adopted.foreignFlags, adopted);
    }
    const wasExpelled = membership === "member" && (await isExpelled(context));
    const joins = membership !== "member" || wasExpelled;
    if (joins && !announced.includes("rejoin")) return "not a member";
    // The rest of a join may restart anything. But pods may have come since a run that was killed, so a drain must be named.
    const restOfJoin = isJoinUnfinished ? EFFECTS.filter((effect) => effect !== "drain") : [];
    const allowed = joins ? EFFECTS : [...announced, ...restOfJoin];
    const { foreignFlags, left } = await RECONCILE.run(remote.task, {
      ...context,
      isRepair: context.isRepair || joins || isJoinUnfinished,
      membership,
      wasExpelled,
      joins,
      isJoinUnfinished,
      allowed,
      startedAt,
    });
    const [pending, needs] = [left.flatMap(({ differences }) => differences), left.flatMap(({ effects }) => effects)];
    if (needs.length > 0) await warnOfLeftovers(remote.task, remote.label, pending);
    return observedOf(context, foreignFlags, { pending, needs });
  });
}
