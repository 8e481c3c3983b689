// The phases of repairing an unhealthy node.
import { Etcd } from "../clients/etcd";
import { hasEtcdMember, hasHostEtcd, isControlPlane, type MemberContext } from "../clients/node-context";
import { refuseToJoin } from "../components/host-etcd";
import { forgetNode, nodeOf } from "../components/node-object";
import type { HealthCheck } from "../config/health-check";
import { milliseconds } from "../config/values/duration";
import { HostError } from "../errors";
import { rebootOnce } from "../os/reboot";
import { budgetSize } from "../plan/budget";
import { type Health, healthGroup, judgeNode } from "../plan/health";
import { isNetworkPending, isReady, isSilent } from "../plan/objects";
import { joinRefusal } from "../plan/quorum";
import { perRun } from "../runtime/run";
import { begin } from "../runtime/step";
import { readUntil } from "../runtime/waiting";
import { sh } from "../scripts/script";
import { RECORD_DIR } from "../stored/paths";
import { drain } from "./drain";
import { inheritanceOf } from "./joining";
import { checkIsNotEndpoint, throughSurvivors } from "./removal";
import { freshnessTest } from "./serving";

const REBOOT_MARKER = `${RECORD_DIR}/repair-reboot`;
export async function restartServices(context: MemberContext): Promise<void> {
  await begin(context.remote, "restart containerd and the kubelet");
  if (!(await nodeOf(context))) await forgetNode(context);
  await context.remote.attempt(sh`systemctl restart containerd || true; systemctl restart kubelet`);
}

/** By cluster and group: how many Ready nodes this run has rejoined. They have no pod network until the run ends. */
const rejoinCounts = perRun(() => new Map<string, number>());

export async function checkMayRejoin(context: MemberContext, { total }: Health): Promise<void> {
  const { remote, api, machine, clusterId, role, settings } = context;
  const { nodeIp } = machine.identity;
  if (isControlPlane(context)) {
    const survivors = await throughSurvivors(context);
    checkIsNotEndpoint(context);
    // Whatever would refuse the join must do so before the machine is erased.
    await inheritanceOf(context, await survivors.api.readyControlPlane());
  }
  if (hasHostEtcd(context)) refuseToJoin(remote);
  if (hasEtcdMember(context)) {
    const etcd = new Etcd(api.controlPlanes);
    await etcd.checkMayLeave(remote.label, nodeIp);
    const refusal = joinRefusal((await etcd.members()).filter(({ ip }) => ip !== nodeIp));
    if (refusal) throw new HostError(remote.label, refusal);
  }
  const node = await nodeOf(context);
  if (!node || !isReady(node)) return;
  const key = `${clusterId} ${healthGroup(role, settings.pool)}`;
  const rejoins = rejoinCounts(remote.task.run);
  const count = rejoins.get(key) ?? 0;
  if (count >= budgetSize(settings.maxUnavailable, total))
    throw remote.error(
      "must wait",
      "this run has already rejoined as many nodes as maxUnavailable allows",
      "The next `pulumi up --refresh` repairs it.",
    );
  rejoins.set(key, count + 1);
}

/** A kubelet that has stopped reporting would stop no pod, so its Node is not drained. */
export async function drainIfAlive(context: MemberContext): Promise<void> {
  const node = await nodeOf(context);
  if (!node) await forgetNode(context);
  else if (!isSilent(node)) await drain(context);
}

export async function rebootAfresh({ remote }: MemberContext): Promise<void> {
  await remote.run("reboot", sh`rm -f ${REBOOT_MARKER}`);
  await rebootOnce(remote, REBOOT_MARKER);
}

export type Recovery = "healthy" | "awaits its network" | "unhealthy";

/** Ends early if the kubelet has stopped again, or keeps crashing. */
export async function awaitRecovery(context: MemberContext, check: HealthCheck): Promise<Recovery> {
  const { remote } = context;
  const isFresh = await freshnessTest(context);
  const kubeletHasFailed = sh`systemctl is-active kubelet | grep -Eq '^(inactive|failed)' || [ "$(systemctl show kubelet -p NRestarts --value)" -ge 5 ]`;
  const observe = async (): Promise<Recovery | undefined> => {
    const node = await nodeOf(context);
    if (node && isFresh(node)) {
      const problem = judgeNode(node, check, 0);
      if (!problem) return "healthy";
      if (problem.isStarting && isNetworkPending(node)) return "awaits its network";
    }
    return (await remote.test(kubeletHasFailed)) ? "unhealthy" : undefined;
  };
  return (
    (await readUntil(remote.task, milliseconds(remote.task.timeouts.retry), observe, Boolean, 1000)) ?? "unhealthy"
  );
}
