// The parts of Kubernetes objects that decisions read.
import type { Identity } from "../config/machine";
import type { Taint } from "../config/schema/node";

export interface Metadata {
  name: string;
  namespace?: string;
  uid: string;
  resourceVersion: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  deletionTimestamp?: string;
  ownerReferences?: { kind: string; controller?: boolean }[];
}

interface Condition {
  type: string;
  status: string;
  message?: string;
}

export interface KubeNode {
  metadata: Metadata;
  spec: { podCIDR?: string; unschedulable?: boolean; taints?: Taint[] };
  status: {
    conditions?: Condition[];
    addresses?: { type: string; address: string }[];
    volumesAttached?: { name: string }[];
    nodeInfo?: { kubeletVersion: string };
  };
}

export interface Pod {
  metadata: Metadata;
  spec: { nodeName?: string; volumes?: { emptyDir?: object }[] };
  status: {
    phase?: string;
    conditions?: Condition[];
    containerStatuses?: {
      restartCount: number;
      state?: { terminated?: object; waiting?: { reason?: string; message?: string } };
    }[];
  };
}

/** Ties a Node to the machine that registered it: a replacement may have the same name and address. */
export const MACHINE_ANNOTATION = "pulumi-kubeadm/machine";

export const readiness = ({ status }: KubeNode | Pod): Condition | undefined =>
  status.conditions?.find(({ type }) => type === "Ready");
export const isReady = (object: KubeNode | Pod): boolean => readiness(object)?.status === "True";
/** It has joined, and awaits its pod network. */
export const isNetworkPending = (node: KubeNode): boolean =>
  !!readiness(node)?.message?.includes("NetworkPluginNotReady");
/** Its kubelet has stopped reporting. */
export const isSilent = (node: KubeNode): boolean => (readiness(node)?.status ?? "Unknown") === "Unknown";

export const internalIp = ({ status }: KubeNode): string | undefined =>
  status.addresses?.find(({ type }) => type === "InternalIP")?.address;

export function isNodeOf(node: KubeNode, { token, nodeIp }: Identity): boolean {
  const marked = node.metadata.annotations?.[MACHINE_ANNOTATION];
  return marked === undefined ? (internalIp(node) ?? nodeIp) === nodeIp : marked === token;
}

export const podName = ({ metadata }: Pod): string => `${metadata.namespace}/${metadata.name}`;
export const isMirrorPod = ({ metadata }: Pod): boolean =>
  "kubernetes.io/config.mirror" in (metadata.annotations ?? {});
