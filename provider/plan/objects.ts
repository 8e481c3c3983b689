// The parts of Kubernetes objects that decisions read.
import type { Identity } from "../config/machine";
import type { Taint } from "../config/schema/node";

export interface Metadata {
  name: string;
  namespace?: string;
  uid: string;
  resourceVersion: string;
  creationTimestamp: string;
  generation?: number;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  deletionTimestamp?: string;
  ownerReferences?: { kind: string; controller?: boolean }[];
}

interface Condition {
  type: string;
  status: string;
  reason?: string;
  message?: string;
  lastHeartbeatTime?: string;
  lastTransitionTime?: string;
}

export interface KubeNode {
  metadata: Metadata;
  spec: { podCIDR?: string; podCIDRs?: string[]; providerID?: string; unschedulable?: boolean; taints?: Taint[] };
  status: {
    conditions?: Condition[];
    addresses?: { type: string; address: string }[];
    volumesAttached?: { name: string }[];
    nodeInfo?: { kubeletVersion: string };
  };
}

interface ContainerStatus {
  restartCount: number;
  state?: { terminated?: object; waiting?: { reason?: string; message?: string } };
}

export interface Pod {
  metadata: Metadata;
  spec: { nodeName?: string; containers: { image: string }[]; volumes?: { emptyDir?: object }[] };
  status: {
    phase?: string;
    conditions?: Condition[];
    initContainerStatuses?: ContainerStatus[];
    containerStatuses?: ContainerStatus[];
  };
}

export interface ConfigMap {
  kind: string;
  data: Record<string, string>;
}

/** Ties a Node to the machine that registered it: a replacement may have the same name and address. */
export const MACHINE_ANNOTATION = "pulumi-kubeadm/machine";
export const POOL_ANNOTATION = "pulumi-kubeadm/pool";
/** On a Node that we cordoned, and that any later run may therefore uncordon. */
export const CORDON_ANNOTATION = "pulumi-kubeadm/cordoned";

export const readiness = ({ status }: KubeNode | Pod): Condition | undefined =>
  status.conditions?.find(({ type }) => type === "Ready");
export const isReady = (object: KubeNode | Pod): boolean => readiness(object)?.status === "True";
/** Its kubelet runs, and has no pod network. */
export const isNetworkPending = (node: KubeNode): boolean =>
  !!readiness(node)?.message?.includes("NetworkPluginNotReady");

/** A kubelet dates its first status a moment before or after it registers. */
const REGISTRATION_MS = 2000;

/** It has never been Ready. */
export function isStarting(node: KubeNode): boolean {
  const ready = readiness(node);
  const sinceCreation = Date.parse(ready?.lastTransitionTime ?? "") - Date.parse(node.metadata.creationTimestamp);
  return (
    !ready ||
    ready.reason === "NodeStatusNeverUpdated" ||
    (ready.status === "False" && sinceCreation <= REGISTRATION_MS)
  );
}

/** A program has listed it at some time. */
export const isMarked = ({ metadata }: KubeNode): boolean => MACHINE_ANNOTATION in (metadata.annotations ?? {});
export const isCordonedByUs = ({ metadata }: KubeNode): boolean => CORDON_ANNOTATION in (metadata.annotations ?? {});
/** Its kubelet has stopped reporting. */
export const isSilent = (node: KubeNode): boolean => (readiness(node)?.status ?? "Unknown") === "Unknown";

export const internalIps = ({ status }: KubeNode): string[] =>
  (status.addresses ?? []).filter(({ type }) => type === "InternalIP").map(({ address }) => address);
export const internalIp = (node: KubeNode): string | undefined => internalIps(node)[0];

export function isNodeOf(node: KubeNode, { token, nodeIp }: Identity): boolean {
  const marked = node.metadata.annotations?.[MACHINE_ANNOTATION];
  return marked === undefined ? (internalIp(node) ?? nodeIp) === nodeIp : marked === token;
}

export const podName = ({ metadata }: Pod): string => `${metadata.namespace}/${metadata.name}`;
export const isMirrorPod = ({ metadata }: Pod): boolean =>
  "kubernetes.io/config.mirror" in (metadata.annotations ?? {});
