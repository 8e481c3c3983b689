import type { Identity } from "../stored/machine-record";
import type { Ssh } from "./schema/ssh";

/** A Host as other resources see it. */
export interface Machine {
  /** The resource's name. */
  name: string;
  hostId: string;
  address: string;
  /** Only what the node sets over the cluster's `ssh`, so that lists of machines do not repeat the key. */
  ssh?: Ssh;
  identity: Identity;
}

export const isSameMachine = (a: Machine, b: Machine): boolean => a.identity.token === b.identity.token;

/** Keeps the first entry of each machine. */
export function distinctMachines<M extends Machine>(machines: M[]): M[] {
  const seen = new Set<string>();
  return machines.filter(({ identity }) => !seen.has(identity.token) && seen.add(identity.token));
}

export const identitiesOf = (machines: Machine[]): Identity[] => machines.map(({ identity }) => identity);

export const nodeIps = (machines: Machine[]): string[] => machines.map(({ identity }) => identity.nodeIp);
