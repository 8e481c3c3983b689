// Arguments once parsed and merged, with every default filled in: what state stores and steps read.
import { API_PORT, contains, type HostPort, LOOPBACK_PORT, overlaps, splitHostPort } from "./addresses";
import { milliseconds } from "./duration";
import type { Flags } from "./flags";
import { mergeLayers, withDefaults } from "./layers";
import { type ClusterArgs, clusterSchema } from "./schema/cluster";
import { type CniArgs, cniSchema } from "./schema/cni";
import type { Volume } from "./schema/component";
import type { Install } from "./schema/install";
import { type HostFile, type NodeArgs, nodeSchemas, type Taint } from "./schema/node";
import { InvalidInput, parse } from "./schema/parse";
import { hasUnknown } from "./unknown";

export type Role = "controlPlane" | "worker";
export const NODE_CLASS = { controlPlane: "ControlPlaneNode", worker: "WorkerNode" } as const;

const COMPONENT_DEFAULTS = { extraArgs: [] as Flags, extraVolumes: [] as Volume[] };
const CLUSTER_DEFAULTS = {
  ssh: { user: "root", port: 22 },
  install: {
    source: "upstream" as NonNullable<Install["source"]>,
    imageRepository: "registry.k8s.io",
    registries: {},
    containerdConfig: "",
  },
  networking: { podSubnet: ["10.244.0.0/16"], serviceSubnet: ["10.96.0.0/12"], dnsDomain: "cluster.local" },
  apiServer: COMPONENT_DEFAULTS,
  controllerManager: COMPONENT_DEFAULTS,
  scheduler: COMPONENT_DEFAULTS,
  nodeDefaults: { maxUnavailable: 1 as number | string },
  certificates: { validity: "365d", caValidity: "3650d" },
  etcd: { extraArgs: [] as Flags },
  kubeProxy: {} as NonNullable<ClusterArgs["kubeProxy"]>,
  certSANs: [] as string[],
  kubeconfig: {},
  timeouts: { connect: "5m", retry: "3m", command: "15m" },
};
export type ClusterSettings = typeof CLUSTER_DEFAULTS & ClusterArgs;
export type Timeouts = ClusterSettings["timeouts"];
export type Endpoint = ClusterSettings["endpoint"];

const NODE_DEFAULTS = {
  labels: {} as Record<string, string>,
  annotations: {} as Record<string, string>,
  taints: [] as Taint[],
  kubelet: {} as Record<string, unknown>,
  kubeletExtraArgs: [] as Flags,
  hostAliases: {} as Record<string, string>,
  files: {} as Record<string, HostFile>,
  hooks: {},
  drain: {
    enabled: true,
    timeout: "10m",
    onTimeout: "fail" as "fail" | "force",
    deleteEmptyDirData: true,
    volumeDetachTimeout: "2m",
    excludeFromLoadBalancers: false,
    loadBalancerDelay: "30s",
  },
};
export type NodeSettings = typeof NODE_DEFAULTS & NodeArgs;

export const CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane";
export const EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers";
export const CONTROL_PLANE_TAINT: Taint = { key: CONTROL_PLANE_LABEL, effect: "NoSchedule" };

const CNI_DEFAULTS = { mode: "vxlan" as "vxlan" | "direct", masquerade: true };
export type CniSettings = typeof CNI_DEFAULTS & CniArgs;

function conflicts({ networking, endpoint, etcd, certificates }: ClusterSettings): string[] {
  const problems: string[] = [];
  if (!hasUnknown(networking)) {
    const { podSubnet, serviceSubnet } = networking;
    for (const pods of podSubnet) {
      for (const services of serviceSubnet.filter((range) => overlaps(pods, range))) {
        problems.push(`networking.podSubnet ${pods} overlaps networking.serviceSubnet ${services}. Move one of them.`);
      }
    }
    if (typeof endpoint === "object" && !hasUnknown(endpoint)) {
      for (const range of [...podSubnet, ...serviceSubnet].filter((cidr) => contains(cidr, endpoint.virtualIp))) {
        problems.push(
          `endpoint.virtualIp is inside ${range}. Choose a free address on the control planes' own subnet.`,
        );
      }
    }
  }
  if (etcd.external && (etcd.imageTag || etcd.extraArgs.length > 0)) {
    problems.push("etcd.imageTag and etcd.extraArgs have no effect with etcd.external. Remove them.");
  }
  if (!hasUnknown(certificates)) {
    const { validity, caValidity, renewBefore = "0s" } = certificates;
    if (milliseconds(validity) < 60_000) problems.push("certificates.validity must be a minute or more.");
    if (milliseconds(renewBefore) >= milliseconds(validity))
      problems.push("certificates.renewBefore must be shorter than validity, or every run would renew.");
    if (milliseconds(caValidity) < milliseconds(validity))
      problems.push("certificates.caValidity must not be shorter than validity.");
  }
  return problems;
}

export function clusterSettings(name: string, args: unknown): ClusterSettings {
  const owner = `Cluster "${name}"`;
  const settings = withDefaults(CLUSTER_DEFAULTS, parse(clusterSchema, args, owner));
  const problems = conflicts(settings);
  if (problems.length > 0) throw new InvalidInput(problems.map((problem) => `${owner}: ${problem}`));
  return settings;
}

export function nodeSettings(role: Role, name: string, args: unknown, hasWorkers = true): NodeSettings {
  const owner = `${NODE_CLASS[role]} "${name}"`;
  const own: NodeArgs = parse(nodeSchemas[role], args, owner);
  const mounted = role === "worker" && Object.entries(own.files ?? {}).find(([, file]) => file?.mountInto?.length);
  if (mounted) throw new InvalidInput([`${owner}: files["${mounted[0]}"].mountInto needs a control plane. Remove it.`]);
  // kubeadm keeps workloads and their load balancers off control planes. With no workers, they have nowhere else.
  const isReserved = role === "controlPlane" && hasWorkers;
  const ofRole = isReserved ? { labels: { [EXCLUSION_LABEL]: "" }, taints: [CONTROL_PLANE_TAINT] } : {};
  // `ssh` keeps its nulls: it is merged over the cluster's when a connection is made.
  return { ...withDefaults(NODE_DEFAULTS, mergeLayers<NodeArgs>(ofRole as NodeArgs, own)), ssh: own.ssh };
}

export const cniSettings = (name: string, args: unknown): CniSettings =>
  withDefaults(CNI_DEFAULTS, parse(cniSchema, args, `CniConfig "${name}"`));

/** Where nodes reach the API. */
export function internalEndpoint(endpoint: Endpoint): HostPort {
  if (endpoint === undefined) return { host: "127.0.0.1", port: LOOPBACK_PORT };
  return typeof endpoint === "string" ? splitHostPort(endpoint)! : { host: endpoint.virtualIp, port: API_PORT };
}
