import type { Ssh } from "./schema/ssh";

/** What a Host learns of its machine on first contact. */
export interface Identity {
  /** Random, and written on the machine with its first claim. Cloned images share keys and machine ids, but not this. */
  token: string;
  hostKey: string;
  nodeName: string;
  nodeIp: string;
  /** In a dual-stack cluster, its address of the other family, if it has one. */
  secondaryIp?: string;
}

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
export const distinctMachines = <M extends Machine>(machines: M[]): M[] =>
  machines.filter((machine, index) => machines.findIndex((other) => isSameMachine(machine, other)) === index);

export const nodeIps = (machines: Machine[]): string[] => machines.map(({ identity }) => identity.nodeIp);
