// Whether pods have come up, or never will.
import type { IDaemonSet, IDeployment } from "kubernetes-models/apps/v1";
import { z } from "zod";
import { shaped } from "../stored/json";
import { type Pod, podName, type Served, withSpecAndStatus } from "./objects";

export type Workload =
  | (Served<IDaemonSet, "spec" | "status"> & { kind: "DaemonSet" })
  | (Served<IDeployment, "spec" | "status"> & { kind: "Deployment" });

export const workloadSchema = shaped<Workload>(withSpecAndStatus.extend({ kind: z.enum(["DaemonSet", "Deployment"]) }));

const HOPELESS = ["ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"];
const RESTART_LIMIT = 4;

export function lastingFailure(pod: Pod): string | undefined {
  const { initContainerStatuses = [], containerStatuses = [] } = pod.status;
  const { reason, message = "" } =
    [...initContainerStatuses, ...containerStatuses].find(
      ({ restartCount, state: { waiting } = {} }) =>
        HOPELESS.includes(waiting?.reason ?? "") ||
        (waiting?.reason === "CrashLoopBackOff" && restartCount >= RESTART_LIMIT),
    )?.state?.waiting ?? {};
  return reason && `${podName(pod)} on ${pod.spec.nodeName}: ${reason}: ${message}`;
}

/** How many pods a workload wants, and how many of its newest template are available. */
function progressOf(workload: Workload, nodesDown: number): [wanted: number, done: number] {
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
  if ((status.observedGeneration ?? 0) < (metadata.generation ?? 0)) return `${name} has not been taken up`;
  const [wanted, done] = progressOf(workload, nodesDown);
  return done < wanted ? `${name} has ${done} of ${wanted} pods ready` : undefined;
}
