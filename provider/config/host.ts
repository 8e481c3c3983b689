import type { Identity } from "../stored/machine-record";
import type { Machine } from "./machine";
import type { NodeSettings } from "./node-settings";
import { allocatesRanges, withRangesOf } from "./resource-inputs";
import { type ClusterSettings, type Endpoint, internalEndpoint, type Role } from "./settings";
import { pick, valueAt } from "./values/objects";
import { hasUnknown, isUnknown, UNKNOWN } from "./values/unknown";

type EndpointKind = "loopback" | "address" | "virtualIp";

/** What preparing a machine depends on, and no more, so that other edits leave its Host alone. */
export interface HostSettings extends Pick<
  NodeSettings,
  "host" | "ssh" | "nodeName" | "nodeIp" | "instanceId" | "hostAliases" | "paused"
> {
  role: Role;
  kubeletVersion: string;
  allowsSwap: boolean;
  allowsCgroupV1: boolean;
  hasOwnResolver: boolean;
  cluster: Pick<ClusterSettings, "ssh" | "timeouts" | "version" | "install" | "networking"> & {
    endpoint: EndpointKind;
    /** Only where there is a proxy to exempt it from. */
    endpointHost?: string;
    hasExternalEtcd: boolean;
    hasKubeProxy: boolean;
    etcdImageTag?: string;
    /** Set by `adopt`: what else a running cluster is compared with. */
    adopt?: Pick<ClusterSettings, "endpoint"> & { etcdImageTag?: string; allocatesRanges: boolean };
  };
}

function endpointKind(endpoint: Endpoint): EndpointKind {
  if (isUnknown(endpoint)) return UNKNOWN as EndpointKind;
  if (endpoint === undefined) return "loopback";
  return typeof endpoint === "string" ? "address" : "virtualIp";
}

export const hostSettings = (role: Role, cluster: ClusterSettings, node: NodeSettings): HostSettings => ({
  ...pick(node, ["host", "ssh", "nodeName", "nodeIp", "instanceId", "hostAliases", "paused"]),
  role,
  kubeletVersion: node.version ?? cluster.version,
  allowsSwap: valueAt(node.kubelet, ["failSwapOn"]) === false,
  allowsCgroupV1: valueAt(node.kubelet, ["failCgroupV1"]) === false,
  hasOwnResolver: valueAt(node.kubelet, ["resolvConf"]) !== undefined,
  cluster: {
    ...pick(cluster, ["ssh", "timeouts", "version", "install", "networking"]),
    endpoint: endpointKind(cluster.endpoint),
    endpointHost:
      cluster.install.proxy && (hasUnknown(cluster.endpoint) ? UNKNOWN : internalEndpoint(cluster.endpoint).host),
    hasExternalEtcd: cluster.etcd.external !== undefined,
    hasKubeProxy: cluster.kubeProxy !== false,
    etcdImageTag: role === "controlPlane" ? cluster.etcd.imageTag : undefined,
    adopt: cluster.adopt
      ? {
          endpoint: cluster.endpoint,
          etcdImageTag: cluster.etcd.imageTag,
          allocatesRanges: allocatesRanges(withRangesOf(node, cluster)),
        }
      : undefined,
  },
});

/** What the Host resource keeps of the program. */
export type HostInputs = HostSettings & { name: string; resourceUrn: string; stack: string; clusterName: string };

export const machineOfHost = ({ name, host, ssh }: HostInputs, hostId: string, identity: Identity): Machine => ({
  name,
  hostId,
  address: host,
  ssh,
  identity,
});
