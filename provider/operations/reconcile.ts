// Makes one machine a member of the cluster, as the program describes it. Every create and update of a node ends here.
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { runtimeVersionsOf, unstagedRuntime } from "../components/container-runtime";
import { approvalSteps, awaitedAddresses } from "../components/kubelet-serving";
import { allocatedNode, registrationSteps } from "../components/node-object";
import { storeRemovalSettings } from "../components/removal-settings";
import { startComponents } from "../components/static-pod-health";
import { isExpelled, keepExpelledData } from "../phases/etcd-membership";
import { isMaintenanceDue } from "../phases/maintenance";
import { afterJoinHooks, closingSteps, expiryOf, hostSteps, recoverControlPlane } from "../phases/node-steps";
import { reconfigure } from "../phases/reconfigure";
import type { FlagsByProgram } from "../plan/node-change";
import { belongsTo, isInOtherCluster, type MachineState } from "../plan/ownership";
import { together } from "../runtime/concurrency";
import { claimantOf, otherClusterError, readMachine, writeRecord } from "../runtime/machine-record";
import { operation } from "../runtime/operation";
import { converge, convergeIndependent } from "../runtime/step";
import { undoInterrupted } from "../runtime/transaction";
import { pendingIf, type Progress } from "../stored/state";
import { ADOPT_NODE } from "./adopt";
import { JOIN } from "./join";
import type { Observation } from "./observe-node";

const RECONCILE = operation<MemberContext & { membership: MachineState["membership"] }>()
  .find("check whether its etcd member was removed", async (node) => {
    const wasExpelled = node.membership === "member" && (await isExpelled(node));
    return { wasExpelled, joins: node.membership !== "member" || wasExpelled };
  })
  .phaseIf(({ wasExpelled }) => wasExpelled, "set its old etcd data aside", keepExpelledData)
  .phaseIf(
    ({ joins }) => joins,
    "join",
    (node) => JOIN.run(node.remote.task, { ...node, needsReset: node.membership !== "none" }),
  )
  .phaseIf(
    ({ joins }) => !joins,
    "undo a change that was cut short",
    ({ remote }) => converge(remote, [undoInterrupted(remote)]),
  )
  .phase("renew certificates, set up the endpoint and start the kubelet", (node) =>
    convergeIndependent(node.remote, hostSteps(node)),
  )
  .find("bring back an API server that is down, or an etcd that is full", async (node) => ({
    isEtcdFull: !node.joins && isControlPlane(node) && (await recoverControlPlane(node)),
  }))
  .phase("register and label the Node", (node) =>
    together(converge(node.remote, registrationSteps(node)), storeRemovalSettings(node, node.joins)),
  )
  .phase("have its serving certificate approved", (node) => convergeIndependent(node.remote, approvalSteps(node)))
  .phase("run the afterJoin hooks", (node) => converge(node.remote, [afterJoinHooks(node)]))
  .find("apply files, static pods, the kubelet and maintenance", async (node) => ({
    foreignFlags: await reconfigure(node, await isMaintenanceDue(node)),
  }))
  .phase("start what is down, store the configuration, and uncordon", (node) =>
    convergeIndependent(node.remote, [
      isControlPlane(node) && startComponents(node.remote),
      ...closingSteps(node, { isNewNode: node.joins, isEtcdFull: node.isEtcdFull }),
    ]),
  );

/** Refuses a machine that is no longer this node's, and otherwise adds the node to the machine's record. */
async function claimForNode(
  { remote, machine, clusterId }: MemberContext,
  nodeId: string,
): Promise<Required<Pick<MachineState, "record" | "membership">>> {
  const state = await readMachine(remote);
  const { record, membership } = state;
  if (!belongsTo(record, claimantOf(machine)))
    throw remote.error("has been rebuilt, or taken over", undefined, "Run `pulumi up --refresh`.");
  if (isInOtherCluster(state, clusterId)) throw otherClusterError(remote);
  if (record.isVacated || record.clusterId !== clusterId || !record.claims.some((claim) => claim.nodeId === nodeId)) {
    const claims = record.claims.map((claim) => (claim.hostId === machine.hostId ? { ...claim, nodeId } : claim));
    await writeRecord(remote, { ...record, claims, clusterId, isVacated: undefined, predecessor: undefined });
  }
  return { record, membership };
}

/** A machine that is being adopted is only recorded, not changed. Its differences are `pending` for the next run. */
export function reconcileNode(context: MemberContext, nodeId: string): Promise<Observation & Progress> {
  const { remote } = context;
  return remote.exclusively(async () => {
    const { record, membership } = await claimForNode(context, nodeId);
    const { foreignFlags, pending = [] }: { foreignFlags: FlagsByProgram; pending?: string[] } = await (record.adoption
      ? ADOPT_NODE.run(remote.task, context)
      : RECONCILE.run(remote.task, { ...context, membership }));
    const [node, certificatesExpireAt, runtimeVersions, unstaged] = await Promise.all([
      allocatedNode(context),
      expiryOf(context),
      runtimeVersionsOf(remote),
      unstagedRuntime(context),
    ]);
    return {
      foreignFlags,
      ...pendingIf([...pending, ...unstaged, ...awaitedAddresses(context, node)]),
      uid: node.metadata.uid,
      ranges: node.spec.podCIDRs ?? [],
      certificatesExpireAt,
      runtimeVersions,
    };
  });
}
