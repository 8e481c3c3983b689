// Kubernetes objects as the API serves them, and helpers that read them.
import type { IConfigMap, INode, INodeCondition, IPod, ISecret } from "kubernetes-models/v1";
import { z } from "zod";
import { ZONE_LABEL } from "../config/settings";
import { shaped } from "../stored/json";
import type { Identity } from "../stored/machine-record";
import { CORDON_ANNOTATION, MACHINE_ANNOTATION } from "../stored/names";

type Metadata = NonNullable<INode["metadata"]>;

/** `T` with the parts that the API always fills in. An item of a list has no apiVersion or kind. */
export type Served<T, Parts extends keyof T = never> = Omit<T, "apiVersion" | "kind" | "metadata"> &
  Required<Pick<T, Parts>> & {
    metadata: Metadata & Required<Pick<Metadata, "name" | "uid" | "creationTimestamp">>;
  };

export type KubeNode = Served<INode, "spec" | "status">;
export type Pod = Served<IPod, "spec" | "status">;
export type ConfigMap = Served<IConfigMap>;

export const servedObject = z.object({
  metadata: z.object({ name: z.string(), uid: z.string(), creationTimestamp: z.string() }),
});
export const withSpecAndStatus = servedObject.extend({ spec: z.object({}), status: z.object({}) });

export const nodeSchema = shaped<KubeNode>(withSpecAndStatus);
export const podSchema = shaped<Pod>(withSpecAndStatus);
export const metadataSchema = shaped<Pick<Pod, "metadata">>(servedObject);
export const configMapSchema = shaped<ConfigMap>(servedObject);
export const secretSchema = shaped<Served<ISecret>>(servedObject);

export const listSchema = <T>(item: z.ZodType<T>): z.ZodType<{ items: T[] }> => z.object({ items: z.array(item) });

export const readiness = ({ status }: KubeNode): INodeCondition | undefined =>
  status.conditions?.find(({ type }) => type === "Ready");
export const isReady = ({ status }: KubeNode | Pod): boolean =>
  status.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
/** The kubelet runs, but the pod network is not ready. */
export const isNetworkPending = (node: KubeNode): boolean =>
  !!readiness(node)?.message?.includes("NetworkPluginNotReady");

/** A kubelet's first Ready condition is dated within this time of the Node's creation. */
const REGISTRATION_MS = 2000;

/** The Node has never been Ready. */
export function isStarting(node: KubeNode): boolean {
  const ready = readiness(node);
  const sinceCreation = Date.parse(ready?.lastTransitionTime ?? "") - Date.parse(node.metadata.creationTimestamp);
  return (
    !ready ||
    ready.reason === "NodeStatusNeverUpdated" ||
    (ready.status === "False" && sinceCreation <= REGISTRATION_MS)
  );
}

/** A Pulumi program manages the Node, or once did. */
export const isMarked = ({ metadata }: KubeNode): boolean => MACHINE_ANNOTATION in (metadata.annotations ?? {});
export const isCordonedByUs = ({ metadata }: KubeNode): boolean => CORDON_ANNOTATION in (metadata.annotations ?? {});
export const isInService = (node: KubeNode | undefined): boolean => !!node && isReady(node) && !isCordonedByUs(node);
export const zoneOf = ({ metadata }: KubeNode): string | undefined => metadata.labels?.[ZONE_LABEL];
/** The kubelet has stopped reporting the Node's status. */
export const isSilent = (node: KubeNode): boolean => (readiness(node)?.status ?? "Unknown") === "Unknown";

export const internalIps = ({ status }: KubeNode): string[] =>
  (status.addresses ?? []).filter(({ type }) => type === "InternalIP").map(({ address }) => address);
export const internalIp = (node: KubeNode): string | undefined => internalIps(node)[0];

export function isNodeOf(node: KubeNode, { token, nodeIp }: Identity): boolean {
  const marked = node.metadata.annotations?.[MACHINE_ANNOTATION];
  return marked === undefined ? (internalIp(node) ?? nodeIp) === nodeIp : marked === token;
}

export const podName = ({ metadata }: Pod): string => `${metadata.namespace}/${metadata.name}`;
export const controllerOf = ({
  metadata,
}: Pick<Pod, "metadata">): NonNullable<Metadata["ownerReferences"]>[number] | undefined =>
  metadata.ownerReferences?.find(({ controller }) => controller);
export const isMirrorPod = ({ metadata }: Pod): boolean =>
  "kubernetes.io/config.mirror" in (metadata.annotations ?? {});
