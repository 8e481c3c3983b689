import { distinctMachines, type Machine } from "../../config/machine";
import { causeOf, HostError, listed, RERUN, UnreachableError } from "../../errors";
import { belongsTo, isInOtherCluster, type MachineRecord, type MachineState } from "../../plan/ownership";
import type { Remote } from "../../ssh/remote";
import { type Access, remoteOf } from "../access";
import { claimantOf, readMachine } from "../record";
import { onEach } from "../step";
import type { ControlPlanes } from "./control-planes";

export interface Sighting {
  machine: Machine;
  remote: Remote;
  /** "replaced": a blank machine answers at its address, or one that is another stack's or another cluster's by now. */
  standing: MachineState["membership"] | "replaced" | "unreachable";
  clusterId?: string;
  record?: MachineRecord;
  failure?: HostError;
}

/** Under the host's lock, it first waits out an init or join that a killed run left running. */
async function sight(access: Access, machine: Machine): Promise<Sighting> {
  const remote = remoteOf(access, machine);
  const failure = await remote.probe();
  if (failure) return { machine, remote, standing: "unreachable", failure };
  const state = await remote.exclusively(() => readMachine(remote));
  const { record, membership, clusterId } = state;
  if (!belongsTo(record, claimantOf(machine)) || isInOtherCluster(state))
    return { machine, remote, standing: "replaced" };
  return { machine, remote, standing: membership, clusterId, record };
}

export const survey = (access: Access, machines: Machine[]): Promise<Sighting[]> =>
  onEach(distinctMachines(machines), (machine) => sight(access, machine));

/** A declared machine that answers must let us in. One of an earlier run may be anything by now. */
export async function surveyRoster(access: Access, declared: Machine[], known: Machine[]): Promise<Sighting[]> {
  const sightings = await survey(access, [...declared, ...known]);
  for (const { machine, failure } of sightings)
    if (failure && declared.includes(machine) && !(failure instanceof UnreachableError)) throw failure;
  return sightings;
}

export const isMemberOf =
  (clusterId: string) =>
  (sighting: Sighting): boolean =>
    sighting.standing === "member" && sighting.clusterId === clusterId;

export class NoControlPlaneError extends HostError {}

/** Throws unless SSH leads to a member of the cluster. Whether its API works is for that node to find out. */
export async function checkAnyIsReachable(
  { access, machines, label }: ControlPlanes,
  clusterId: string,
): Promise<void> {
  const look = async (machine: Machine): Promise<void> => {
    const remote = remoteOf(access, machine);
    const failure = await remote.probe();
    if (failure) throw failure;
    const state = await readMachine(remote);
    if (state.membership !== "member" || state.clusterId !== clusterId) throw remote.error("holds no part of it");
  };
  await Promise.any(machines.map(look)).catch(({ errors }: AggregateError) => {
    throw new NoControlPlaneError(label, {
      problem: "none of its control planes can be reached",
      because: listed(machines.map(({ name, address }, index) => `${name} (${address}): ${causeOf(errors[index])}`)),
      next: `Mend that, or restore a backup if they are lost, ${RERUN}`,
    });
  });
}
