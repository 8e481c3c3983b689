import type { Identity } from "../stored/machine-record";
import type { RuntimeReleases } from "./container-runtime";
import type { Machine } from "./machine";
import type { NodeSettings } from "./node-settings";
import { allocatesRanges, withRangesOf } from "./resource-inputs";
import { type ClusterSettings, type Endpoint, hasEtcdPods, internalEndpoint, type Role } from "./settings";
import { KUBELET_PORT } from "./values/addresses";
import { valueOf } from "./values/flags";
import { meaningOf } from "./values/meaning";
import { pick, valueAt } from "./values/objects";
import { mergeToml } from "./values/toml";
import { hasUnknown, isUnknown, type MaybeUnknown, UNKNOWN } from "./values/unknown";

type EndpointKind = "loopback" | "address" | "virtualIp";

/** Only the settings that preparing a machine depends on, so that other edits do not update its Host. */
export interface HostSettings extends Pick<
  NodeSettings,
  | "host"
  | "ssh"
  | "nodeName"
  | "nodeIp"
  | "instanceId"
  | "hostAliases"
  | "paused"
  | "sysctls"
  | "kernelModules"
  | "packages"
  | "containerdConfig"
> {
  role: Role;
  kubeletVersion: string;
  /** The cluster's version in an earlier minor release. A Host is ahead after a failed upgrade, and `emulate` may follow. */
  formerVersion?: string;
  allowsSwap: boolean;
  allowsCgroupV1: boolean;
  hasOwnResolver: boolean;
  runtime?: RuntimeReleases;
  /** Each is unset for the usual one. Only a control plane has `apiPort`. */
  kubeletPort?: number;
  apiPort?: number;
  /** Set only with `firewall: "open"`. */
  openPorts?: MaybeUnknown<{ kubelet: number }>;
  cluster: Pick<ClusterSettings, "ssh" | "timeouts" | "version" | "install" | "networking"> & {
    endpoint: MaybeUnknown<EndpointKind>;
    /** Set only with `install.proxy`, to add the endpoint to no_proxy. */
    endpointHost?: string;
    hasExternalEtcd: boolean;
    hasKubeProxy: boolean;
    etcdImageTag?: string;
    etcdDataDir?: string;
    /** Such an etcd counts as external too, as it does for kubeadm. */
    hasHostEtcd?: true;
    upgradeVia?: string[];
    /** Set only on a control plane. */
    binaryVersion?: string;
    /** Set only with `adopt: true`: further settings that the running cluster must match. */
    adopt?: Pick<ClusterSettings, "endpoint" | "apiPort"> & { etcdImageTag?: string; allocatesRanges: boolean };
  };
}

function endpointKind(endpoint: MaybeUnknown<Endpoint>): MaybeUnknown<EndpointKind> {
  if (isUnknown(endpoint)) return UNKNOWN;
  if (endpoint === undefined) return "loopback";
  return typeof endpoint === "string" ? "address" : "virtualIp";
}

/** The kubelet's flag wins over its configuration. */
function kubeletValue(
  { kubelet, kubeletExtraArgs }: Pick<NodeSettings, "kubelet" | "kubeletExtraArgs">,
  field: string,
  flag: string,
): unknown {
  const given = hasUnknown(kubeletExtraArgs) ? undefined : valueOf(kubeletExtraArgs, flag);
  return given === undefined ? valueAt(kubelet, [field]) : meaningOf(given);
}

export const kubeletPortOf = (node: Pick<NodeSettings, "kubelet" | "kubeletExtraArgs">): number =>
  Number(kubeletValue(node, "port", "port") ?? KUBELET_PORT);

function portsOf(node: NodeSettings): Pick<HostSettings, "openPorts" | "kubeletPort"> {
  const port = hasUnknown(valueAt(node.kubelet, ["port"])) ? undefined : kubeletPortOf(node);
  const kubeletPort = port === KUBELET_PORT ? undefined : port;
  if (node.firewall === undefined || node.firewall === "check") return { kubeletPort };
  return { kubeletPort, openPorts: port && !hasUnknown(node.firewall) ? { kubelet: port } : UNKNOWN };
}

/** Merged only as it is used: in state, a secret is recognized by its text. */
export function withOwnContainerdConfig<Host extends HostSettings>(host: Host): Host {
  const { install } = host.cluster;
  const containerdConfig = mergeToml(install.containerdConfig, host.containerdConfig);
  return { ...host, cluster: { ...host.cluster, install: { ...install, containerdConfig } } };
}

export const hostSettings = (role: Role, cluster: ClusterSettings, node: NodeSettings): HostSettings => ({
  ...pick(node, [
    "host",
    "ssh",
    "nodeName",
    "nodeIp",
    "instanceId",
    "hostAliases",
    "paused",
    "sysctls",
    "kernelModules",
    "packages",
    "containerdConfig",
  ]),
  ...portsOf(node),
  apiPort: role === "controlPlane" ? cluster.apiPort : undefined,
  role,
  kubeletVersion: node.version ?? cluster.version,
  allowsSwap: kubeletValue(node, "failSwapOn", "fail-swap-on") === false,
  allowsCgroupV1: valueAt(node.kubelet, ["failCgroupV1"]) === false,
  hasOwnResolver: kubeletValue(node, "resolvConf", "resolv-conf") !== undefined,
  cluster: {
    ...pick(cluster, ["ssh", "timeouts", "version", "install", "networking"]),
    endpoint: endpointKind(cluster.endpoint),
    endpointHost:
      cluster.install.proxy && (hasUnknown(cluster.endpoint) ? UNKNOWN : internalEndpoint(cluster.endpoint).host),
    hasExternalEtcd: !hasEtcdPods(cluster),
    hasHostEtcd: cluster.etcd.hostService || undefined,
    upgradeVia: cluster.upgradeVia,
    binaryVersion: role === "controlPlane" ? cluster.binaryVersion : undefined,
    hasKubeProxy: cluster.kubeProxy !== false,
    etcdImageTag: role === "controlPlane" ? cluster.etcd.imageTag : undefined,
    etcdDataDir: role === "controlPlane" ? cluster.etcd.dataDir : undefined,
    adopt: cluster.adopt
      ? {
          endpoint: cluster.endpoint,
          apiPort: cluster.apiPort,
          etcdImageTag: cluster.etcd.imageTag,
          allocatesRanges: allocatesRanges(withRangesOf(node, cluster)),
        }
      : undefined,
  },
});

/** The Host resource's inputs. */
export type HostInputs = HostSettings & { name: string; resourceUrn: string; stack: string; clusterName: string };

export const machineOfHost = ({ name, host, ssh }: HostInputs, hostId: string, identity: Identity): Machine => ({
  name,
  hostId,
  address: host,
  ssh,
  identity,
});
