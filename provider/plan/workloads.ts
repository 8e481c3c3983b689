// Whether pods have come up, or never will.
import type { IDaemonSet, IDeployment, IStatefulSet } from "kubernetes-models/apps/v1";
import type { IJob } from "kubernetes-models/batch/v1";
import { z } from "zod";
import { shaped } from "../stored/json";
import {
  isNetworkPending,
  isSilent,
  type KubeNode,
  type Pod,
  podName,
  type Served,
  withSpecAndStatus,
} from "./objects";

export type Workload =
  | (Served<IDaemonSet, "spec" | "status"> & { kind: "DaemonSet" })
  | (Served<IDeployment, "spec" | "status"> & { kind: "Deployment" })
  | (Served<IStatefulSet, "spec" | "status"> & { kind: "StatefulSet" })
  | (Served<IJob, "spec" | "status"> & { kind: "Job" });

export const workloadSchema = shaped<Workload>(
  withSpecAndStatus.extend({ kind: z.enum(["DaemonSet", "Deployment", "StatefulSet", "Job"]) }),
);

const HOPELESS = ["ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"];
/** A kubelet that has just started gives these as a CreateContainerConfigError, until its caches are filled. */
const KUBELET_IS_SYNCING = /services have not yet been read|failed to sync \w+ cache/;
const RESTART_LIMIT = 4;

export function lastingFailure(pod: Pod): string | undefined {
  const { initContainerStatuses = [], containerStatuses = [] } = pod.status;
  const { reason, message = "" } =
    [...initContainerStatuses, ...containerStatuses].find(
      ({ restartCount, state: { waiting } = {} }) =>
        (HOPELESS.includes(waiting?.reason ?? "") && !KUBELET_IS_SYNCING.test(waiting?.message ?? "")) ||
        (waiting?.reason === "CrashLoopBackOff" && restartCount >= RESTART_LIMIT),
    )?.state?.waiting ?? {};
  return reason && `${podName(pod)} on ${pod.spec.nodeName}: ${reason}: ${message}`;
}

export const whyUnscheduled = ({ status }: Pod): string | undefined =>
  status.conditions?.find(({ type, status }) => type === "PodScheduled" && status === "False")?.message;

const conditionOf = ({ status }: Workload, wanted: string): { message?: string } | undefined =>
  status.conditions?.find(({ type, status }) => type === wanted && status === "True");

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
    return [workload.spec.replicas ?? 1, Math.max(0, availableReplicas - (replicas - updatedReplicas))];
  }
  const { desiredNumberScheduled = 0, numberAvailable = 0, updatedNumberScheduled = 0 } = workload.status;
  const isRolledByHand = workload.spec.updateStrategy?.type === "OnDelete";
  return [
    desiredNumberScheduled - nodesDown,
    isRolledByHand ? numberAvailable : Math.min(numberAvailable, updatedNumberScheduled),
  ];
}

/** What a roll-out still waits for. A DaemonSet does not wait for the nodes that are down. */
export function rollOutObstacle(workload: Workload, nodesDown: number): string | undefined {
  const { kind, metadata, status } = workload;
  const name = `${kind} ${metadata.name}`;
  if (kind !== "Job" && (status.observedGeneration ?? 0) < (metadata.generation ?? 0))
    return `${name} has not been taken up`;
  const [wanted, done] = progressOf(workload, nodesDown);
  if (kind === "Job") return done < wanted ? `${name} has not completed` : undefined;
  return done < wanted ? `${name} has ${done} of ${wanted} pods ready` : undefined;
}

/** Whether the pod is from the current template. An older pod may be failing for the very reason that an edit fixes. */
export function isCurrent({ spec, metadata }: Pod, workload: Workload): boolean {
  const generation = workload.metadata.annotations?.["deprecated.daemonset.template.generation"];
  if (generation) return metadata.labels?.["pod-template-generation"] === generation;
  const essence = (of: Pod["spec"] | undefined): string =>
    JSON.stringify([
      of?.containers
        .map(({ name, image, command, args }) => [name, image, command, args])
        .slice(0, workload.spec.template.spec?.containers.length),
      of?.volumes?.flatMap(({ configMap }) => configMap?.name ?? []) ?? [],
    ]);
  return !metadata.deletionTimestamp && essence(spec) === essence(workload.spec.template.spec);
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
