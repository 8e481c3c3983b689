// All that the fake hosts, their Kubernetes API and their etcd hold. It is plain data, so a test can clone it.
import type { Files } from "./files";

export interface FakeHost {
  name: string;
  ip: string;
  files: Files;
  isUp: boolean;
  /** It takes a login, and finishes no script. */
  hangs?: boolean;
  /** A second IPv4 address, which a Host finds and nothing calls. */
  otherAddress?: string;
  kubeletVersion?: string;
  isKubeletStopped?: boolean;
  /** Its controller manager exits with each restart of its API server, and stays down until it is started. */
  controllerManager?: "fragile" | "backing off";
  /** A job whose script matches this fails. */
  failsJob?: RegExp;
  lastJobFailed?: boolean;
  /** An endpoint's address that does not answer this host. */
  cannotReach?: string;
  lease?: { number: number; runId: string };
  /** It loses power in the middle of the next transaction whose script matches this, and boots again. */
  losesPowerIn?: RegExp;
  /** What the undo of that transaction puts back. */
  beforeTransaction?: { files: Files; kubeletVersion?: string };
  /** Of its etcd's data. */
  revision?: number;
  /** Which data is in etcd's folder, after a restore has swapped it. */
  etcdData?: "restored" | "restored and started";
}

export interface ApiObject {
  kind?: string;
  metadata: { name: string; annotations?: Record<string, string>; [field: string]: unknown };
  spec?: Record<string, unknown>;
  data?: Record<string, string>;
  status?: object;
}

export interface World {
  hosts: FakeHost[];
  /** By API path. */
  objects: Map<string, ApiObject>;
  /** The names of the hosts whose etcd is a member. */
  etcd: string[];
  /** The members that the data of the latest restore was built for. */
  restoredEtcd?: string[];
  /** `large` are the members whose databases have reached the quota. */
  etcdSpace?: { hasAlarm: boolean; large: string[] };
  /** A PodDisruptionBudget allows no eviction. */
  refusesEvictions?: boolean;
  /** With `runSlowWorkload`: how long an evicted pod takes to come back, and when each one does. */
  startMs?: number;
  restartsAt?: number[];
  /** The hosts whose kubelets report that they have no pod network. */
  withoutPodNetwork?: string[];
  /** What was done that a user would notice, such as "h2: reset", in order. */
  events: string[];
  /** What a restore brings back. By default, a restore changes no object. */
  backup?: Map<string, ApiObject>;
  /** No lease of a run that is alive expires, as if its renewals went on. */
  leasesLast?: boolean;
  nextUid: number;
  /** What the stored Secret starts with. Unset or empty while it is plain. */
  secretPrefix?: string;
  now: number;
}

export const addressOf = (name: string) => `10.213.0.${10 + Number(name.slice(1))}`;

/** Bare hosts h1, h2 and so on. */
export const newWorld = (hostCount: number): World => ({
  hosts: Array.from({ length: hostCount }, (_, index) => `h${index + 1}`).map((name) => ({
    name,
    ip: addressOf(name),
    files: new Map(),
    isUp: true,
  })),
  objects: new Map(),
  etcd: [],
  events: [],
  nextUid: 1,
  now: Date.now(),
});

export const hostOf = ({ hosts }: World, nameOrIp: string) =>
  hosts.find(({ name, ip }) => [name, ip].includes(nameOrIp))!;

export const runsPod = ({ isUp, files }: FakeHost, pod: string) =>
  isUp && files.has(`/etc/kubernetes/manifests/${pod}.yaml`);

const hasQuorum = (world: World) =>
  world.etcd.filter((name) => runsPod(hostOf(world, name), "etcd")).length > world.etcd.length / 2;

export const etcdServes = (world: World, host: FakeHost) =>
  world.etcd.includes(host.name) && runsPod(host, "etcd") && hasQuorum(world);

export const apiServes = (world: World, host: FakeHost) => etcdServes(world, host) && runsPod(host, "kube-apiserver");

/** A script that the fake passed unread would let a test pass on what cannot work. */
export function unknownScript(script: string): never {
  throw new TypeError(`The fake does not know this script:\n${script.slice(-2000)}`);
}

export const succeeded = (stdout = "") => ({ code: 0, stdout, stderr: "" });
export const failed = (stderr = "", code = 1) => ({ code, stdout: "", stderr });
