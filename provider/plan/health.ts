// Whether a Node is healthy, and whether it may be repaired.
import type { HealthCheck, Remediation } from "../config/health-check";
import { milliseconds } from "../config/values/duration";
import { countOf } from "./budget";
import { isStarting, type KubeNode } from "./objects";

export interface Unhealthiness {
  reason: string;
  /** The condition has outlasted its timeout. Until then the node is not repaired, but counts towards maxUnhealthy. */
  isDue: boolean;
  /** The Node has never been Ready. */
  isStarting: boolean;
}

export interface Health extends Unhealthiness {
  /** `unhealthy` and `total` count the nodes in the same health check group. */
  unhealthy: number;
  total: number;
}

/** A repair after which the node was not seen to be healthy. */
export interface Tried {
  remediation: Remediation;
  /** The node has rejoined and cannot be Ready until its pod network is, so a later run judges the repair. */
  awaitsNetwork: boolean;
}

/** Undefined for a healthy Node. `now` is by the cluster's clock. */
export function judgeNode(node: KubeNode | undefined, check: HealthCheck, now: number): Unhealthiness | undefined {
  if (!node) return { reason: "its Node is gone", isDue: true, isStarting: false };
  const isPast = (since: string | undefined, timeout: string): boolean =>
    Date.parse(since ?? "") + milliseconds(timeout) < now;
  if (isStarting(node)) {
    const timeout = check.nodeStartupTimeout;
    const isDue = milliseconds(timeout) > 0 && isPast(node.metadata.creationTimestamp, timeout);
    return { reason: `it has not become Ready within ${timeout}`, isDue, isStarting: true };
  }
  const verdicts = check.unhealthyConditions.flatMap(({ type, status, timeout }) => {
    const found = node.status.conditions?.find((condition) => condition.type === type && condition.status === status);
    const reason = `${type} has been ${status} since ${found?.lastTransitionTime}`;
    return found ? [{ reason, isDue: isPast(found.lastTransitionTime, timeout), isStarting: false }] : [];
  });
  return verdicts.find(({ isDue }) => isDue) ?? verdicts[0];
}

/** `targets` are the names of the Nodes that are checked together with the one called `name`. */
export function judgeHealth(
  name: string,
  targets: string[],
  nodes: KubeNode[],
  check: HealthCheck,
  now: number,
): Health | undefined {
  const byName = new Map(nodes.map((node) => [node.metadata.name, node]));
  const own = judgeNode(byName.get(name), check, now);
  if (!own) return undefined;
  const all = [...new Set([name, ...targets])];
  return { ...own, unhealthy: all.filter((one) => judgeNode(byName.get(one), check, now)).length, total: all.length };
}

function trippedLimit({ unhealthy, total }: Health, { unhealthyRange, maxUnhealthy }: HealthCheck): string | undefined {
  if (!unhealthyRange) return unhealthy > countOf(maxUnhealthy, total) ? `maxUnhealthy is ${maxUnhealthy}` : undefined;
  const { min, max } = unhealthyRange;
  return unhealthy < min || unhealthy > max ? `unhealthyRange is ${min} to ${max}` : undefined;
}

const REPAIRS = {
  restart: "restarts its containerd and kubelet",
  reboot: "reboots it",
  rejoin: "drains and resets it, and joins it again",
};

export interface Decision {
  repair?: keyof typeof REPAIRS;
  message: string;
}

/** Undefined unless the node has been unhealthy for longer than its timeout. */
export function decideRepair(
  health: Health | undefined,
  check: HealthCheck | undefined,
  tried?: Tried,
): Decision | undefined {
  if (!check || !health?.isDue) return undefined;
  const { remediation } = check;
  const problem = `is unhealthy: ${health.reason}.`;
  if (remediation === "report") return { message: `${problem} Look at it, or set healthCheck.remediation.` };
  const limit = trippedLimit(health, check);
  if (limit)
    return {
      message: `${problem} It is not repaired, since ${health.unhealthy} of ${health.total} are unhealthy and ${limit}.`,
    };
  if (tried?.remediation === remediation)
    return {
      message: `${problem} A ${remediation} did not help, and is not tried again. Fix it by hand, or choose another remediation.`,
    };
  return { repair: remediation, message: `${problem} \`pulumi up\` ${REPAIRS[remediation]}.` };
}

/** Forgets the last repair once the node has been healthy, so that it may be repaired again. */
export const stillTried = (tried: Tried | undefined, health: Health | undefined): Tried | undefined =>
  health && (health.isStarting || !tried?.awaitsNetwork) ? tried : undefined;

/** Nodes are checked together with the other control planes, their pool, or the other workers outside any pool. */
export const healthGroup = (role: string, pool: string | undefined): string =>
  pool && role === "worker" ? `pool ${pool}` : role;
