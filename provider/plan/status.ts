// What was seen of a cluster, and the problems that follow from it.
import type { Explanation } from "../errors";
import type { Drill } from "../stored/archive";
import type { Space } from "./etcd-quota";
import type { EtcdMember } from "./quorum";

export interface Problem extends Explanation {
  /** A node with its address, or the cluster. */
  where: string;
}

/** What a machine said over SSH. */
export interface MachineStatus {
  /** Why the machine is no longer a member, if it is not. */
  whyNoMember?: string;
  kubeletVersion?: string;
  containerdVersion?: string;
  /** Systemd units, and static pods. */
  stoppedUnits: string[];
  downComponents: string[];
  certificatesExpireAt?: string;
  /** The names of our jobs that run now. */
  jobs: string[];
  halfDone: string[];
  /** The rest is unset on a worker. */
  isApiReady?: boolean;
  hasEtcdQuorum?: boolean;
  space?: Space;
  lastBackup?: { path: string; takenAt: string };
  lastDrill?: Drill;
  backupProblem?: Explanation;
}

export interface NodeStatus {
  name: string;
  role: "controlPlane" | "worker";
  address: string;
  nodeName: string;
  isPaused: boolean;
  /** Unset if it could not be read. Then `failure` says why. */
  machine?: MachineStatus;
  failure?: Explanation & { isSilent: boolean };
  /** Unset while the API is down. */
  node?: {
    readiness: "Ready" | "NotReady" | "missing";
    reason?: string;
    isCordoned: boolean;
    zone?: string;
    kubeletVersion?: string;
    /** Conditions such as DiskPressure, under which a Node stays Ready. */
    pressures?: string[];
  };
  /** Unset if it was not read, as on a node with a worse problem. */
  drift?: string[];
}

export interface ClusterStatus {
  name: string;
  id?: string;
  version?: string;
  /** Under `emulate`: the release of the control planes' programs. */
  binaryVersion?: string;
  isApiUp: boolean;
  nodes: NodeStatus[];
  /** Unset with an external etcd. `members` is unset if no member that could be asked has quorum. */
  etcd?: { members?: EtcdMember[] };
  /** By what expires. `isDue` says that `pulumi up` would renew it by now, or warn. Only an edit of `argument` renews it. */
  expiries: { what: string; at: string; isDue: boolean; argument?: "rotate.ca" | "etcd.external" }[];
  hasBackupSchedule: boolean;
  /** Of the cluster's own settings, its network, its Addons and its users. */
  drift: { where: string; differences: string[] }[];
  /** Of CoreDNS, kube-proxy, the network and the Addons: those whose pods do not work. */
  workloads: Problem[];
  /** Reads that failed, though their machines answered. */
  failures: Problem[];
  halfDone: string[];
  /** The resources whose changes wait for the window. */
  waiting: string[];
  /** The procedures that have begun and not ended. */
  unfinished: Explanation[];
  isRotationHeld: boolean;
}

/** The size of each etcd member that answered, the largest first. */
export const etcdSpacesOf = ({ nodes }: ClusterStatus): (Space & { name: string })[] =>
  nodes
    .flatMap(({ name, machine }) => (machine?.space ? [{ name, ...machine.space }] : []))
    .sort((a, b) => b.size - a.size);
