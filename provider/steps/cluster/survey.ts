import { distinctMachines, type Machine } from "../../config/machine";
import type { HostError } from "../../errors";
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
export async function sight(access: Access, machine: Machine, { isLocking = true } = {}): Promise<Sighting> {
  const remote = remoteOf(access, machine);
  const failure = await remote.probe();
  if (failure) return { machine, remote, standing: "unreachable", failure };
  const { record, membership, clusterId } = await (isLocking
    ? remote.exclusively(() => readMachine(remote))
    : readMachine(remote));
  if (record?.token !== machine.identity.token) return { machine, remote, standing: "replaced" };
  return { machine, remote, standing: membership, clusterId };
}

export const survey = (access: Access, machines: Machine[]): Promise<Sighting[]> =>
  onEach(distinctMachines(machines), (machine) => sight(access, machine));

export const isMemberOf =
  (clusterId: string) =>
  (sighting: Sighting): boolean =>
    sighting.standing === "member" && sighting.clusterId === clusterId;
