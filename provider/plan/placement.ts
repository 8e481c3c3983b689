// Whether the scheduler could put a pod on a node, by labels and taints. Free resources and other pods are left out.
import type { INodeSelector, INodeSelectorRequirement } from "kubernetes-models/v1";
import { isReady, type KubeNode, type Pod } from "./objects";

function meets({ key, operator, values = [] }: INodeSelectorRequirement, labels: Record<string, string>): boolean {
  const value = labels[key];
  const verdicts: Record<string, boolean> = {
    In: value !== undefined && values.includes(value),
    NotIn: value === undefined || !values.includes(value),
    Exists: value !== undefined,
    DoesNotExist: value === undefined,
    Gt: Number(value) > Number(values[0]),
    Lt: Number(value) < Number(values[0]),
  };
  return verdicts[operator] ?? true;
}

const selects = ({ nodeSelectorTerms }: INodeSelector, { metadata }: KubeNode): boolean =>
  nodeSelectorTerms.some(
    ({ matchExpressions = [], matchFields = [] }) =>
      matchExpressions.every((one) => meets(one, metadata.labels ?? {})) &&
      matchFields.every((one) => meets(one, { "metadata.name": metadata.name })),
  );

const toleratesTaints = ({ spec: { tolerations = [] } }: Pod, { spec: { taints = [] } }: KubeNode): boolean =>
  taints.every(
    (taint) =>
      taint.effect === "PreferNoSchedule" ||
      tolerations.some(
        ({ key, operator, value = "", effect }) =>
          (key || taint.key) === taint.key &&
          (effect || taint.effect) === taint.effect &&
          (operator === "Exists" || value === (taint.value ?? "")),
      ),
  );

/** `volumes` are the node affinities of the pod's PersistentVolumes. */
export function fitsOn(pod: Pod, node: KubeNode, volumes: INodeSelector[] = []): boolean {
  const { nodeSelector = {}, affinity } = pod.spec;
  const required = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  return (
    isReady(node) &&
    !node.spec.unschedulable &&
    Object.entries(nodeSelector).every(([key, value]) => node.metadata.labels?.[key] === value) &&
    [...(required ? [required] : []), ...volumes].every((selector) => selects(selector, node)) &&
    toleratesTaints(pod, node)
  );
}

/** A LabelSelector. One that is missing selects nothing. */
export const selectsPod = (
  selector:
    | {
        matchLabels?: Record<string, string>;
        matchExpressions?: { key: string; operator: string; values?: string[] }[];
      }
    | undefined,
  { metadata: { labels = {} } }: Pod,
): boolean =>
  !!selector &&
  Object.entries(selector.matchLabels ?? {}).every(([key, value]) => labels[key] === value) &&
  (selector.matchExpressions ?? []).every((one) => meets(one as INodeSelectorRequirement, labels));
