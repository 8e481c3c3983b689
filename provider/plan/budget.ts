import { CONTROL_PLANE_LABEL } from "../config/settings";
import { isNetworkPending, isReady, type KubeNode } from "./objects";

export type Budget = number | string;

/** A percentage rounds down, but never to nothing. */
export const budgetSize = (budget: Budget, workers: number): number =>
  typeof budget === "number" ? budget : Math.max(1, Math.floor((parseFloat(budget) * workers) / 100));

/** One that has joined and awaits its pod network has never served, so it is not missed. */
const isDown = (node: KubeNode): boolean => !isReady(node) && !isNetworkPending(node);

/** The workers that use up the budget, or nothing if `name` may be disturbed now. One that is down anyway always may. */
export function budgetHolders(
  budget: Budget,
  nodes: KubeNode[],
  inProgress: string[],
  name: string,
): string[] | undefined {
  const workers = nodes.filter(({ metadata }) => !(CONTROL_PLANE_LABEL in (metadata.labels ?? {})));
  const down = workers.filter(isDown).map(({ metadata }) => metadata.name);
  const holders = [...new Set([...inProgress, ...down])];
  return down.includes(name) || holders.length < budgetSize(budget, workers.length) ? undefined : holders;
}
