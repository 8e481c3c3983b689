// Whether a workload has rolled out, and which pods are its current ones.
import type { IDaemonSet, IDeployment, IStatefulSet } from "kubernetes-models/apps/v1";
import type { IJob } from "kubernetes-models/batch/v1";
import { z } from "zod";
import { shaped } from "../stored/json";
import { isNetworkPending, isSilent, type KubeNode, type Pod, type Served, withSpecAndStatus } from "./objects";

export type Workload =
  | (Served<IDaemonSet, "spec" | "status"> & { kind: "DaemonSet" })
  | (Served<IDeployment, "spec" | "status"> & { kind: "Deployment" })
  | (Served<IStatefulSet, "spec" | "status"> & { kind: "StatefulSet" })
  | (Served<IJob, "spec" | "status"> & { kind: "Job" });

export const workloadSchema = shaped<Workload>(
  withSpecAndStatus.extend({ kind: z.enum(["DaemonSet", "Deployment", "StatefulSet", "Job"]) }),
);

const conditionOf = ({ status }: Workload, wanted: string, value = "True"): { message?: string } | undefined =>
  status.conditions?.find(({ type, status }) => type === wanted && status === value);

/** A Deployment's own verdict, after its `progressDeadlineSeconds`. */
export const stallOf = (workload: Workload): string | undefined =>
  conditionOf(workload, "Progressing", "False")?.message;

export function jobFailure(workload: Workload): string | undefined {
  const failed = workload.kind === "Job" && conditionOf(workload, "Failed");
  return failed ? `Job ${workload.metadata.name} has failed: ${failed.message}` : undefined;
}

/** How many pods a workload wants, and how many of its newest template are available. */
function progressOf(workload: Workload, nodesDown: number): [wanted: number, done: number] {
  if (workload.kind === "Job") return [1, Number(workload.spec.suspend || !!conditionOf(workload, "Complete"))];
  if (workload.kind === "StatefulSet") {
    const { replicas = 1, updateStrategy } = workload.spec;
    const { availableReplicas = 0, updatedReplicas = 0 } = workload.status;
    const held = updateStrategy?.type === "OnDelete" ? replicas : (updateStrategy?.rollingUpdate?.partition ?? 0);
    return [replicas, Math.min(availableReplicas, updatedReplicas + held)];
  }
  if (workload.kind === "Deployment") {
    const { replicas = 0, updatedReplicas = 0, availableReplicas = 0 } = workload.status;
    const wanted = Math.max(workload.spec.replicas ?? 1, updatedReplicas);
    return [wanted, workload.spec.paused ? wanted : Math.max(0, availableReplicas - (replicas - updatedReplicas))];
  }
  const { desiredNumberScheduled = 0, numberAvailable = 0, updatedNumberScheduled = 0 } = workload.status;
  const isRolledByHand = workload.spec.updateStrategy?.type === "OnDelete";
  return [
    desiredNumberScheduled - nodesDown,
    isRolledByHand ? numberAvailable : Math.min(numberAvailable, updatedNumberScheduled),
  ];
}

export const isTakenUp = ({ kind, metadata, status }: Workload): boolean =>
  kind === "Job" || (status.observedGeneration ?? 0) >= (metadata.generation ?? 0);

/**
 * What a roll-out still waits for, as `kubectl rollout status` judges it. But a DaemonSet does not wait for its pods on the nodes
 * that are down.
 */
export function rollOutObstacle(workload: Workload, nodesDown: number): string | undefined {
  const name = `${workload.kind} ${workload.metadata.name}`;
  if (!isTakenUp(workload)) return `${name} has not been taken up`;
  const [wanted, done] = progressOf(workload, nodesDown);
  if (done < wanted)
    return `${name} ${workload.kind === "Job" ? "has not completed" : `has ${done} of ${wanted} pods ready`}`;
  if (workload.kind !== "Deployment" || workload.spec.paused) return undefined;
  const { replicas = 0, updatedReplicas = 0 } = workload.status;
  return replicas > updatedReplicas ? `${name} still has old pods` : undefined;
}

/** How many of the nodes that a DaemonSet counts are down. It does not count one whose taints its pod there cannot tolerate. */
export function nodesDownFor(workload: Workload, pods: Pod[], nodes: KubeNode[]): number {
  if (workload.kind !== "DaemonSet") return 0;
  const down = nodes.filter((node) => isSilent(node) && pods.some(({ spec }) => spec.nodeName === node.metadata.name));
  return Math.max(0, down.length - (workload.status.numberMisscheduled ?? 0));
}

export const isOwnedBy = ({ metadata }: Pick<Pod, "metadata">, uid: string | undefined): boolean =>
  metadata.ownerReferences?.some((owner) => owner.uid === uid) ?? false;

/**
 * Whether the pod is from the current template, by its controller's own marks. An older pod may be failing for the very reason that
 * an edit fixes. `controllerUid` is the workload's, or that of a Deployment's newest ReplicaSet.
 */
export function isCurrent(pod: Pod, workload: Workload, controllerUid: string | undefined): boolean {
  const { labels = {}, deletionTimestamp } = pod.metadata;
  if (deletionTimestamp || !isTakenUp(workload) || !isOwnedBy(pod, controllerUid)) return false;
  if (workload.kind === "StatefulSet") return labels["controller-revision-hash"] === workload.status.updateRevision;
  if (workload.kind !== "DaemonSet") return true;
  return (
    labels["pod-template-generation"] === workload.metadata.annotations?.["deprecated.daemonset.template.generation"]
  );
}

/** The taints of a Node that lacks its pod network, or that its cloud controller has yet to initialize. */
const START_UP_TAINTS = ["node.kubernetes.io/not-ready", "node.cloudprovider.kubernetes.io/uninitialized"];

/** Whether every node lacks something that another add-on brings, and without which the workload's pods cannot run. */
export function awaitsOtherAddon({ spec }: Workload, nodes: KubeNode[]): boolean {
  const { tolerations = [], hostNetwork } = spec.template.spec ?? {};
  const keepsOut = (taint: { key: string; effect: string }): boolean =>
    START_UP_TAINTS.includes(taint.key) &&
    taint.effect === "NoSchedule" &&
    !tolerations.some(
      ({ key, effect }) => (key || taint.key) === taint.key && (effect || taint.effect) === taint.effect,
    );
  return nodes
    .filter((node) => !isSilent(node))
    .every((node) => node.spec.taints?.some(keepsOut) || (isNetworkPending(node) && !hostNetwork));
}
