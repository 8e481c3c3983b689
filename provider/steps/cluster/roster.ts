// Readies a running cluster for a change of its control planes, before any of them joins or leaves.
import { isSameMachine, type Machine, nodeIps } from "../../config/machine";
import type { ControlPlaneView } from "../../config/views";
import { causeOf, HostError, RERUN } from "../../errors";
import { type EtcdMember, judgeRosterChange, type RosterVerdict } from "../../plan/quorum";
import type { Access } from "../access";
import { undoInterrupted } from "../change/transaction";
import { keepalived } from "../node/endpoint";
import { converge, onEach } from "../step";
import { ControlPlanes } from "./control-planes";
import { Etcd } from "./etcd";
import { isMemberOf, type Sighting, surveyRoster } from "./survey";

function noMemberError(label: string, sightings: Sighting[]): HostError {
  const line = ({ remote, failure }: Sighting): string =>
    `  - ${remote.label}: ${failure ? causeOf(failure) : "holds no part of it"}\n`;
  return new HostError(label, {
    problem: "none of its control planes can be found, and a new cluster is never started in their place",
    because: sightings.map(line).join(""),
    next: `Bring one back, ${RERUN} To give the cluster up and start again, run \`pulumi destroy\` first.`,
  });
}

async function tidyEtcd(live: ControlPlanes, sightings: Sighting[], declared: Machine[]): Promise<void> {
  const { operation } = live.access;
  const isDeclared = ({ machine }: Sighting): boolean => declared.some((other) => isSameMachine(other, machine));
  const staying = sightings.filter(
    (sighting) => isDeclared(sighting) && ["member", "unreachable"].includes(sighting.standing),
  );
  const stayingIps = nodeIps(staying.map(({ machine }) => machine));
  const joiners = sightings.filter(
    (sighting) => isDeclared(sighting) && ["none", "incomplete"].includes(sighting.standing),
  );
  const judge = (members: EtcdMember[]): RosterVerdict =>
    judgeRosterChange(members, {
      departingIps: nodeIps(sightings.map(({ machine }) => machine)).filter((ip) => !stayingIps.includes(ip)),
      joiners: joiners.map(({ remote }) => remote.label),
    });
  const etcd = new Etcd(live);
  const { stale, refusal } = judge(await etcd.settledMembers((members) => !judge(members).refusal));
  if (refusal) throw new HostError(refusal.name, refusal.explanation);
  for (const member of stale) {
    operation.hasChanged = true;
    await operation.report(`${live.label}: remove ${member.name}, which is down, from etcd`);
    await etcd.remove(member.name, member, stayingIps);
  }
}

/** Returns the machines that are members, or that were and cannot be asked now. */
export async function prepareRoster(
  access: Access,
  cluster: ControlPlaneView,
  id: string,
  declared: Machine[],
  known: Machine[],
): Promise<Machine[]> {
  await access.operation.report(`Cluster "${cluster.name}": find its control planes`);
  const sightings = await surveyRoster(access, declared, known);
  const isDeclared = (machine: Machine): boolean => declared.some((other) => isSameMachine(other, machine));
  const members = sightings.filter(isMemberOf(id));
  const live = new ControlPlanes(
    access,
    cluster.name,
    members.map(({ machine }) => machine),
    sightings.map(({ machine }) => machine),
  );
  if (members.length === 0) throw noMemberError(live.label, sightings);
  // One that was cut short may have left etcd or the API server stopped.
  await onEach(members, ({ remote }) => remote.exclusively(() => converge(remote, [undoInterrupted(remote)])));
  if (!cluster.etcd.external) await tidyEtcd(live, sightings, declared);

  // A joiner that the holder of the virtual IP does not speak to would take the address as well.
  const peers = nodeIps([...declared, ...live.machines]);
  await onEach(members, ({ remote, machine }) =>
    remote.exclusively(() =>
      converge(remote, [keepalived(remote, cluster.endpoint, machine.identity.nodeIp, () => peers)]),
    ),
  );
  return [
    ...live.machines,
    ...sightings.filter(({ machine, failure }) => failure && isDeclared(machine)).map(({ machine }) => machine),
  ];
}
