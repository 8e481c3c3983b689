// Asks machines over SSH whether they are members of a cluster, and of which.
import { distinctMachines, type Machine } from "../config/machine";
import { causeOf, HostError, listed, RERUN, UnreachableError } from "../errors";
import { belongsTo, isInOtherCluster, type MachineState } from "../plan/ownership";
import { type Access, type NodeHost, remoteOf } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import { claimantOf, readMachine } from "../runtime/machine-record";
import type { MachineRecord } from "../stored/machine-record";
import type { ControlPlanes } from "./control-planes";

export interface MemberStatus extends NodeHost {
  /** "replaced": a blank machine answers at its address, or one that is another stack's or another cluster's by now. */
  membership: MachineState["membership"] | "replaced" | "unreachable";
  clusterId?: string;
  record?: MachineRecord;
  failure?: HostError;
}

/** With `waits`, it takes the host's lock, and so waits for any init or join that a killed run left running. */
async function probeMember(access: Access, machine: Machine, waits: boolean): Promise<MemberStatus> {
  const remote = remoteOf(access, machine);
  const failure = await remote.probe();
  if (failure) return { machine, remote, membership: "unreachable", failure };
  const state = await (waits ? remote.exclusively(() => readMachine(remote)) : readMachine(remote));
  const { record, membership, clusterId } = state;
  if (!belongsTo(record, claimantOf(machine)) || isInOtherCluster(state))
    return { machine, remote, membership: "replaced" };
  return { machine, remote, membership, clusterId, record };
}

export const probeMembers = (access: Access, machines: Machine[], { waits = true } = {}): Promise<MemberStatus[]> =>
  onEach(distinctMachines(machines), (machine) => probeMember(access, machine, waits));

/**
 * Throws if a `declared` machine refuses the login. A machine that is only `known` from an earlier run may be someone
 * else's by now.
 */
export async function probeControlPlanes(
  access: Access,
  declared: Machine[],
  known: Machine[],
): Promise<MemberStatus[]> {
  const statuses = await probeMembers(access, [...declared, ...known]);
  for (const { machine, failure } of statuses)
    if (failure && declared.includes(machine) && !(failure instanceof UnreachableError)) throw failure;
  return statuses;
}

export const isMemberOf =
  (clusterId: string) =>
  (status: MemberStatus): boolean =>
    status.membership === "member" && status.clusterId === clusterId;

export class NoControlPlaneError extends HostError {}

/**
 * Throws unless SSH reaches a member of the cluster. Its API server is not checked here: the node's own resource does
 * that.
 */
export async function checkAnyIsReachable(
  { access, machines, label }: ControlPlanes,
  clusterId: string,
): Promise<void> {
  const look = async (machine: Machine): Promise<void> => {
    const remote = remoteOf(access, machine);
    const failure = await remote.probe();
    if (failure) throw failure;
    const state = await readMachine(remote);
    if (state.membership !== "member" || state.clusterId !== clusterId)
      throw remote.error("is not a member of the cluster");
  };
  await Promise.any(machines.map(look)).catch(({ errors }: AggregateError) => {
    throw new NoControlPlaneError(label, {
      problem: "none of its control planes can be reached",
      because: listed(machines.map(({ name, address }, index) => `${name} (${address}): ${causeOf(errors[index])}`)),
      next: `Fix that, or restore a backup if they are lost, ${RERUN}`,
    });
  });
}
