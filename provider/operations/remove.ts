// Takes one node out of a cluster that stays.
import { isSameMachine, nodeIps } from "../config/machine";
import { CLEAN_FILE } from "../stored/paths";
import { internalEndpoint, isEndpoint } from "../config/settings";
import { causeOf, HostError, HostKeyError, RERUN, UnreachableError } from "../errors";
import { isNodeOf, type KubeNode } from "../plan/objects";
import { type Listing, mayReset } from "../plan/reset";
import { handOnUpgradeBackup } from "../components/backup/upgrade-backup";
import { Api } from "../clients/kubernetes";
import { Etcd } from "../clients/etcd";
import { probeMembers } from "../clients/probe-members";
import { claimantOf, markIncomplete, readMachine, writeRecord } from "../runtime/machine-record";
import { begin } from "../runtime/step";
import { hasEtcdMember, isControlPlane, type MemberContext } from "../clients/node-context";
import { backInServiceOnFailure } from "../phases/cordon";
import { drain } from "../phases/drain";
import { removeKeepalived } from "../components/endpoint";
import { runHooks } from "../phases/hooks";
import { isKubeletDead } from "../clients/liveness";
import { forgetRemovalSettings } from "../components/removal-settings";
import { resetNode } from "../phases/reset";

/** "kept": the machine stays in the cluster under another resource. */
export type Removal = "kept" | "removed" | "removed without the machine";

async function ownNode({ api, machine }: MemberContext): Promise<KubeNode | undefined> {
  const node = await api.node(machine.identity.nodeName);
  return node && isNodeOf(node, machine.identity) ? node : undefined;
}

async function deleteNode(context: MemberContext): Promise<void> {
  await forgetRemovalSettings(context);
  const node = await ownNode(context);
  if (!node) return;
  await begin(context.remote, "delete the Node");
  await context.api.delete(`/api/v1/nodes/${node.metadata.name}`, node.metadata.uid);
}

/** From here on, the cluster is reached through the others only. */
export async function throughSurvivors(context: MemberContext): Promise<MemberContext> {
  if (!isControlPlane(context)) return context;
  const others = context.api.controlPlanes.without(context.machine);
  if (
    !(await probeMembers(others.access, others.machines)).some(
      ({ membership, clusterId }) => membership === "member" && clusterId === context.clusterId,
    )
  ) {
    throw context.remote.error(
      "cannot be removed",
      "no other control plane of the cluster is up",
      "Add or repair another one first, or run `pulumi destroy` to delete the cluster.",
    );
  }
  return { ...context, api: new Api(others) };
}

export function checkIsNotEndpoint({ remote, cluster, machine, declared }: MemberContext): void {
  const { host } = internalEndpoint(cluster.endpoint);
  const isAt = (one: typeof machine): boolean => isEndpoint(cluster.endpoint, one);
  if (!isAt(machine) || declared.some((other) => !isSameMachine(other, machine) && isAt(other))) return;
  throw remote.error(
    "cannot be removed",
    `the cluster's endpoint is its address, ${host}`,
    "Put the node back in the program.",
  );
}

async function leaveEtcd(context: MemberContext): Promise<void> {
  const { remote, api, machine, declared } = context;
  const etcd = new Etcd(api.controlPlanes);
  const member = await etcd.memberAt(remote.label, machine.identity.nodeIp);
  if (!member) return;
  await begin(remote, "leave etcd");
  await etcd.remove(remote.label, member, nodeIps(declared));
}

/** Everything that can be refused or undone. If any of it fails, the node goes back in service. */
async function withdraw(context: MemberContext): Promise<void> {
  const { remote, api, machine } = context;
  if (isControlPlane(context)) checkIsNotEndpoint(context);
  if (hasEtcdMember(context)) await new Etcd(api.controlPlanes).checkMayLeave(remote.label, machine.identity.nodeIp);
  await backInServiceOnFailure(context, async () => {
    if (await ownNode(context)) await drain(context);
    await runHooks(context, "beforeReset");
    if (hasEtcdMember(context)) await new Etcd(api.controlPlanes).checkMayLeave(remote.label, machine.identity.nodeIp);
  });
}

async function removeWithoutMachine(given: MemberContext, failure?: HostError): Promise<Removal> {
  const context = await throughSurvivors(given);
  const { remote, api, machine, declared } = context;
  const node = await ownNode(context);
  if (failure && node && !(await isKubeletDead(api, node))) {
    const next = `Its kubelet is running, so it must be drained and reset. Restore SSH access or switch the machine off, ${RERUN}`;
    throw new HostError(remote.label, { problem: "cannot be removed", because: causeOf(failure), next });
  }
  for (const stage of ["beforeDrain", "afterDrain", "beforeReset"] as const)
    await runHooks(context, stage, { isMachineGone: true });
  // The member at its address may be that of the machine that replaced it.
  const isAddressReused = declared.some(
    (other) => !isSameMachine(other, machine) && other.identity.nodeIp === machine.identity.nodeIp,
  );
  if (hasEtcdMember(context) && !isAddressReused) {
    const member = await new Etcd(api.controlPlanes).memberAt(remote.label, machine.identity.nodeIp);
    if (member?.isHealthy)
      throw remote.error(
        "cannot be removed",
        "it cannot be reset, and its etcd member is running",
        `Restore SSH access or switch the machine off, ${RERUN}`,
      );
    await leaveEtcd(context);
  }
  await deleteNode(context);
  if (failure instanceof UnreachableError) {
    await remote.task.warn(
      `${remote.label} is down, so it was removed from the cluster without a drain or a reset. If it comes back, its kubelet will not start. ` +
        `To clean it, run \`sudo sh ${CLEAN_FILE}\` there.`,
    );
  }
  return "removed without the machine";
}

/** `nodeId` is that of the node resource that is being deleted, if there is one. */
export async function removeNode(
  given: MemberContext,
  listing: Listing | "to be repaired",
  nodeId?: string,
): Promise<Removal> {
  const { remote, machine, clusterId } = given;
  const failure = await remote.probe();
  if (failure instanceof UnreachableError || failure instanceof HostKeyError)
    return removeWithoutMachine(given, failure);
  if (failure) throw failure;

  return remote.exclusively(async () => {
    const state = await readMachine(remote);
    const claimant = claimantOf(machine, nodeId);
    if (state.record?.token !== claimant.token) return removeWithoutMachine(given);
    const verdict = mayReset({ action: "remove node", machine: state, claimant, clusterId, listing });
    if (!verdict.isAllowed && listing === "to be repaired") throw new HostError(remote.label, verdict.explanation);
    if (!verdict.isAllowed && verdict.reason === "other cluster") {
      await remote.task.warn(`${remote.label} was not reset, since ${verdict.explanation.because}. It is forgotten.`);
      return removeWithoutMachine(given);
    }
    if (!verdict.isAllowed) return "kept";

    const context = await throughSurvivors(given);
    if (state.membership === "member") await withdraw(context);
    if (isControlPlane(context)) {
      await handOnUpgradeBackup(context);
      await remote.run("give up the virtual IP", removeKeepalived);
    }
    if (hasEtcdMember(context)) await leaveEtcd(context);
    await remote.run("leave the cluster", markIncomplete);
    await resetNode(context);
    await deleteNode(context);
    await writeRecord(remote, { ...state.record, isVacated: true, clusterId: undefined, adoptedFrom: undefined });
    return "removed";
  });
}
