import { distinctMachines, type Machine } from "../../config/machine";
import { type HostError, UnreachableError } from "../../errors";
import type { Remote } from "../../ssh/remote";
import { type Access, remoteOf } from "../access";
import { type MachineState, readMachine } from "../record";
import { onEach } from "../step";

export interface Sighting {
  machine: Machine;
  remote: Remote;
  /** "replaced": another machine, or a blank one, answers at its address. */
  standing: MachineState["membership"] | "replaced" | "unreachable";
  clusterId?: string;
  failure?: HostError;
}

/** Under the host's lock, it first waits out an init or join that a killed run left running. */
async function sight(access: Access, machine: Machine): Promise<Sighting> {
  const remote = remoteOf(access, machine);
  const failure = await remote.probe();
  if (failure) return { machine, remote, standing: "unreachable", failure };
  const { record, membership, clusterId } = await remote.exclusively(() => readMachine(remote));
  if (record?.token !== machine.identity.token) return { machine, remote, standing: "replaced" };
  return { machine, remote, standing: membership, clusterId };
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
