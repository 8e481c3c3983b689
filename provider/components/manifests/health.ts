// Whether the pods of CoreDNS, kube-proxy, the network and the Addons work. No `pulumi up` can mend that, so it is not drift.
import { Api } from "../../clients/kubernetes";
import { HostError } from "../../errors";
import { isSilent } from "../../plan/objects";
import { ailmentOf } from "../../plan/pod-failures";
import { jobFailure, rollOutObstacle, workloadSchema } from "../../plan/workloads";
import { inBatches } from "../../runtime/concurrency";
import { isWorkloadPath } from "./roll-out";
import { lastWarning, podsOf } from "./workload-pods";

const WORKLOADS_AT_ONCE = 8;

async function problemOf(api: Api, path: string): Promise<HostError[]> {
  const workload = await api.get(path, workloadSchema);
  const obstacle = workload && rollOutObstacle(workload, 0);
  if (!obstacle) return [];
  const [{ all, current, controller }, nodes] = await Promise.all([podsOf(api, path, workload), api.nodes()]);
  // A node that is down is a problem of its own.
  const down = nodes.filter(isSilent).map(({ metadata }) => metadata.name);
  const pods = workload.kind === "Job" ? [] : all.filter(({ spec }) => !down.includes(spec.nodeName ?? ""));
  const { kind, metadata } = workload;
  const because =
    jobFailure(workload) ??
    pods.map((pod) => ailmentOf(pod, api.task.run.now())).find(Boolean) ??
    (controller &&
      current.length === 0 &&
      (await lastWarning(api, metadata.namespace, controller.uid, "FailedCreate")));
  const next = `See \`kubectl -n ${metadata.namespace} describe ${kind.toLowerCase()} ${metadata.name}\`, and its pods' logs.`;
  return because ? [new HostError(api.controlPlanes.label, { problem: obstacle, because, next })] : [];
}

/** One that is missing is drift. */
export const workloadProblems = async (api: Api, paths: string[]): Promise<HostError[]> =>
  (await inBatches(paths.filter(isWorkloadPath), WORKLOADS_AT_ONCE, (path) => problemOf(api, path))).flat();

export async function warnOfWorkloads(api: Api, paths: string[]): Promise<void> {
  for (const { message } of await workloadProblems(api, paths)) await api.task.warn(message);
}
