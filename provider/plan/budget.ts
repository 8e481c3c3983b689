import { CONTROL_PLANE_LABEL } from "../config/settings";
import { POOL_ANNOTATION } from "../stored/names";
import { isCordonedByUs, isMarked, isNetworkPending, isReady, isStarting, type KubeNode, zoneOf } from "./objects";

export type Budget = number | string;

/** A percentage rounds down. */
export const countOf = (budget: Budget, total: number): number =>
  typeof budget === "number" ? budget : Math.floor((parseFloat(budget) * total) / 100);

/** The number of workers that may be unavailable, which is at least 1. */
export const budgetSize = (budget: Budget, workers: number): number => Math.max(1, countOf(budget, workers));

/** A new Node that still waits for its pod network has never run workloads, so it does not count as down. */
const isDown = (node: KubeNode): boolean =>
  (!isReady(node) && !(isNetworkPending(node) && isStarting(node))) || isCordonedByUs(node);

export interface BudgetRequest {
  name: string;
  /** Workers outside any pool share one budget. */
  pool?: string;
  maxUnavailable: Budget;
  /** Nodes that are being removed do not count against the budget, even if they are down. */
  isLeaving?: (name: string) => boolean;
}

/**
 * The workers that use up the budget, or undefined if the worker `name` may be disrupted now. A worker that is already
 * down may always be disrupted.
 */
export function budgetHolders(
  { name, pool, maxUnavailable, isLeaving }: BudgetRequest,
  nodes: KubeNode[],
  inProgress: string[],
): string[] | undefined {
  // Nodes that no Pulumi program has managed do not count, whether they are up or down.
  const workers = nodes
    .filter(isMarked)
    .filter(
      ({ metadata: { labels = {}, annotations = {} } }) =>
        !(CONTROL_PLANE_LABEL in labels) && annotations[POOL_ANNOTATION] === pool,
    );
  const down = workers.filter(isDown).map(({ metadata }) => metadata.name);
  if (down.includes(name) || !nodes.some(({ metadata }) => metadata.name === name)) return undefined;
  const holders = [...new Set([...inProgress, ...down.filter((other) => !isLeaving?.(other))])];
  return holders.length < budgetSize(maxUnavailable, workers.length) ? undefined : holders;
}

/** The Nodes of other zones that a run has taken out of service, in any pool. A node with no zone waits for none. */
export function otherZonesOut(name: string, nodes: KubeNode[], inProgress: string[]): string[] {
  const own = nodes.find(({ metadata }) => metadata.name === name);
  if (!own || !zoneOf(own) || isDown(own)) return [];
  return nodes
    .filter((node) => (zoneOf(node) ?? zoneOf(own)) !== zoneOf(own))
    .filter((node) => isCordonedByUs(node) || inProgress.includes(node.metadata.name))
    .map(({ metadata }) => metadata.name);
}
