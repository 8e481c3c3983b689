import { CONTROL_PLANE_LABEL } from "../config/settings";
import { POOL_ANNOTATION } from "../stored/names";
import { isCordonedByUs, isMarked, isNetworkPending, isReady, isStarting, type KubeNode } from "./objects";

export type Budget = number | string;

/** A percentage rounds down. */
export const countOf = (budget: Budget, total: number): number =>
  typeof budget === "number" ? budget : Math.floor((parseFloat(budget) * total) / 100);

/** But never to nothing. */
export const budgetSize = (budget: Budget, workers: number): number => Math.max(1, countOf(budget, workers));

/** One that has joined and awaits its pod network has never served, so it is not missed. */
const isDown = (node: KubeNode): boolean =>
  (!isReady(node) && !(isNetworkPending(node) && isStarting(node))) || isCordonedByUs(node);

export interface BudgetRequest {
  name: string;
  /** Workers outside any pool share one budget. */
  pool?: string;
  maxUnavailable: Budget;
  /** Down or not, these are on their way out, and are not missed. */
  isLeaving?: (name: string) => boolean;
}

/** The workers that use up the budget, or nothing if the one named may be disturbed now. One that is down anyway always may. */
export function budgetHolders(
  { name, pool, maxUnavailable, isLeaving }: BudgetRequest,
  nodes: KubeNode[],
  inProgress: string[],
): string[] | undefined {
  // Those that the program has never listed are not its business, dead or alive.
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
