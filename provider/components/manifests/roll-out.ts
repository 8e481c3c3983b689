// Waits for the pods of Deployments, DaemonSets, StatefulSets and Jobs.
import { posix } from "node:path";
import { Api } from "../../clients/kubernetes";
import { watching } from "../../clients/watch";
import { milliseconds } from "../../config/values/duration";
import { HostError, RERUN } from "../../errors";
import { isSilent, type KubeNode, type Pod, podSchema } from "../../plan/objects";
import {
  isCurrent,
  jobFailure,
  lastingFailure,
  rollOutObstacle,
  whyUnscheduled,
  type Workload,
  workloadSchema,
} from "../../plan/workloads";
import { pollUntil } from "../../runtime/waiting";

export const isWorkloadPath = (path: string): boolean =>
  /^\/apis\/(apps|batch)\/.*\/(daemonsets|deployments|statefulsets|jobs)\/[^/]+$/.test(path);

export async function currentPodsOf(api: Api, workload: Workload): Promise<Pod[]> {
  const labelSelector = Object.entries(workload.spec.selector?.matchLabels ?? {})
    .map((pair) => pair.join("="))
    .join(",");
  const pods = await api.list(`/api/v1/namespaces/${workload.metadata.namespace}/pods`, podSchema, { labelSelector });
  return pods.filter((pod) => isCurrent(pod, workload));
}

export interface RollOutOptions {
  /** The error's first words. */
  problem: string;
  /** Whether to stop waiting for a workload. It is asked after each look. */
  isExcused?: (workload: Workload, nodes: KubeNode[]) => boolean;
}

/** Ends early if a pod is not going to run. Returns the workloads that were excused. */
export async function awaitRollOut(
  api: Api,
  paths: string[],
  { problem, isExcused }: RollOutOptions,
): Promise<Workload[]> {
  const { task } = api;
  const fail = (because: string): HostError =>
    new HostError(api.controlPlanes.label, {
      problem,
      because,
      next: `See \`kubectl describe\` and \`kubectl logs\` of it, ${RERUN}`,
    });
  const excused: Workload[] = [];
  const obstacleOf = async (path: string): Promise<string | undefined> => {
    const [workload, nodes] = await Promise.all([api.get(path, workloadSchema), api.nodes()]);
    const obstacle = workload && rollOutObstacle(workload, nodes.filter(isSilent).length);
    if (!obstacle) return undefined;
    if (isExcused?.(workload, nodes)) return void excused.push(workload);
    await task.report(`waiting: ${obstacle}`);
    const pods = await currentPodsOf(api, workload);
    const lasting = jobFailure(workload) ?? pods.map(lastingFailure).find(Boolean);
    if (lasting) throw fail(lasting);
    return [obstacle, ...pods.flatMap((pod) => whyUnscheduled(pod) ?? []).slice(0, 1)].join(": ");
  };
  for (const path of paths.filter(isWorkloadPath)) {
    const remaining = await watching(api, [[posix.dirname(path)]], (pause) =>
      pollUntil(task, milliseconds(task.timeouts.command), () => obstacleOf(path), pause),
    );
    if (remaining) throw fail(remaining);
  }
  return excused;
}
