// Waits for the pods of Deployments, DaemonSets, StatefulSets and Jobs.
import { posix } from "node:path";
import { Api, podPath } from "../../clients/kubernetes";
import { watching } from "../../clients/watch";
import { milliseconds } from "../../config/values/duration";
import { unique } from "../../config/values/objects";
import { HostError, RERUN } from "../../errors";
import { nameInPath } from "../../plan/manifests";
import { isReady, isSilent, type KubeNode, type Pod } from "../../plan/objects";
import { containerFailure, FailureJudge, whyUnscheduled } from "../../plan/pod-failures";
import {
  isTakenUp,
  jobFailure,
  nodesDownFor,
  rollOutObstacle,
  stallOf,
  type Workload,
  workloadSchema,
} from "../../plan/workloads";
import { readUntil } from "../../runtime/waiting";
import { lastWarning, podsOf, refusalOfPods, wakeController, type WorkloadPods } from "./workload-pods";

export const isWorkloadPath = (path: string): boolean =>
  /^\/apis\/(apps|batch)\/.*\/(daemonsets|deployments|statefulsets|jobs)\/[^/]+$/.test(path);

export interface RollOutOptions {
  /** The error's first words. */
  problem: string;
  /** Whether to stop waiting for a workload. It is asked after each look. */
  isExcused?: (workload: Workload, nodes: KubeNode[]) => boolean;
}

/** A StatefulSet replaces no pod while one is not ready, so a broken one would hold up the edit that fixes it. */
function stuckPodsOf(workload: Workload, { all, current }: WorkloadPods): Pod[] {
  if (workload.kind !== "StatefulSet" || !isTakenUp(workload)) return [];
  const { type, rollingUpdate } = workload.spec.updateStrategy ?? {};
  if (type === "OnDelete" || rollingUpdate?.partition || !current.every(isReady)) return [];
  return all
    .filter((pod) => !current.includes(pod) && !pod.metadata.deletionTimestamp && containerFailure(pod))
    .slice(-1);
}

class RollOut {
  readonly excused: Workload[] = [];
  private readonly judge: FailureJudge;
  private readonly woken = new Set<string>();

  constructor(
    private readonly api: Api,
    private readonly options: RollOutOptions,
  ) {
    this.judge = new FailureJudge(api.task.slowness);
  }

  error(because: string): HostError {
    const next = `See \`kubectl describe\` and \`kubectl logs\` of it, ${RERUN}`;
    return new HostError(this.api.controlPlanes.label, { problem: this.options.problem, because, next });
  }

  /** What the workload still waits for. Throws if that is not going to come. */
  async obstacleOf(path: string, nodes: KubeNode[], awaitsJob: boolean): Promise<string | undefined> {
    const { api, judge } = this;
    const workload = await api.get(path, workloadSchema);
    if (!workload) throw this.error(`${nameInPath(path)} has been deleted meanwhile`);
    if (!rollOutObstacle(workload, 0)) return undefined;
    const failed = jobFailure(workload);
    if (failed) throw this.error(failed);
    const pods = await podsOf(api, path, workload);
    const obstacle = rollOutObstacle(workload, nodesDownFor(workload, pods.all, nodes));
    if (!obstacle) return undefined;
    if (this.options.isExcused?.(workload, nodes)) return void this.excused.push(workload);
    for (const pod of stuckPodsOf(workload, pods)) await api.delete(podPath(pod), pod.metadata.uid);

    const now = api.task.run.now();
    const isDown = ({ spec }: Pod): boolean =>
      nodes.some((node) => isSilent(node) && node.metadata.name === spec.nodeName);
    const waiting = pods.current.filter((pod) => !isReady(pod) && !isDown(pod));
    // A Job has a limit of its own for crashes. One that still runs may be about to make what another workload lacks.
    const judged =
      workload.kind === "Job" ? waiting.filter((pod) => !containerFailure(pod)?.restarts) : awaitsJob ? [] : waiting;
    const stall = isTakenUp(workload) && stallOf(workload);
    const cause = waiting.length > 0 ? await this.causeAmong(waiting) : await this.refusalOf(workload, pods);
    const lasting = judged.map((pod) => judge.lastingFailure(pod, now)).find(Boolean);
    if (lasting) throw this.error(lasting);
    if (stall && judge.hasLasted(stall, now)) throw this.error([stall, cause].filter(Boolean).join(" "));
    return [obstacle, cause].filter(Boolean).join(": ");
  }

  private async causeAmong(pods: Pod[]): Promise<string | undefined> {
    const { namespace, uid } = pods[0]!.metadata;
    return (
      pods.map((pod) => containerFailure(pod)?.text ?? whyUnscheduled(pod)).find(Boolean) ??
      lastWarning(this.api, namespace, uid)
    );
  }

  private async refusalOf(workload: Workload, { controller }: WorkloadPods): Promise<string | undefined> {
    const { api } = this;
    const reported =
      controller && (await lastWarning(api, workload.metadata.namespace, controller.uid, "FailedCreate"));
    if (!reported) return undefined;
    const refusal = await refusalOfPods(api, workload);
    if (refusal && (!refusal.mayPass || this.judge.hasLasted(controller.uid, api.task.run.now())))
      throw this.error(`${workload.kind} ${workload.metadata.name} cannot create its pods: ${refusal.text}`);
    if (!refusal && !this.woken.has(controller.uid)) {
      this.woken.add(controller.uid);
      await wakeController(api, controller.path);
    }
    return refusal?.text ?? reported;
  }
}

/** Waits for all at once, and ends early if one is not going to run. Returns the workloads that were excused. */
export async function awaitRollOut(api: Api, paths: string[], options: RollOutOptions): Promise<Workload[]> {
  const { task } = api;
  const rollOut = new RollOut(api, options);
  const pending = new Set(paths.filter(isWorkloadPath));
  const look = async (): Promise<{ obstacles: string[]; hasProgressed: boolean }> => {
    const [nodes, count, obstacles] = [await api.nodes(), pending.size, [] as string[]];
    const awaitsJob = [...pending].some((path) => path.includes("/jobs/"));
    for (const path of pending) {
      const obstacle = await rollOut.obstacleOf(path, nodes, awaitsJob);
      if (obstacle) obstacles.push(obstacle);
      else pending.delete(path);
    }
    if (obstacles[0]) await task.report(`waiting: ${obstacles[0].split(": ")[0]}`);
    return { obstacles, hasProgressed: pending.size < count };
  };
  if (pending.size === 0) return [];
  const collections = unique([...pending].map((path) => posix.dirname(path))).map((path): [string] => [path]);
  const { obstacles } = await watching(api, collections, (pause) =>
    readUntil(
      task,
      milliseconds(task.timeouts.command),
      look,
      (seen) => seen.obstacles.length === 0 || (seen.hasProgressed && "progress"),
      pause,
    ),
  );
  if (obstacles.length > 0) throw rollOut.error(obstacles.join("\n"));
  return rollOut.excused;
}
