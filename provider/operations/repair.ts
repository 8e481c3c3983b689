// A node's health check, and the remediations.
import { milliseconds } from "../config/values/duration";
import type { HealthCheck } from "../config/health-check";
import { RECORD_DIR } from "../stored/paths";
import { HostError } from "../errors";
import { budgetSize } from "../plan/budget";
import {
  decideRepair,
  type Decision,
  type Health,
  healthGroup,
  judgeHealth,
  judgeNode,
  type Tried,
} from "../plan/health";
import { isNetworkPending, isReady, isSilent, type KubeNode } from "../plan/objects";
import { joinRefusal } from "../plan/quorum";
import { sh } from "../scripts/script";
import { pollUntil } from "../runtime/waiting";
import { BudgetSpentError, withinBudget } from "../phases/budget";
import { Etcd } from "../clients/etcd";
import { readStateConfigMap } from "../clients/state-config-maps";
import { rebootOnce } from "../os/reboot";
import { readMachine } from "../runtime/machine-record";
import { begin, converge } from "../runtime/step";
import { hasEtcdMember, isControlPlane, type MemberContext } from "../clients/node-context";
import { backInServiceOnFailure, uncordonIfWeCordoned } from "../phases/cordon";
import { drain } from "../phases/drain";
import { convergeMember } from "./reconcile";
import { forgetNode, nodeOf } from "../components/node-object";
import { checkIsNotEndpoint, removeNode, throughSurvivors } from "./remove";
import { awaitServing, checkQuorum, freshnessTest } from "../phases/serving";

const REBOOT_MARKER = `${RECORD_DIR}/repair-reboot`;
/** A refresh judges every node at once, and they share what they read. */
const SHARED_MS = 1000;

interface Sight {
  nodes: KubeNode[];
  groups: Record<string, string[]>;
  now: number;
}
const sights = new Map<string, { at: number; sight: Promise<Sight> }>();

async function look({ api }: MemberContext): Promise<Sight> {
  const [{ body, date }, groups = {}] = await Promise.all([
    api.request<{ items: KubeNode[] }>({ method: "GET", path: "/api/v1/nodes" }),
    readStateConfigMap(api, "health"),
  ]);
  return { nodes: body.items, groups, now: date.getTime() };
}

/** Needs only the API, and not the machine. */
export async function observeHealth(context: MemberContext): Promise<Health | undefined> {
  const { clusterId, machine, role, settings } = context;
  if (!settings.healthCheck || settings.paused) return undefined;
  if (Date.now() - (sights.get(clusterId)?.at ?? 0) >= SHARED_MS)
    sights.set(clusterId, { at: Date.now(), sight: look(context) });
  const { nodes, groups, now } = await sights.get(clusterId)!.sight;
  const { nodeName } = machine.identity;
  const group = groups[healthGroup(role, settings.pool)];
  // Until the Fleet has listed it, there would be no circuit breaker.
  return group?.includes(nodeName) ? judgeHealth(nodeName, group, nodes, settings.healthCheck, now) : undefined;
}

/** A stopped kubelet or a missing Node is the health check's to decide about. With no API it cannot, and mending goes ahead. */
export async function isLeftToHealthCheck(context: MemberContext): Promise<boolean> {
  const { remote, api, settings } = context;
  if (!settings.healthCheck || (await readMachine(remote)).membership !== "member" || !(await api.isUp())) return false;
  return !(await nodeOf(context)) || remote.test(sh`[ "$(systemctl is-active kubelet)" = inactive ]`);
}

async function restart(context: MemberContext): Promise<void> {
  await begin(context.remote, "restart containerd and the kubelet");
  if (!(await nodeOf(context))) await forgetNode(context);
  await context.remote.attempt(sh`systemctl restart containerd || true; systemctl restart kubelet`);
}

async function reboot(context: MemberContext): Promise<void> {
  const { remote } = context;
  const node = await nodeOf(context);
  if (!node) await forgetNode(context);
  // A silent kubelet would stop no pod.
  else if (!isSilent(node)) await backInServiceOnFailure(context, () => drain(context));
  await backInServiceOnFailure(context, () => checkQuorum(context));
  await remote.run("reboot", sh`rm -f ${REBOOT_MARKER}`);
  await rebootOnce(remote, REBOOT_MARKER);
}

/** Ends early if the kubelet has stopped again, or keeps crashing. */
async function outcome(
  context: MemberContext,
  check: HealthCheck,
): Promise<"healthy" | "awaits its network" | "unhealthy"> {
  const { remote } = context;
  const isFresh = await freshnessTest(context);
  let seen: Awaited<ReturnType<typeof outcome>> = "unhealthy";
  await pollUntil(
    milliseconds(remote.task.timeouts.retry),
    async () => {
      const node = await nodeOf(context);
      if (node && isFresh(node) && !judgeNode(node, check, 0)) seen = "healthy";
      else if (node && isFresh(node) && isNetworkPending(node) && judgeNode(node, check, 0)?.isStarting)
        seen = "awaits its network";
      const isHopeless = sh`systemctl is-active kubelet | grep -Eq '^(inactive|failed)' || [ "$(systemctl show kubelet -p NRestarts --value)" -ge 5 ]`;
      return seen !== "unhealthy" || (await remote.test(isHopeless)) ? undefined : "unhealthy";
    },
    1000,
  );
  return seen;
}

/** By cluster and group: how many nodes in service this run has reset. They have no pod network until its end. */
const rejoins = new Map<string, number>();

async function checkMayRejoin(context: MemberContext, { total }: Health): Promise<void> {
  const { remote, api, machine, clusterId, role, settings } = context;
  const { nodeIp } = machine.identity;
  if (isControlPlane(context)) {
    await throughSurvivors(context);
    checkIsNotEndpoint(context);
  }
  if (hasEtcdMember(context)) {
    const etcd = new Etcd(api.controlPlanes);
    await etcd.checkMayLeave(remote.label, nodeIp);
    const refusal = joinRefusal((await etcd.members()).filter(({ ip }) => ip !== nodeIp));
    if (refusal) throw new HostError(remote.label, refusal);
  }
  const node = await nodeOf(context);
  if (!node || !isReady(node)) return;
  const key = `${clusterId} ${healthGroup(role, settings.pool)}`;
  const count = rejoins.get(key) ?? 0;
  if (count >= budgetSize(settings.maxUnavailable, total))
    throw remote.error("must wait", "others have just joined again", "The next `pulumi up --refresh` repairs it.");
  rejoins.set(key, count + 1);
}

async function remedy(context: MemberContext, nodeId: string, repair: NonNullable<Decision["repair"]>): Promise<void> {
  if (repair === "rejoin") {
    await removeNode(context, "to be repaired");
    return void (await convergeMember(context, nodeId));
  }
  await (repair === "restart" ? restart : reboot)(context);
}

export interface RepairState {
  health?: Health;
  tried?: Tried;
}

/** Judges the node again, and repairs it if that is still called for. */
export async function repairNode(
  context: MemberContext,
  nodeId: string,
  tried: Tried | undefined,
): Promise<RepairState> {
  const { remote, settings } = context;
  const check = settings.healthCheck!;
  const judge = async (): Promise<RepairState & Partial<Decision>> => {
    const health = await observeHealth(context);
    return { health, tried: health && tried, ...decideRepair(health, check, tried) };
  };
  // A failure would keep the nodes after it from their own repairs, which may be what this one waits for.
  const forgo = async ({ message }: HostError): Promise<RepairState> => {
    await remote.task.warn(`Not repaired. ${message}`);
    return { health: await observeHealth(context), tried };
  };
  const attempt = async (): Promise<RepairState> => {
    // Its turn may have been long in coming.
    const { repair, message, ...standing } = await judge();
    if (!repair) {
      if (message) await remote.task.warn(`${remote.label} ${message}`);
      return standing;
    }
    try {
      await (repair === "rejoin" ? checkMayRejoin(context, standing.health!) : checkQuorum(context));
    } catch (error) {
      if (error instanceof HostError) return forgo(error);
      throw error;
    }
    await remedy(context, nodeId, repair);
    const seen = await outcome(context, check);
    if (seen === "unhealthy") {
      await remote.task.warn(
        `${remote.label} is still unhealthy after a ${repair}, which is not tried again. See \`journalctl -u kubelet\` there.`,
      );
      return { health: standing.health, tried: { remediation: repair, awaitsNetwork: false } };
    }
    await awaitServing(context);
    await converge(remote, [uncordonIfWeCordoned(context)]);
    return seen === "healthy" ? {} : { tried: { remediation: repair, awaitsNetwork: true } };
  };
  return remote
    .exclusively(async () => ((await judge()).repair ? withinBudget(context, attempt) : attempt()))
    .catch((error: Error) => (error instanceof BudgetSpentError ? forgo(error) : Promise.reject(error)));
}
