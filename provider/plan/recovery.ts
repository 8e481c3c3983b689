// Whether a workload is as available as it was before a drain.
import type { Disturbed } from "../stored/cluster-objects";
import { isNetworkPending, isReady, isSilent, type KubeNode, type Pod } from "./objects";
import { containerFailure, whyUnscheduled } from "./pod-failures";

/** What a workload shows now. `wanted` is unset for a kind of controller that Kubernetes does not have itself. */
export interface Availability {
  available: number;
  wanted?: number;
  /** Those of its pods that are not ready, nor on their way out. */
  unready: Pod[];
}

/** A pod that was not ready served nobody, and one that runs to completion may never come back. */
export const isServing = (pod: Pod): boolean =>
  isReady(pod) && !pod.metadata.deletionTimestamp && pod.spec.restartPolicy === "Always";

/** `now` is unset for a workload that has been deleted. One that has been scaled down needs only what it wants. */
export function hasRecovered({ available: before }: Disturbed, now: Availability | undefined): boolean {
  if (!now) return true;
  const { available, wanted = available + now.unready.length } = now;
  return available >= Math.min(before, wanted);
}

export const hasNowhereToGo = ({ unready }: Availability): boolean =>
  unready.length > 0 && unready.every(whyUnscheduled);

/** No pod can then become ready, wherever it is scheduled. A run that deletes the CniConfig does so before it removes nodes. */
export const hasNoPodNetwork = (nodes: KubeNode[]): boolean =>
  nodes.some(isNetworkPending) && nodes.every((node) => isNetworkPending(node) || isSilent(node));

export function describeShortfall(
  { kind, namespace, name, available: before }: Disturbed,
  { available, unready }: Availability,
  lacksNetwork: boolean,
): string {
  const cause = lacksNetwork
    ? "no node has a pod network"
    : unready.map((pod) => containerFailure(pod)?.text ?? whyUnscheduled(pod)).find(Boolean);
  return `${kind} ${namespace}/${name} has ${available} available pods, and had ${before}${cause ? `: ${cause}` : ""}`;
}

/** A drain that is repeated finds fewer pods available than the first did. */
export const withHighestCounts = (all: Disturbed[]): Disturbed[] => [
  ...new Map(all.toSorted((a, b) => a.available - b.available).map((one) => [one.uid, one])).values(),
];
