// A node's arguments, merged over all that it inherits.
import { kubeletGates } from "./feature-gates";
import { type HealthCheck, resolveHealthCheck } from "./health-check";
import { type Layer, mergeLayers, sectionOf, valuesOf, withDefaults } from "./layers";
import { missingKeys } from "./required";
import { suggest } from "./schema/builders";
import { type NodeArgs, nodeSchemas, poolSchema, type PoolSettingsArgs, poolSettingsSchema } from "./schema/node";
import { InvalidInput, parse } from "./schema/parse";
import type { Bastion, Ssh } from "./schema/ssh";
import {
  CONTROL_PLANE_TAINT,
  EXCLUSION_LABEL,
  EXTERNAL_CLOUD,
  NODE_CLASS,
  type ParsedCluster,
  type Role,
  ZONE_LABEL,
} from "./settings";
import { familyOf, overlaps } from "./values/addresses";
import { type Bag, type Filled, isBag, omit } from "./values/objects";
import { hasUnknown, isUnknown, type MaybeUnknown, UNKNOWN } from "./values/unknown";

/** The arguments that always have a value, in state too. A new entry here would show as a change in every stack. */
type NodeDefaults = Filled<
  NodeArgs,
  "labels" | "annotations" | "taints" | "kubelet" | "kubeletExtraArgs" | "hostAliases" | "files" | "hooks" | "paused"
> &
  Filled<PoolSettingsArgs, "maxUnavailable"> & {
    drain: Filled<
      NodeArgs["drain"],
      | "enabled"
      | "timeout"
      | "onTimeout"
      | "deleteEmptyDirData"
      | "volumeDetachTimeout"
      | "excludeFromLoadBalancers"
      | "loadBalancerDelay"
    >;
  };

const NODE_DEFAULTS: NodeDefaults = {
  labels: {},
  annotations: {},
  taints: [],
  kubelet: {},
  kubeletExtraArgs: [],
  hostAliases: {},
  files: {},
  hooks: {},
  drain: {
    enabled: true,
    timeout: "10m",
    onTimeout: "fail",
    deleteEmptyDirData: true,
    volumeDetachTimeout: "2m",
    excludeFromLoadBalancers: false,
    loadBalancerDelay: "30s",
  },
  maxUnavailable: 1,
  paused: false,
};
export type NodeSettings = NodeDefaults &
  Omit<NodeArgs, "healthCheck" | "zone"> &
  Pick<PoolSettingsArgs, "rollout"> & { healthCheck?: HealthCheck; pool?: string };

/** A NodePool's name and settings, as the SDK sends them. */
export type PoolArguments = Bag & { name: string };

/** The cluster and the pool that a node belongs to. */
export interface Placement {
  cluster?: ParsedCluster;
  pool?: PoolArguments;
  hasWorkers?: boolean;
}

type Settings = Layer<PoolSettingsArgs>;
const POOL_KEYS = Object.keys(poolSettingsSchema.shape);
const section = (cluster: ParsedCluster | undefined, ...path: string[]): Settings[] =>
  sectionOf(cluster?.layers ?? [], path, POOL_KEYS);

function poolClassLayers(
  cluster: ParsedCluster | undefined,
  owner: string,
  poolClass: MaybeUnknown<string>,
): Settings[] {
  const layers = isUnknown(poolClass)
    ? sectionOf<PoolSettingsArgs>([{ name: "pool", value: { poolClass } }], ["poolClass"], POOL_KEYS)
    : section(cluster, "poolClasses", poolClass);
  if (layers.length > 0) return layers;
  const names = Object.keys(mergeLayers(...valuesOf(section(cluster, "poolClasses"))));
  const fix = names.length > 0 ? suggest(poolClass, names) : "Define it there, on the cluster or in its class.";
  throw new InvalidInput([`${owner}: poolClass "${poolClass}" is not in poolClasses. ${fix}`]);
}

/** A pool's class and its own settings, if the node is in one. */
function poolLayers({ cluster, pool }: Placement): Settings[] {
  if (!pool) return [];
  const owner = `NodePool "${pool.name}"`;
  const { poolClass, ...own } = parse(poolSchema, omit(pool, ["name"]), owner);
  return [...(poolClass ? poolClassLayers(cluster, owner, poolClass) : []), { name: "pool", value: own }];
}

/** The layers that a worker inherits, weakest first. */
const workerLayers = (placement: Placement): Settings[] => [
  ...section(placement.cluster, "nodeDefaults"),
  ...poolLayers(placement),
];

export const WORKER_ONLY = ["version", "maxUnavailable"] as const;
const forControlPlane = ({ name, value }: Settings): Settings => ({ name, value: omit(value, WORKER_ONLY) });

/**
 * kubeadm taints control planes and excludes them from load balancers. Without workers both are left out, since
 * workloads have nowhere else to run.
 */
function controlPlaneLayers({ cluster, pool, hasWorkers = true }: Placement): Settings[] {
  const shared = section(cluster, "nodeDefaults").map(forControlPlane);
  const { taints = [] } = mergeLayers(...valuesOf(shared));
  const reserved = {
    labels: { [EXCLUSION_LABEL]: "" },
    taints: isUnknown(taints)
      ? taints
      : [...taints.filter(({ key }) => key !== CONTROL_PLANE_TAINT.key), CONTROL_PLANE_TAINT],
  };
  return [
    ...shared,
    ...(hasWorkers ? [{ name: "", value: reserved }] : []),
    ...section(cluster, "controlPlane"),
    ...poolLayers({ cluster, pool }).map(forControlPlane),
  ];
}

/** The result keeps its nulls, since it is merged over the cluster's `ssh` when a connection is made. */
function mergeSsh(layers: (Ssh | null | undefined)[]): Ssh {
  if (layers.some(isUnknown)) return UNKNOWN as Ssh;
  const overlay = (weak: Ssh | null | undefined, strong: Ssh): Ssh => ({
    ...weak,
    ...Object.fromEntries(Object.entries(strong).filter(([, value]) => value !== undefined)),
    ...(isBag(weak?.bastion) &&
      strong.bastion?.host === weak.bastion.host && { bastion: overlay(weak.bastion, strong.bastion) as Bastion }),
  });
  return layers.reduce<Ssh>((weak, strong) => (strong === null ? {} : overlay(weak, strong ?? {})), {});
}

function rangeProblem({ podCidrs, nodeIp }: NodeArgs, { settings: { networking } }: ParsedCluster): string | undefined {
  if (hasUnknown([podCidrs, nodeIp, networking])) return undefined;
  const families = networking.podSubnet.map(familyOf);
  const wanted = families.map((family) => `IPv${family}`).join(" and then ");
  if (nodeIp?.some((address, index) => familyOf(address) !== families[index]))
    return `nodeIp must be ${wanted}, as networking.podSubnet is.`;
  if (podCidrs && podCidrs.map(familyOf).join() !== families.join())
    return `podCidrs must be ${wanted}, as networking.podSubnet is.`;
  const clash = podCidrs?.find((range) => networking.serviceSubnet.some((services) => overlaps(range, services)));
  return clash && `podCidrs ${clash} overlaps networking.serviceSubnet. Move one of them.`;
}

function servingLayer(cluster: ParsedCluster | undefined): PoolSettingsArgs {
  const certificates = cluster?.settings.certificates;
  const serverTLSBootstrap = isUnknown(certificates) ? UNKNOWN : certificates?.kubeletServing;
  return serverTLSBootstrap ? { kubelet: { serverTLSBootstrap } } : {};
}

export interface ParsedNode {
  settings: NodeSettings;
  /** The layers that the user wrote, weakest first. */
  layers: Layer<object>[];
}

export function parseNode(role: Role, name: string, args: unknown, placement: Placement = {}): ParsedNode {
  const { cluster, pool } = placement;
  const owner = `${NODE_CLASS[role]} "${name}"`;
  const own: NodeArgs = parse(nodeSchemas[role], args, owner);
  const mounted =
    role === "worker" && isBag(own.files) && Object.entries(own.files).find(([, file]) => file?.mountInto?.length);
  const problem = mounted
    ? `files["${mounted[0]}"].mountInto needs a control plane. Remove it.`
    : cluster && rangeProblem(own, cluster);
  if (problem) throw new InvalidInput([`${owner}: ${problem}`]);

  const layers = [
    { name: "", value: cluster?.settings.cloudProvider ? { kubeletExtraArgs: EXTERNAL_CLOUD } : {} },
    { name: "", value: servingLayer(cluster) },
    { name: "", value: kubeletGates(cluster?.settings.featureGates) },
    ...(role === "worker" ? workerLayers(placement) : controlPlaneLayers(placement)),
    { name: "node", value: own },
  ] as Layer<NodeArgs & PoolSettingsArgs>[];
  const values = valuesOf(layers);
  const merged = withDefaults(NODE_DEFAULTS, mergeLayers(...values.map((value) => omit(value, ["machineSpec"]))));
  const { min = 0, max = Infinity } = { ...merged.healthCheck?.unhealthyRange };
  const gaps = [
    ...missingKeys(merged),
    ...(min > max ? ["healthCheck.unhealthyRange has a min above its max. Swap them."] : []),
  ];
  if (gaps.length > 0) throw new InvalidInput(gaps.map((gap) => `${owner}: ${gap}`));
  const isSelfSigned = isBag(merged.kubelet) && !merged.kubelet.serverTLSBootstrap && !merged.kubelet.tlsCertFile;
  if (cluster?.settings.certificates.kubeletServing === true && isSelfSigned)
    throw new InvalidInput([
      `${owner}: certificates.kubeletServing needs kubelet.serverTLSBootstrap. Remove one of the two settings.`,
    ]);
  const settings = {
    ...omit(merged, ["zone"]),
    labels: merged.zone && !isUnknown(merged.labels) ? { ...merged.labels, [ZONE_LABEL]: merged.zone } : merged.labels,
    ssh: mergeSsh(values.map(({ ssh }) => ssh)),
    healthCheck: resolveHealthCheck(
      owner,
      values.map(({ healthCheck }) => healthCheck),
    ),
    paused: cluster?.settings.paused || merged.paused,
    pool: pool?.name,
  };
  return { settings, layers: layers.filter((layer) => layer.name) };
}

export const nodeSettings = (...given: Parameters<typeof parseNode>): NodeSettings => parseNode(...given).settings;

/** The values that a pool's nodes inherit, unless they set their own. */
export function poolSettings(cluster: ParsedCluster, pool: PoolArguments): { version: string; paused: boolean } {
  const { version, paused } = mergeLayers(...valuesOf(workerLayers({ cluster, pool })));
  return { version: version ?? cluster.settings.version, paused: cluster.settings.paused || (paused ?? false) };
}
