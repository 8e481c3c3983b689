// Arguments once parsed and merged, with every default filled in: what state stores and steps read.
import { runtimeConflicts } from "./container-runtime";
import { withFeatureGates } from "./feature-gates";
import { ENCRYPTION_FLAG } from "./flag-rules";
import { type Layer, layerOf, mergeLayers, valuesOf, withDefaults } from "./layers";
import type { Machine } from "./machine";
import { hasOwnEncryption, profileLayers, withAuditVolume } from "./profile";
import { classSchema, type ClusterArgs, clusterSchema } from "./schema/cluster";
import type { Component } from "./schema/component";
import type { Taint } from "./schema/node";
import { InvalidInput, parse } from "./schema/parse";
import type { Ssh } from "./schema/ssh";
import {
  API_PORT,
  contains,
  type Family,
  familyOf,
  type HostPort,
  LOOPBACK_PORT,
  overlaps,
  splitHostPort,
} from "./values/addresses";
import { milliseconds } from "./values/duration";
import { type Filled, keysOf, omit } from "./values/objects";
import { hasUnknown, isUnknown } from "./values/unknown";
import { releaseOf } from "./values/versions";

export type Role = "controlPlane" | "worker";
export const NODE_CLASS = { controlPlane: "ControlPlaneNode", worker: "WorkerNode" } as const;

type ComponentDefaults = Filled<Component, "extraArgs" | "extraVolumes">;
/** The arguments that always have a value, in state too. A new entry here would show as a change in every stack. */
type ClusterDefaults = Filled<ClusterArgs, "kubeProxy" | "certSANs" | "kubeconfig" | "paused"> & {
  ssh: NonNullable<ClusterArgs["ssh"]>;
  install: Filled<ClusterArgs["install"], "source" | "imageRepository" | "registries" | "containerdConfig">;
  networking: Filled<ClusterArgs["networking"], "podSubnet" | "serviceSubnet" | "dnsDomain">;
  apiServer: ComponentDefaults;
  controllerManager: ComponentDefaults;
  scheduler: ComponentDefaults;
  certificates: Filled<ClusterArgs["certificates"], "validity" | "caValidity">;
  etcd: Filled<ClusterArgs["etcd"], "extraArgs">;
  timeouts: Filled<ClusterArgs["timeouts"], "connect" | "retry" | "command">;
};

const COMPONENT_DEFAULTS: ComponentDefaults = { extraArgs: [], extraVolumes: [] };
const CLUSTER_DEFAULTS: ClusterDefaults = {
  ssh: { user: "root", port: 22 },
  install: {
    source: "upstream",
    imageRepository: "registry.k8s.io",
    registries: {},
    containerdConfig: "",
  },
  networking: { podSubnet: [], serviceSubnet: [], dnsDomain: "cluster.local" },
  apiServer: COMPONENT_DEFAULTS,
  controllerManager: COMPONENT_DEFAULTS,
  scheduler: COMPONENT_DEFAULTS,
  certificates: { validity: "365d", caValidity: "3650d" },
  etcd: { extraArgs: [] },
  kubeProxy: {},
  certSANs: [],
  kubeconfig: {},
  timeouts: { connect: "5m", retry: "3m", command: "15m" },
  paused: false,
};
const DEFAULT_SUBNETS: Record<"podSubnet" | "serviceSubnet", Record<Family, string>> = {
  podSubnet: { 4: "10.244.0.0/16", 6: "fd00:10:244::/56" },
  serviceSubnet: { 4: "10.96.0.0/12", 6: "fd00:10:96::/112" },
};
/** Sections that are left out of the cluster's settings, since each node merges them into its own. */
const NODE_SECTIONS = ["nodeDefaults", "controlPlane", "poolClasses"] as const;
export const EXTERNAL_CLOUD = ["--cloud-provider=external"];

type OwnArgs = Omit<ClusterArgs, "clusterClass" | (typeof NODE_SECTIONS)[number]>;
export type ClusterSettings = ClusterDefaults & OwnArgs & { version: string };
export type Timeouts = ClusterSettings["timeouts"];
export type Endpoint = ClusterSettings["endpoint"];

export const CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane";
export const EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers";
export const CONTROL_PLANE_TAINT: Taint = { key: CONTROL_PLANE_LABEL, effect: "NoSchedule" };

function conflicts({
  version,
  apiServer,
  install,
  networking,
  endpoint,
  etcd,
  certificates,
  backup,
  restore,
  encryptSecrets,
  rotate,
}: ClusterSettings): string[] {
  const problems = runtimeConflicts(install);
  if (!hasUnknown(networking)) {
    const { podSubnet, serviceSubnet } = networking;
    if (podSubnet.map(familyOf).join() !== serviceSubnet.map(familyOf).join())
      problems.push(
        "networking.podSubnet and networking.serviceSubnet must list IPv4 and IPv6 alike, in the same order.",
      );
    for (const pods of podSubnet) {
      for (const services of serviceSubnet.filter((range) => overlaps(pods, range))) {
        problems.push(`networking.podSubnet ${pods} overlaps networking.serviceSubnet ${services}. Move one of them.`);
      }
    }
    if (typeof endpoint === "object" && !hasUnknown(endpoint)) {
      if (serviceSubnet.map(familyOf)[0] === 6)
        problems.push("endpoint.virtualIp needs IPv4. List the IPv4 subnets first, or use another kind of endpoint.");
      for (const range of [...podSubnet, ...serviceSubnet].filter((cidr) => contains(cidr, endpoint.virtualIp))) {
        problems.push(
          `endpoint.virtualIp is inside ${range}. Choose a free address on the control planes' own subnet.`,
        );
      }
    }
  }
  if (Array.isArray(apiServer.extraArgs) && apiServer.extraArgs.some((flag) => /^--anonymous-auth=(f|0)/i.test(flag))) {
    problems.push(
      "--anonymous-auth=false would fail the API server's probes and every join. Instead give --authentication-config a file whose anonymous.conditions list only /livez, /readyz and /api/v1/namespaces/kube-public/configmaps/cluster-info.",
    );
  }
  for (const [name, login] of Object.entries(hasUnknown(install.registries) ? {} : (install.registries ?? {}))) {
    if (!login.username !== !login.password)
      problems.push(`install.registries["${name}"] has only one of username and password. Give both.`);
    else if (login.username && name === "_default" && !login.mirrors?.length)
      problems.push('install.registries["_default"] has a login and no mirrors. Name the registry that it is for.');
  }
  if (version && !isUnknown(version) && releaseOf(version).refusesEtcd35 && /^v?3\.5\./.test(etcd.imageTag ?? ""))
    problems.push(`kubeadm ${version} gives etcd flags that 3.5 lacks. Set etcd.imageTag to a 3.6 release first.`);
  if (etcd.external && (etcd.imageTag || etcd.extraArgs.length > 0)) {
    problems.push("etcd.imageTag and etcd.extraArgs have no effect with etcd.external. Remove them.");
  }
  if (etcd.external && (backup || restore))
    problems.push("backup and restore cannot reach etcd.external. Remove them, and use etcd's own tools.");
  if (encryptSecrets === true && hasOwnEncryption({ apiServer }))
    problems.push(
      `encryptSecrets takes over the keys of --${ENCRYPTION_FLAG}. Remove that flag and its file in this edit.`,
    );
  if (rotate?.encryptionKey && !encryptSecrets && !isUnknown(apiServer))
    problems.push(
      "rotate.encryptionKey replaces the key of encryptSecrets, which is off. Turn that on, or remove the value.",
    );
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

/** If only one of podSubnet and serviceSubnet is given, the other defaults to the same IP families. */
function subnetDefaults({ networking }: OwnArgs): OwnArgs {
  const given = networking?.podSubnet ?? networking?.serviceSubnet;
  const families = Array.isArray(given) ? given.map(familyOf) : [4 as const];
  const ranges = (name: keyof typeof DEFAULT_SUBNETS): string[] =>
    families.map((family) => DEFAULT_SUBNETS[name][family]);
  return { networking: { podSubnet: ranges("podSubnet"), serviceSubnet: ranges("serviceSubnet") } };
}

export interface ParsedCluster {
  name: string;
  settings: ClusterSettings;
  /** The cluster's classes, followed by its own arguments. */
  layers: Layer<ClusterArgs>[];
}

/**
 * Parses a subset of a cluster's arguments. Conflicts are not checked, since defaults stand in for the missing
 * arguments and could cause false ones.
 */
export function parsePartOfCluster(name: string, args: unknown): ParsedCluster {
  const { clusterClass, ...own } = parse(clusterSchema, args, `Cluster "${name}"`);
  const classes = [clusterClass].flat().flatMap((value, index) => {
    const title = Array.isArray(clusterClass) ? `clusterClass[${index}]` : "clusterClass";
    return value ? [layerOf<ClusterArgs>(title, value, Object.keys(classSchema.shape))] : [];
  });
  const merge = (some: Layer<ClusterArgs>[]): OwnArgs =>
    mergeLayers<OwnArgs>(...valuesOf(some).map((value) => omit(value, NODE_SECTIONS)));
  const written: Layer<ClusterArgs>[] = [...classes, { name: "cluster", value: own }];
  const layers = [...profileLayers(merge(written)), ...written];
  const merged = withFeatureGates(withAuditVolume(merge(layers)));
  const implied = merged.cloudProvider ? { controllerManager: { extraArgs: EXTERNAL_CLOUD } } : {};
  // A default user or port in the settings would override the configuration file's.
  const settings = withDefaults(
    merged.ssh?.configFile ? { ...CLUSTER_DEFAULTS, ssh: {} } : CLUSTER_DEFAULTS,
    mergeLayers(subnetDefaults(merged), implied, merged),
  ) as ClusterSettings;
  return { name, settings, layers };
}

export function parseCluster(name: string, args: unknown): ParsedCluster {
  const parsed = parsePartOfCluster(name, args);
  const problems = [
    ...(parsed.settings.version ? [] : ["version is required. Set it on the cluster or in its class."]),
    ...conflicts(parsed.settings),
  ];
  if (problems.length > 0) throw new InvalidInput(problems.map((problem) => `Cluster "${name}": ${problem}`));
  return parsed;
}

/** Where nodes reach the API. */
export function internalEndpoint(endpoint: Endpoint): HostPort {
  if (endpoint === undefined) return { host: "127.0.0.1", port: LOOPBACK_PORT };
  return typeof endpoint === "string" ? splitHostPort(endpoint)! : { host: endpoint.virtualIp, port: API_PORT };
}

/** Whether the endpoint is this machine's own address. */
export const isEndpoint = (endpoint: Endpoint, { address, identity }: Machine): boolean =>
  [address, identity.nodeIp].includes(internalEndpoint(endpoint).host);

const MOST_SLOWNESS = 20;

/** By how much the program has raised any of its `timeouts`. Every shorter, built-in limit is stretched as much. */
export function slownessOf(timeouts: Timeouts): number {
  const defaults = CLUSTER_DEFAULTS.timeouts;
  const ratios = keysOf(defaults).map((key) => milliseconds(timeouts[key]) / milliseconds(defaults[key]));
  return Math.min(MOST_SLOWNESS, Math.ceil(Math.max(1, ...ratios)));
}

/** The cluster's login, for a node that names a configuration file of its own. The file overrides the defaults. */
export const withoutDefaultLogin = (ssh: Ssh): Ssh =>
  ssh.configFile
    ? ssh
    : omit(
        ssh,
        (["user", "port"] as const).filter((key) => ssh[key] === CLUSTER_DEFAULTS.ssh[key]),
      );
