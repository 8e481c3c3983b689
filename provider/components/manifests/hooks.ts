// Runs the hooks that a chart's rendered manifests have, as Helm would.
import { Api } from "../../clients/kubernetes";
import { milliseconds } from "../../config/values/duration";
import { type KubeObject, objectName } from "../../config/values/manifests";
import { HostError, RERUN } from "../../errors";
import { endsWithItsEvent, type HookEvent, hooksOf, runsToCompletion } from "../../plan/life-cycle";
import { unversioned, withoutTimeToLive } from "../../plan/manifests";
import { podSchema } from "../../plan/objects";
import { FailureJudge } from "../../plan/pod-failures";
import { pollUntil } from "../../runtime/waiting";
import { applyObjects } from "./apply";
import { locator } from "./discovery";
import type { Owner } from "./owners";
import { deleteAndAwait, prune } from "./prune";
import { awaitRollOut } from "./roll-out";

async function awaitPod(api: Api, path: string, problem: string): Promise<void> {
  const { task } = api;
  const judge = new FailureJudge(task.slowness);
  const fail = (because: string): HostError =>
    new HostError(api.controlPlanes.label, {
      problem,
      because,
      next: `See \`kubectl describe\` and \`kubectl logs\` of it, ${RERUN}`,
    });
  const obstacle = await pollUntil(task, milliseconds(task.timeouts.command), async () => {
    const pod = await api.get(path, podSchema);
    if (!pod) throw fail("its pod has been deleted meanwhile");
    const failure = pod.status.phase === "Failed" ? "its pod has failed" : judge.lastingFailure(pod, task.run.now());
    if (failure) throw fail(failure);
    return pod.status.phase === "Succeeded" ? undefined : "its pod has not completed";
  });
  if (obstacle) throw fail(obstacle);
}

/** Helm makes every hook anew. Here only Jobs and Pods are, since another kind may hold data. */
export async function runHooks(api: Api, objects: KubeObject[], event: HookEvent, owner: Owner): Promise<void> {
  const locate = locator(api);
  const ended: string[] = [];
  for (const hook of hooksOf(objects, event)) {
    const former = runsToCompletion(hook) && (await locate(hook));
    if (former) await deleteAndAwait(api, former, owner.manager);
    const { path } = (await applyObjects(api, [withoutTimeToLive(hook)], owner))[0]!;
    const problem = `its ${event} hook ${objectName(hook)} did not complete`;
    if (hook.kind === "Pod") await awaitPod(api, path, problem);
    if (hook.kind === "Job") await awaitRollOut(api, [path], { problem });
    if (endsWithItsEvent(hook)) ended.push(path);
    else if (withoutTimeToLive(hook) !== hook) await applyObjects(api, [hook], owner);
  }
  const ours = await owner.claim([]);
  await prune(
    api,
    owner.manager,
    ended.filter((path) => ours.has(unversioned(path))),
  );
}
