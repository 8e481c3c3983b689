// Arguments once parsed and merged, with every default filled in: what state stores and steps read.
import { conflicts } from "./conflicts";
import { withFeatureGates } from "./feature-gates";
import { type Layer, layerOf, mergeLayers, valuesOf, withDefaults } from "./layers";
import type { Machine } from "./machine";
import { metricsLayers } from "./metrics";
import { oidcLayers } from "./oidc";
import { podSecurityLayers } from "./pod-security";
import { profileLayers, withAuditVolume } from "./profile";
import { missingKeys } from "./required";
import { classSchema, type ClusterArgs, clusterSchema } from "./schema/cluster";
import type { Component } from "./schema/component";
import type { Taint } from "./schema/node";
import { InvalidInput, parse } from "./schema/parse";
import type { Ssh } from "./schema/ssh";
import {
  DEFAULT_API_PORT,
  type Family,
  familyOf,
  type HostPort,
  joinHostPort,
  LOOPBACK_PORT,
  splitHostPort,
} from "./values/addresses";
import { milliseconds } from "./values/duration";
import { type Filled, keysOf, omit, textAt } from "./values/objects";
import { isUnknown, UNKNOWN } from "./values/unknown";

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

export const DEFAULT_REPOSITORY = "registry.k8s.io";
const COMPONENT_DEFAULTS: ComponentDefaults = { extraArgs: [], extraVolumes: [] };
const CLUSTER_DEFAULTS: ClusterDefaults = {
  ssh: { user: "root", port: 22 },
  install: {
    source: "upstream",
    imageRepository: DEFAULT_REPOSITORY,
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
/** A virtual IP has a port only with `apiPort`. */
export type Endpoint = string | (Extract<OwnArgs["endpoint"], object> & { port?: number }) | undefined;
export type ClusterSettings = ClusterDefaults &
  Omit<OwnArgs, "endpoint"> & {
    version: string;
    /** Under `emulate`: the release of the control planes' programs. `version` is then the one that they act as. */
    binaryVersion?: string;
    endpoint?: Endpoint;
  };
export type Timeouts = ClusterSettings["timeouts"];

export const CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane";
export const ZONE_LABEL = "topology.kubernetes.io/zone";
export const EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers";
export const CONTROL_PLANE_TAINT: Taint = { key: CONTROL_PLANE_LABEL, effect: "NoSchedule" };

/** If only one of podSubnet and serviceSubnet is given, the other defaults to the same IP families. */
function subnetDefaults({ networking }: OwnArgs): OwnArgs {
  const given = networking?.podSubnet ?? networking?.serviceSubnet;
  const families = Array.isArray(given) ? given.map(familyOf) : [4 as const];
  const ranges = (name: keyof typeof DEFAULT_SUBNETS): string[] =>
    families.map((family) => DEFAULT_SUBNETS[name][family]);
  return { networking: { podSubnet: ranges("podSubnet"), serviceSubnet: ranges("serviceSubnet") } };
}

/** Gives `apiPort` to the addresses that were written with no port. `written` are the arguments before parsing. */
function withApiPort({ apiPort, ...own }: ClusterArgs, written: unknown): ClusterArgs & { endpoint?: Endpoint } {
  if (apiPort === undefined || apiPort === DEFAULT_API_PORT) return own;
  const { endpoint, kubeconfig } = own;
  const at = (...path: string[]): string => {
    const text = textAt(written, path)?.trim() ?? "";
    return isUnknown(apiPort) || isUnknown(text) ? UNKNOWN : joinHostPort(splitHostPort(text, apiPort)!);
  };
  return {
    ...own,
    apiPort,
    ...(endpoint && { endpoint: typeof endpoint === "string" ? at("endpoint") : { ...endpoint, port: apiPort } }),
    ...(kubeconfig?.server && { kubeconfig: { ...kubeconfig, server: at("kubeconfig", "server") } }),
  };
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
  const written: Layer<ClusterArgs>[] = [...classes, { name: "cluster", value: withApiPort(own, args) }];
  const given = merge(written);
  const layers = [
    ...[profileLayers, podSecurityLayers, oidcLayers, metricsLayers].flatMap((layersOf) => layersOf(given)),
    ...written,
  ];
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
    ...missingKeys(parsed.settings),
    ...conflicts(parsed.settings),
  ];
  if (problems.length > 0) throw new InvalidInput(problems.map((problem) => `Cluster "${name}": ${problem}`));
  return parsed;
}

/** Where nodes reach the API. */
export function internalEndpoint(endpoint: Endpoint): HostPort {
  if (endpoint === undefined) return { host: "127.0.0.1", port: LOOPBACK_PORT };
  return typeof endpoint === "string"
    ? splitHostPort(endpoint)!
    : { host: endpoint.virtualIp, port: endpoint.port ?? DEFAULT_API_PORT };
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

/** Whether etcd runs in static pods on the control planes, which is the default. */
export const hasEtcdPods = ({ etcd }: Pick<ClusterSettings, "etcd">): boolean => !etcd.external && !etcd.hostService;
