// The argument table: which resources are sent each argument, and what changing it does. A resource is sent only the
// arguments that it reads, so that an edit, or a value that a preview does not know, touches no other resource.
import type { ClusterArgs } from "./schema/cluster";
import type { NodeArgs, PoolArgs } from "./schema/node";

/** What changing an argument does. */
type Effect =
  /** The Cluster's update applies it. */
  | "cluster"
  /** Each node's update applies it, so the Cluster's state does not get ahead of a node that rolls the change back. */
  | "nodes"
  /** Each Host's update applies it. */
  | "hosts"
  /** Nothing happens on a machine. The value is stored for later operations. */
  | "stored"
  /** Like "stored", but also while the resource is paused, since a refresh needs the value. */
  | "always stored"
  /** The resource's diff decides from its value whether to act, as with the id of a restore. */
  | "own rule"
  /** The preview refuses the change once the cluster exists. */
  | "refused"
  /** The argument supplies defaults for other arguments, and has the effect of whichever of those it changes. */
  | "layer"
  /** It steers only the run that is given it, and is never stored. */
  | "this run";

/** One effect for the whole argument, or one for each of its fields. */
type Effects<Value> = Effect | Record<keyof NonNullable<Value>, Effect>;

/** The resources that are sent only some of the cluster's arguments. The Cluster and each ControlPlaneNode get all. */
const CLUSTER_READERS = [
  "control plane's Host",
  "worker's Host",
  "adopting Host",
  "WorkerNode",
  "NodePool",
  "PoolStatus",
  "CniConfig",
  "ClusterReady",
  "Kubeconfig",
  "ClusterUser",
  "Addon",
  "Fleet",
] as const;
export type ClusterReader = (typeof CLUSTER_READERS)[number];

const HOSTS = ["control plane's Host", "worker's Host"] as const;

/** `sentTo` lists the readers besides the Cluster and the ControlPlaneNodes, so an empty list means those alone. */
const CLUSTER_ARGUMENTS = {
  clusterClass: { sentTo: CLUSTER_READERS, change: "layer" },
  nodeDefaults: { sentTo: [...HOSTS, "WorkerNode", "NodePool", "Fleet"], change: "layer" },
  controlPlane: { sentTo: ["control plane's Host"], change: "layer" },
  poolClasses: { sentTo: ["worker's Host", "WorkerNode", "NodePool", "Fleet"], change: "layer" },
  probes: { sentTo: [], change: "layer" },
  profile: { sentTo: ["WorkerNode", "Fleet"], change: "layer" },
  profileExceptions: { sentTo: ["WorkerNode"], change: "layer" },
  podSecurity: { sentTo: [], change: "layer" },
  oidc: { sentTo: [], change: "layer" },
  metrics: { sentTo: ["WorkerNode", "Fleet"], change: "layer" },
  featureGates: { sentTo: ["WorkerNode"], change: "layer" },
  version: { sentTo: CLUSTER_READERS, change: "cluster" },
  emulate: { sentTo: [...HOSTS, "WorkerNode", "NodePool"], change: "cluster" },
  acceptRisks: { sentTo: [...HOSTS, "WorkerNode"], change: "this run" },
  window: { sentTo: CLUSTER_READERS, change: "this run" },
  kubeProxy: { sentTo: [...HOSTS, "CniConfig"], change: "cluster" },
  coreDns: { sentTo: HOSTS, change: "cluster" },
  upgradeVia: { sentTo: HOSTS, change: "hosts" },
  ssh: { sentTo: CLUSTER_READERS, change: "always stored" },
  timeouts: { sentTo: CLUSTER_READERS, change: "always stored" },
  paused: { sentTo: CLUSTER_READERS, change: "always stored" },
  install: {
    sentTo: [...HOSTS, "WorkerNode", "CniConfig"],
    change: {
      source: "hosts",
      imageRepository: "cluster",
      containerdVersion: "hosts",
      runcVersion: "hosts",
      cniPluginsVersion: "hosts",
      containerdConfig: "hosts",
      registries: "hosts",
      trustedCAs: "hosts",
      proxy: "hosts",
    },
  },
  networking: {
    sentTo: [...HOSTS, "WorkerNode", "CniConfig"],
    change: { podSubnet: "refused", serviceSubnet: "refused", dnsDomain: "refused" },
  },
  endpoint: { sentTo: [...HOSTS, "WorkerNode", "Fleet"], change: "cluster" },
  apiPort: { sentTo: [...HOSTS, "WorkerNode", "Fleet"], change: "refused" },
  apiServer: { sentTo: [], change: "nodes" },
  controllerManager: { sentTo: ["adopting Host", "WorkerNode", "CniConfig"], change: "nodes" },
  scheduler: { sentTo: [], change: "nodes" },
  etcd: {
    sentTo: HOSTS,
    change: {
      imageTag: "nodes",
      extraArgs: "nodes",
      dataDir: "nodes",
      resources: "nodes",
      probes: "nodes",
      extraVolumes: "nodes",
      resourceServers: "nodes",
      external: "nodes",
      hostService: "cluster",
    },
  },
  cloudProvider: { sentTo: ["WorkerNode", "CniConfig"], change: "nodes" },
  certificates: {
    sentTo: ["WorkerNode", "Kubeconfig", "Fleet"],
    change: {
      validity: "nodes",
      renewBefore: "nodes",
      caValidity: "nodes",
      kubeletServing: "cluster",
      autoRenew: "nodes",
      authority: "cluster",
    },
  },
  encryptSecrets: { sentTo: [], change: "cluster" },
  rotate: { sentTo: HOSTS, change: "cluster" },
  certSANs: { sentTo: [], change: "nodes" },
  kubeconfig: { sentTo: ["Fleet"], change: { server: "nodes", proxyUrl: "stored" } },
  backup: { sentTo: [], change: "nodes" },
  adopt: { sentTo: ["adopting Host", "Fleet"], change: "own rule" },
  restore: { sentTo: [...HOSTS, "WorkerNode", "CniConfig", "ClusterUser", "Addon", "Fleet"], change: "own rule" },
} as const satisfies {
  [Name in keyof ClusterArgs]-?: { sentTo: readonly ClusterReader[]; change: Effects<ClusterArgs[Name]> };
};

/** "init" is the Cluster, which needs some of its first control plane's arguments for `kubeadm init`. */
type NodeReader = "node" | "Host" | "init";
type NodeAndPoolArgs = NodeArgs & PoolArgs;

const NODE_ARGUMENTS = {
  host: { sentTo: ["Host"], change: "own rule" },
  instanceId: { sentTo: ["Host"], change: "own rule" },
  nodeName: { sentTo: ["Host"], change: "own rule" },
  nodeIp: { sentTo: ["Host"], change: "own rule" },
  ssh: { sentTo: ["Host"], change: "always stored" },
  hostAliases: { sentTo: ["Host"], change: "hosts" },
  sysctls: { sentTo: ["Host"], change: "hosts" },
  kernelModules: { sentTo: ["Host"], change: "hosts" },
  packages: { sentTo: ["Host"], change: "hosts" },
  containerdConfig: { sentTo: ["Host"], change: "hosts" },
  firewall: { sentTo: ["Host"], change: "hosts" },

  paused: { sentTo: ["node", "Host"], change: "always stored" },
  version: { sentTo: ["node", "Host"], change: "nodes" },
  podCidrs: { sentTo: ["node", "Host", "init"], change: "own rule" },
  kubelet: { sentTo: ["node", "Host", "init"], change: "nodes" },
  kubeletExtraArgs: { sentTo: ["node", "Host", "init"], change: "nodes" },
  files: { sentTo: ["node", "init"], change: "nodes" },
  taints: { sentTo: ["node", "init"], change: "nodes" },
  labels: { sentTo: ["node"], change: "nodes" },
  zone: { sentTo: ["node", "Host"], change: "layer" },
  annotations: { sentTo: ["node"], change: "nodes" },
  maintenance: { sentTo: ["node"], change: { id: "nodes", run: "stored", reboot: "stored" } },
  drain: { sentTo: ["node", "Host"], change: "stored" },
  rollout: { sentTo: ["node", "Host"], change: "stored" },
  hooks: { sentTo: ["node", "init"], change: "stored" },
  healthCheck: { sentTo: ["node", "Host", "init"], change: "stored" },
  maxUnavailable: { sentTo: ["node", "Host"], change: "stored" },
  poolClass: { sentTo: ["node", "Host"], change: "layer" },
  machineSpec: { sentTo: ["node"], change: "layer" },
} as const satisfies {
  [Name in keyof NodeAndPoolArgs]-?: { sentTo: readonly NodeReader[]; change: Effects<NodeAndPoolArgs[Name]> };
};

type Table = Record<string, { sentTo: readonly string[]; change: Effect | Record<string, Effect> }>;

const sentTo = (table: Table, readers: string[]): string[] =>
  Object.entries(table).flatMap(([name, row]) => (row.sentTo.some((reader) => readers.includes(reader)) ? name : []));

/** The dotted paths of the arguments and fields that have one of `effects`. */
const pathsWith = (table: Table, effects: Effect[]): string[] =>
  Object.entries(table).flatMap(([name, { change }]) => {
    const byPath =
      typeof change === "string"
        ? [[name, change] as const]
        : Object.entries(change).map(([field, effect]) => [`${name}.${field}`, effect] as const);
    return byPath.flatMap(([path, effect]) => (effects.includes(effect) ? path : []));
  });

export const clusterArgumentsSentTo = (...readers: ClusterReader[]): string[] => sentTo(CLUSTER_ARGUMENTS, readers);
export const nodeArgumentsSentTo = (reader: NodeReader): string[] => sentTo(NODE_ARGUMENTS, [reader]);
export const clusterPathsWith = (...effects: Effect[]): string[] => pathsWith(CLUSTER_ARGUMENTS, effects);
export const nodePathsWith = (...effects: Effect[]): string[] => pathsWith(NODE_ARGUMENTS, effects);

type ClusterTable = typeof CLUSTER_ARGUMENTS;
export type ClusterArgumentSentTo<Reader extends ClusterReader> = {
  [Name in keyof ClusterTable]: Reader extends ClusterTable[Name]["sentTo"][number] ? Name : never;
}[keyof ClusterTable];

type NodeTable = typeof NODE_ARGUMENTS;
export type HostOnlyArgument = {
  [Name in keyof NodeTable]: "node" extends NodeTable[Name]["sentTo"][number] ? never : Name;
}[keyof NodeTable];

/** The arguments of a node that only its Host is sent. */
export const HOST_ARGUMENTS = nodeArgumentsSentTo("Host").filter(
  (name): name is HostOnlyArgument => !nodeArgumentsSentTo("node").includes(name),
);
