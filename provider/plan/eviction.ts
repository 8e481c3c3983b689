// Which pods a drain evicts: those that `kubectl drain --force --ignore-daemonsets` would.
import { controllerOf, isMirrorPod, type Pod } from "./objects";

export const hasEnded = ({ status }: Pod): boolean => ["Succeeded", "Failed"].includes(status.phase ?? "");

const belongsToDaemonSet = (pod: Pod): boolean => controllerOf(pod)?.kind === "DaemonSet";

/** Where the kubelet cannot confirm that a pod has ended, it is enough that its deletion has begun. */
export const podsToDrain = (pods: Pod[], cannotConfirm: boolean): Pod[] =>
  pods.filter(
    (pod) =>
      !isMirrorPod(pod) &&
      (!belongsToDaemonSet(pod) || hasEnded(pod)) &&
      !(cannotConfirm && pod.metadata.deletionTimestamp),
  );

/** Nothing would make such a pod again. */
export const hasNoController = (pod: Pod): boolean =>
  !hasEnded(pod) && !pod.metadata.deletionTimestamp && !controllerOf(pod);

export const losesLocalData = (pod: Pod): boolean =>
  !hasEnded(pod) && (pod.spec.volumes?.some(({ emptyDir }) => emptyDir) ?? false);

/** A drain evicts `first`, waits for `finishing` to complete, and then evicts `last`. */
export type DrainGroups = Record<"first" | "finishing" | "last", Pod[]>;

export const evictedOf = ({ first, last }: DrainGroups): Pod[] => [...first, ...last];

/** `selected` has the UIDs of the pods that each list of selectors matches. `skip` wins, and then `letFinish`. */
export function drainGroups(pods: Pod[], selected: Record<"skip" | "letFinish" | "last", string[]>): DrainGroups {
  const groups: DrainGroups = { first: [], finishing: [], last: [] };
  for (const pod of pods.filter(({ metadata }) => !selected.skip.includes(metadata.uid))) {
    const { uid } = pod.metadata;
    groups[selected.letFinish.includes(uid) ? "finishing" : selected.last.includes(uid) ? "last" : "first"].push(pod);
  }
  return groups;
}
