// Which survivor has the newest data.

export interface SurvivorData {
  /** etcd's own id of the cluster. Each restore gives a new one. */
  etcdClusterId: string;
  revision: number;
  /** Of the last entry in its Raft log. */
  lastTerm: number;
  lastIndex: number;
}

/**
 * A restore raises the revision, so the highest one shows which members have missed none. Among those, Raft's own rule
 * decides: a leader that was cut off may have the longer log, but only with writes that it never acknowledged.
 */
export function newestOf<T extends SurvivorData>(survivors: T[]): T {
  const { etcdClusterId } = [...survivors].sort((a, b) => b.revision - a.revision)[0]!;
  return survivors
    .filter((one) => one.etcdClusterId === etcdClusterId)
    .sort((a, b) => b.lastTerm - a.lastTerm || b.lastIndex - a.lastIndex)[0]!;
}
