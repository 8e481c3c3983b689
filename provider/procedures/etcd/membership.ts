// Prepares etcd for control planes that join or leave.
import { ControlPlanes } from "../../clients/control-planes";
import { Etcd } from "../../clients/etcd";
import { isMemberOf, type MemberStatus, probeControlPlanes } from "../../clients/probe-members";
import { isSameMachine, type Machine, nodeIps } from "../../config/machine";
import type { ClusterForControlPlane } from "../../config/resource-inputs";
import { causeOf, HostError, RERUN } from "../../errors";
import { type EtcdMember, judgeMembershipChange, type MembershipVerdict } from "../../plan/quorum";
import type { Access } from "../../runtime/access";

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
  if (!cluster.etcd.external) await removeStaleMembers(live, statuses, declared);

  return [
    ...live.machines,
    ...statuses.filter(({ machine, failure }) => failure && isDeclared(machine)).map(({ machine }) => machine),
  ];
}
