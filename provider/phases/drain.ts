// Cordons a Node, evicts its pods, and waits for its volumes to detach. kubectl cannot do this part: a drain must outlast the
// control plane that it goes through, and stop when its run is killed.
import { Api, podPath } from "../clients/kubernetes";
import { awaitControllers } from "../clients/liveness";
import type { MemberContext } from "../clients/node-context";
import { watching } from "../clients/watch";
import { isCheckPod } from "../components/network/check-endpoints";
import { watchingNode } from "../components/node-object";
import { isSameMachine } from "../config/machine";
import type { MemberSettings } from "../config/resource-inputs";
import { milliseconds, seconds } from "../config/values/duration";
import { RERUN } from "../errors";
import {
  drainGroups,
  type DrainGroups,
  evictedOf,
  hasEnded,
  hasNoController,
  losesLocalData,
  podsToDrain,
} from "../plan/eviction";
import { isNetworkPending, isReady, isSilent, type Pod, podName } from "../plan/objects";
import { onEach, together } from "../runtime/concurrency";
import { begin } from "../runtime/step";
import { type Pause, readUntil } from "../runtime/waiting";
import { cordon, excludeFromLoadBalancers } from "./cordon";
import { runHooks } from "./hooks";
import { awaitEarlierDrains, noteDisturbed } from "./workload-recovery";

const FORCED_END_MS = 60_000;

async function drainablePods(api: Api, nodeName: string): Promise<{ pods: Pod[]; cannotConfirm: boolean }> {
  const [node, pods] = await Promise.all([api.node(nodeName), api.podsOn(nodeName)]);
  // With its network removed, a kubelet stops a pod's containers and can never tear the pod down.
  const cannotConfirm = !node || isSilent(node) || isNetworkPending(node);
  return { pods: podsToDrain(pods, cannotConfirm), cannotConfirm };
}

/** The API judges the selectors, so that they mean just what they do to kubectl. */
export async function podsByGroup(api: Api, nodeName: string, drain: MemberSettings["drain"]): Promise<DrainGroups> {
  const matching = async (selectors: string[] = []): Promise<string[]> =>
    (await onEach(selectors, (one) => api.podsOn(nodeName, one))).flat().map(({ metadata }) => metadata.uid);
  const { pods, cannotConfirm } = await drainablePods(api, nodeName);
  const [skip, letFinish, last] = await together(
    matching(drain.skip),
    matching(cannotConfirm ? [] : drain.letFinish),
    matching(drain.last),
  );
  return drainGroups(pods, { skip, letFinish, last });
}

const groupsOf = ({ api, machine, settings }: MemberContext): Promise<DrainGroups> =>
  podsByGroup(api, machine.identity.nodeName, settings.drain);

/** A pod that tolerates the cordon may be replaced on the same node. Evicting that one too would never end. */
async function remainingOf({ api, machine }: MemberContext, groups: DrainGroups): Promise<DrainGroups> {
  const { pods } = await drainablePods(api, machine.identity.nodeName);
  const among = (listed: Pod[]): Pod[] =>
    pods.filter((pod) => listed.some(({ metadata }) => metadata.uid === pod.metadata.uid));
  return {
    first: among(groups.first),
    finishing: among(groups.finishing).filter((pod) => !hasEnded(pod)),
    last: among(groups.last),
  };
}

const allOf = (groups: DrainGroups): Pod[] => Object.values(groups).flat();

const watchingPods = <T>({ api, machine }: MemberContext, wait: (pause: Pause) => Promise<T>): Promise<T> =>
  watching(api, [["/api/v1/pods", { fieldSelector: `spec.nodeName=${machine.identity.nodeName}` }]], wait);

/** Requests the eviction once, and returns why the pod is still there. */
async function evict({ api, settings: { drain } }: MemberContext, pod: Pod): Promise<string> {
  const { name, namespace, uid, deletionTimestamp } = pod.metadata;
  if (deletionTimestamp) return "is still stopping";
  const deleteOptions = { preconditions: { uid }, gracePeriodSeconds: drain.gracePeriod && seconds(drain.gracePeriod) };
  const { status, cause, message } = await api.request({
    method: "POST",
    path: `${podPath(pod)}/eviction`,
    body: { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace }, deleteOptions },
    // 429: a PodDisruptionBudget blocks it. 500: two budgets select the pod. 403: its namespace is being deleted.
    expects: [403, 404, 409, 429, 500],
  });
  return status < 300 || status === 404 ? "is still stopping" : `cannot be evicted: ${cause ?? message}`;
}

async function force(context: MemberContext, listed: DrainGroups, obstacle: string): Promise<void> {
  const { remote, api } = context;
  await remote.task.warn(
    `${remote.label}: deleting pods that did not leave, as drain.onTimeout is "force":\n${obstacle}`,
  );
  for (const pod of allOf(await remainingOf(context, listed))) await api.delete(podPath(pod), pod.metadata.uid);
  await watchingPods(context, (pause) =>
    readUntil(
      remote.task,
      FORCED_END_MS * remote.task.slowness,
      () => remainingOf(context, listed),
      (left) => allOf(left).length === 0,
      pause,
    ),
  );
}

async function evictAll(context: MemberContext, listed: DrainGroups): Promise<void> {
  const { remote, settings } = context;
  const { timeout, onTimeout } = settings.drain;
  const evictOnce = async (): Promise<string | undefined> => {
    const { first, finishing, last } = await remainingOf(context, listed);
    const pods = first.length + finishing.length > 0 ? first : last;
    const held = [
      ...(await Promise.all(pods.map(async (pod) => `${podName(pod)} ${await evict(context, pod)}`))),
      ...finishing.map((pod) => `${podName(pod)} has not finished`),
    ];
    if (held.length === 0) return undefined;
    await remote.task.report(
      `${remote.label}: drain: ${held[0]}${held.length > 1 ? `, and ${held.length - 1} more` : ""}`,
    );
    return held.map((line) => `  - ${line}\n`).join("");
  };
  const obstacle = await watchingPods(context, (pause) =>
    readUntil(remote.task, milliseconds(timeout), evictOnce, (held) => !held, pause),
  );
  if (obstacle === undefined) return;
  if (onTimeout === "force") return force(context, listed, obstacle);
  throw remote.error(
    `cannot drain within ${timeout}`,
    obstacle,
    `The node stays in service. Make room for these pods or relax their budget, ${RERUN}`,
  );
}

async function awaitVolumes(context: MemberContext): Promise<void> {
  const { remote, api, machine, settings } = context;
  const { volumeDetachTimeout } = settings.drain;
  const listAttached = async (): Promise<string> => {
    const volumes = (await api.node(machine.identity.nodeName))?.status.volumesAttached ?? [];
    if (volumes.length > 0) await remote.task.report(`${remote.label}: wait for ${volumes.length} volumes to detach`);
    return volumes.map(({ name }) => name).join(", ");
  };
  const attached = await watchingNode(context, (pause) =>
    readUntil(remote.task, milliseconds(volumeDetachTimeout), listAttached, (names) => !names, pause),
  );
  // A DaemonSet's volume never detaches, so this cannot be an error.
  if (attached)
    await remote.task.warn(
      `${remote.label}: going on after ${volumeDetachTimeout} with volumes still attached: ${attached}.`,
    );
}

function refuseToLose({ remote }: MemberContext, pods: Pod[], why: string, next: string): void {
  if (pods.length > 0)
    throw remote.error("cannot drain", `${why}: ${pods.map(podName).join(", ")}`, `${next}, ${RERUN}`);
}

/** The pods of a Node that is not Ready must not hold up its repair or removal. */
async function checkNothingIsLost(context: MemberContext, pods: Pod[]): Promise<void> {
  const { deleteEmptyDirData, force: mayLosePods } = context.settings.drain;
  if (!deleteEmptyDirData)
    refuseToLose(
      context,
      pods.filter(losesLocalData),
      "drain.deleteEmptyDirData is false, and these pods have emptyDir volumes",
      "Save their data and delete them",
    );
  const unmanaged = mayLosePods ? [] : pods.filter(hasNoController).filter((pod) => !isCheckPod(pod));
  const node = unmanaged.length > 0 && (await context.api.node(context.machine.identity.nodeName));
  if (node && isReady(node))
    refuseToLose(
      context,
      unmanaged,
      "these pods have no controller, and would not come back",
      "Delete them, or give the node drain.force in a run that still lists it",
    );
}

/** Leaves the Node cordoned, also when it fails. */
export async function drain(context: MemberContext): Promise<void> {
  const { remote, settings } = context;
  const { enabled, loadBalancerDelay } = settings.drain;
  if (enabled) await awaitEarlierDrains(context);
  if (enabled) await checkNothingIsLost(context, evictedOf(await groupsOf(context)));
  await runHooks(context, "beforeDrain");
  const isLastControlPlane =
    context.role === "controlPlane" && context.declared.every((other) => isSameMachine(other, context.machine));
  if (settings.drain.excludeFromLoadBalancers && !isLastControlPlane) {
    await begin(remote, `leave load balancers, and wait ${loadBalancerDelay}`);
    await excludeFromLoadBalancers(context);
    await remote.task.run.sleep(milliseconds(loadBalancerDelay));
  }
  await begin(remote, enabled ? "drain" : "cordon");
  await cordon(context);
  if (enabled) {
    if (allOf(await groupsOf(context)).length > 0) await awaitControllers(context.api);
    const listed = await groupsOf(context);
    await checkNothingIsLost(context, evictedOf(listed));
    await noteDisturbed(context, evictedOf(listed));
    await evictAll(context, listed);
    await awaitVolumes(context);
  }
  await runHooks(context, "afterDrain");
}
