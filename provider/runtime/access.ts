// Turns a cluster's SSH settings and a machine into a Remote.
import { mergeLayers } from "../config/layers";
import type { Machine } from "../config/machine";
import type { Ssh } from "../config/schema/ssh";
import { withoutDefaultLogin } from "../config/settings";
import { Remote } from "./remote";
import type { Task } from "./task";

/** How an operation logs in to a cluster's machines. */
export interface Access {
  task: Task;
  ssh: Ssh;
}

type Addressed = Pick<Machine, "name" | "address" | "ssh"> & Partial<Pick<Machine, "identity">>;

/** A host key that the user gives overrides the one pinned at first contact. */
export function remoteOf({ task, ssh }: Access, { name, address, ssh: own, identity }: Addressed): Remote {
  const merged = mergeLayers(own?.configFile ? withoutDefaultLogin(ssh) : ssh, own);
  const hostKey = merged.hostKey ?? identity?.hostKey;
  return new Remote(
    task,
    name,
    {
      address,
      ssh: hostKey ? { ...merged, hostKey } : merged,
      bastionKeys: identity?.bastionKeys,
    },
    identity?.token,
  );
}

/** A node's machine, and the way to run scripts on it. */
export interface NodeHost {
  machine: Machine;
  remote: Remote;
}

export const machinesIn = (hosts: NodeHost[]): Machine[] => hosts.map(({ machine }) => machine);

/** Holds the lock of each of `hosts` during `action`. */
export const allExclusively = <T>(hosts: NodeHost[], action: () => Promise<T>): Promise<T> =>
  hosts.reduce(
    (inner, { remote }) =>
      () =>
        remote.exclusively(inner),
    action,
  )();
