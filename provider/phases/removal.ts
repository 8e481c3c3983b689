// The phases of taking a node out of a cluster that stays.
import { Etcd } from "../clients/etcd";
import { Api } from "../clients/kubernetes";
import { isKubeletDead } from "../clients/liveness";
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { probeMembers } from "../clients/probe-members";
import { forgetRemovalSettings } from "../components/removal-settings";
import { isSameMachine, nodeIps } from "../config/machine";
import { internalEndpoint, isEndpoint } from "../config/settings";
import { causeOf, HostError, RERUN, UnreachableError } from "../errors";
import { isInService, isNodeOf, type KubeNode } from "../plan/objects";
import { writeRecord } from "../runtime/machine-record";
import type { Remote } from "../runtime/remote";
import { begin } from "../runtime/step";
import { closedWindow, refuseOutsideWindow } from "../runtime/window";
import type { MachineRecord } from "../stored/machine-record";
import { CLEAN_FILE } from "../stored/paths";
import { drain } from "./drain";
import { runHooks } from "./hooks";

export async function ownNode({ api, machine }: MemberContext): Promise<KubeNode | undefined> {
  const node = await api.node(machine.identity.nodeName);
  return node && isNodeOf(node, machine.identity) ? node : undefined;
}

export async function deleteNodeObject(context: MemberContext): Promise<void> {
  await forgetRemovalSettings(context);
  const node = await ownNode(context);
  if (!node) return;
  await begin(context.remote, "delete the Node");
  await context.api.delete(`/api/v1/nodes/${node.metadata.name}`, node.metadata.uid);
}

/** Returns a context that reaches the cluster only through the other control planes. Throws if none of them is up. */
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

export async function leaveEtcd(context: MemberContext): Promise<void> {
  const { remote, api, machine, declared } = context;
  const etcd = new Etcd(api.controlPlanes);
  const member = await etcd.memberAt(remote.label, machine.identity.nodeIp);
  if (!member) return;
  await begin(remote, "leave etcd");
  await etcd.remove(remote.label, member, nodeIps(declared));
}

export const checkMayLeaveEtcd = ({ remote, api, machine }: MemberContext): Promise<void> =>
  new Etcd(api.controlPlanes).checkMayLeave(remote.label, machine.identity.nodeIp);

/** A node that is out of service already disturbs nothing more. */
export async function checkMayRemoveNow(context: MemberContext): Promise<void> {
  const { remote, cluster, isRepair } = context;
  if (isRepair || !closedWindow(remote.task.run, cluster.name)) return;
  if (isInService(await ownNode(context))) refuseOutsideWindow(remote.task.run, cluster.name, remote.label);
}

export async function drainOwnNode(context: MemberContext): Promise<void> {
  if (await ownNode(context)) await drain(context);
}

/** `failure` is why SSH does not lead to the machine. It is unset if another machine answers there. */
export async function checkKubeletIsDead(context: MemberContext & { failure?: HostError }): Promise<void> {
  const { remote, api, failure } = context;
  const node = await ownNode(context);
  if (!failure || !node || (await isKubeletDead(api, node))) return;
  const next = `Its kubelet is running, so it must be drained and reset. Restore SSH access or switch the machine off, ${RERUN}`;
  throw new HostError(remote.label, { problem: "cannot be removed", because: causeOf(failure), next });
}

export async function runRemovalHooksElsewhere(context: MemberContext): Promise<void> {
  for (const stage of ["beforeDrain", "afterDrain", "beforeReset"] as const)
    await runHooks(context, stage, { isMachineGone: true });
}

export async function removeDeadEtcdMember(context: MemberContext): Promise<void> {
  const { remote, api, machine, declared } = context;
  // The member at the machine's address may be that of the machine that replaced it.
  if (declared.some((other) => !isSameMachine(other, machine) && other.identity.nodeIp === machine.identity.nodeIp))
    return;
  const member = await new Etcd(api.controlPlanes).memberAt(remote.label, machine.identity.nodeIp);
  if (member?.isHealthy)
    throw remote.error(
      "cannot be removed",
      "it cannot be reset, and its etcd member is running",
      `Restore SSH access or switch the machine off, ${RERUN}`,
    );
  await leaveEtcd(context);
}

export async function warnIfDown({ remote, failure }: MemberContext & { failure?: HostError }): Promise<void> {
  if (!(failure instanceof UnreachableError)) return;
  await remote.task.warn(
    `${remote.label} is down, so it was removed from the cluster without a drain or a reset. If it comes back, its kubelet will not start. ` +
      `To clean it, run \`sudo sh ${CLEAN_FILE}\` there.`,
  );
}

export const markVacated = ({ remote, record }: { remote: Remote; record: MachineRecord }): Promise<void> =>
  writeRecord(remote, { ...record, isVacated: true, clusterId: undefined, adoptedFrom: undefined });
