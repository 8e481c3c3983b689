// Whether pods have come up, or never will.
import { type Metadata, type Pod, podName } from "./objects";

export interface Workload {
  kind: "DaemonSet" | "Deployment";
  metadata: Metadata;
  spec: {
    replicas?: number;
    selector: { matchLabels?: Record<string, string> };
    template: { spec: Pod["spec"] };
    updateStrategy?: { type: string };
  };
  status: Partial<
    Record<
      | "observedGeneration"
      | "desiredNumberScheduled"
      | "updatedNumberScheduled"
      | "numberAvailable"
      | "replicas"
      | "updatedReplicas"
      | "availableReplicas",
      number
    >
  >;
}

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

/** What a roll-out still waits for. A DaemonSet does not wait for the nodes that are down. */
export function rollOutObstacle({ kind, metadata, spec, status }: Workload, nodesDown: number): string | undefined {
  const name = `${kind} ${metadata.name}`;
  if ((status.observedGeneration ?? 0) < (metadata.generation ?? 0)) return `${name} has not been taken up`;
  const { desiredNumberScheduled = 0, numberAvailable = 0, updatedNumberScheduled = 0 } = status;
  const { replicas = 0, updatedReplicas = 0, availableReplicas = 0 } = status;
  const [wanted, done] =
    kind === "DaemonSet"
      ? [
          desiredNumberScheduled - nodesDown,
          spec.updateStrategy?.type === "OnDelete"
            ? numberAvailable
            : Math.min(numberAvailable, updatedNumberScheduled),
        ]
      : [spec.replicas ?? 1, Math.max(0, availableReplicas - (replicas - updatedReplicas))];
  return done < wanted ? `${name} has ${done} of ${wanted} pods ready` : undefined;
}
