// Prepares etcd for control planes that join or leave.
import { ControlPlanes } from "../clients/control-planes";
import { Etcd, isOwnEtcdHealthy } from "../clients/etcd";
import { hasEtcdMember, type MemberContext } from "../clients/node-context";
import { isMemberOf, type MemberStatus, probeControlPlanes, probeMembers } from "../clients/probe-members";
import { keepalived } from "../components/endpoint";
import { isSameMachine, type Machine, nodeIps } from "../config/machine";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { ETCD_PORTS, httpsUrl } from "../config/values/addresses";
import type { Flags } from "../config/values/flags";
import { causeOf, HostError, RERUN } from "../errors";
import { type EtcdMember, joinRefusal, judgeMembershipChange, type MembershipVerdict } from "../plan/quorum";
import { type Access, machinesIn } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import { runJob } from "../runtime/jobs";
import { begin, converge } from "../runtime/step";
import { undoInterrupted } from "../runtime/transaction";
import { sh, using } from "../scripts/script";
import { RECORD_DIR } from "../stored/paths";
import type { ClusterMembers } from "./control-plane-change";

function noMemberError(label: string, statuses: MemberStatus[]): HostError {
  const line = ({ remote, failure }: MemberStatus): string =>
    `  - ${remote.label}: ${failure ? causeOf(failure) : "is not a member of the cluster"}\n`;
  return new HostError(label, {
    problem: "none of its control planes can be found, and a new cluster is never started in their place",
    because: statuses.map(line).join(""),
    next: `Bring one back, ${RERUN} To give the cluster up and start again, run \`pulumi destroy\` first.`,
  });
}

async function removeStaleMembers(live: ControlPlanes, statuses: MemberStatus[], declared: Machine[]): Promise<void> {
  const { task } = live.access;
  const isDeclared = ({ machine }: MemberStatus): boolean => declared.some((other) => isSameMachine(other, machine));
  const staying = statuses.filter(
    (status) => isDeclared(status) && ["member", "unreachable"].includes(status.membership),
  );
  const stayingIps = nodeIps(staying.map(({ machine }) => machine));
  const joiners = statuses.filter((status) => isDeclared(status) && ["none", "incomplete"].includes(status.membership));
  const judge = (members: EtcdMember[]): MembershipVerdict =>
    judgeMembershipChange(members, {
      departingIps: nodeIps(statuses.map(({ machine }) => machine)).filter((ip) => !stayingIps.includes(ip)),
      joiners: joiners.map(({ remote }) => remote.label),
    });
  const etcd = new Etcd(live);
  const { stale, refusal } = judge(await etcd.settledMembers((members) => !judge(members).refusal));
  if (refusal) throw new HostError(refusal.name, refusal.explanation);
  for (const member of stale) {
    task.hasChanged = true;
    await task.report(`${live.label}: remove ${member.name}, which is down, from etcd`);
    await etcd.remove(member.name, member, stayingIps);
  }
}

/** Returns the machines that are members, or that were and cannot be asked now. */
export async function prepareEtcdMembership(
  access: Access,
  cluster: ClusterForControlPlane,
  id: string,
  declared: Machine[],
  known: Machine[],
): Promise<Machine[]> {
  await access.task.report(`Cluster "${cluster.name}": find its control planes`);
  const statuses = await probeControlPlanes(access, declared, known);
  const isDeclared = (machine: Machine): boolean => declared.some((other) => isSameMachine(other, machine));
  const members = statuses.filter(isMemberOf(id));
  const live = new ControlPlanes(
    access,
    cluster.name,
    members.map(({ machine }) => machine),
    statuses.map(({ machine }) => machine),
  );
  if (members.length === 0) throw noMemberError(live.label, statuses);
  // An interrupted change may have left etcd or the API server stopped.
  await onEach(members, ({ remote }) => remote.exclusively(() => converge(remote, [undoInterrupted(remote)])));
  if (!cluster.etcd.external) await removeStaleMembers(live, statuses, declared);

  return [
    ...live.machines,
    ...statuses.filter(({ machine, failure }) => failure && isDeclared(machine)).map(({ machine }) => machine),
  ];
}

/** keepalived must list a joining node as a peer first. Otherwise that node hears no VRRP, and takes the virtual IP too. */
export async function addVirtualIpPeers({ api: { controlPlanes }, clusterId, cluster }: ClusterMembers): Promise<void> {
  if (typeof cluster.endpoint !== "object") return;
  const members = (await probeMembers(controlPlanes.access, controlPlanes.machines)).filter(isMemberOf(clusterId));
  const peers = nodeIps([...cluster.controlPlanes, ...machinesIn(members)]);
  await onEach(members, ({ remote, machine }) =>
    remote.exclusively(() =>
      converge(remote, [keepalived(remote, cluster.endpoint, machine.identity.nodeIp, () => peers)]),
    ),
  );
}

const EXPELLED_DATA = `${RECORD_DIR}/expelled-etcd`;
export const otherMembers = ({ api, machine }: MemberContext): Etcd => new Etcd(api.controlPlanes.without(machine));

/** Whether the machine still has a member's files, although its etcd member was removed while it was down. */
export async function isExpelled(context: MemberContext): Promise<boolean> {
  if (!hasEtcdMember(context) || (await isOwnEtcdHealthy(context))) return false;
  return otherMembers(context).lacksMember(context.machine.identity.nodeIp);
}

/**
 * Keeps a copy of the old etcd data: on a machine that missed a restore, it may be the newest copy of what was rolled
 * back.
 */
export const keepExpelledData = ({ remote }: MemberContext): Promise<void> =>
  runJob(remote, {
    name: "reset",
    purpose: "set its old etcd data aside",
    script: using(
      "folders",
      sh`member=$(etcd_data_dir)/member
      [ ! -d "$member" ] || { rm -rf --one-file-system ${EXPELLED_DATA}; cp -a "$member" ${EXPELLED_DATA}; }`,
    ),
  });

/** The Cluster's update does this too, but a control plane that is leaving may have died since. */
async function dropDeadLeavers(context: MemberContext): Promise<void> {
  const { remote, api, declared } = context;
  const departingIps = nodeIps(api.controlPlanes.machines).filter((ip) => !nodeIps(declared).includes(ip));
  if (departingIps.length === 0) return;
  const etcd = otherMembers(context);
  for (const member of judgeMembershipChange(await etcd.members(), { departingIps, joiners: [] }).stale) {
    await begin(remote, `remove ${member.name}, which is down, from etcd`);
    await etcd.remove(member.name, member, nodeIps(declared));
  }
}

async function membersToJoin(context: MemberContext): Promise<EtcdMember[]> {
  await dropDeadLeavers(context);
  const members = await otherMembers(context).settledMembers((seen) => !joinRefusal(seen));
  const refusal = joinRefusal(members);
  if (refusal) throw new HostError(context.remote.label, refusal);
  return members;
}

/** Waits until etcd can take a new member, and returns the flags that the member joins with. */
export async function etcdJoinFlags(context: MemberContext, justSeen: EtcdMember[] | undefined): Promise<Flags> {
  const members = justSeen && !joinRefusal(justSeen) ? justSeen : await membersToJoin(context);
  const { nodeName: name, nodeIp: ip } = context.machine.identity;
  const peers = [...members, { name, peerUrl: httpsUrl(ip, ETCD_PORTS.peer) }].map(
    (one) => `${one.name}=${one.peerUrl}`,
  );
  return [`--initial-cluster=${peers.join(",")}`, "--initial-cluster-state=existing"];
}
