// Which pods a drain evicts: those that `kubectl drain --force --ignore-daemonsets` would.
import { isMirrorPod, type Pod } from "./objects";

const hasEnded = ({ status }: Pod): boolean => ["Succeeded", "Failed"].includes(status.phase ?? "");

const belongsToDaemonSet = ({ metadata }: Pod): boolean =>
  metadata.ownerReferences?.some(({ kind, controller }) => controller && kind === "DaemonSet") ?? false;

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
  !hasEnded(pod) &&
  !pod.metadata.deletionTimestamp &&
  !pod.metadata.ownerReferences?.some(({ controller }) => controller);

export const losesLocalData = (pod: Pod): boolean =>
  !hasEnded(pod) && (pod.spec.volumes?.some(({ emptyDir }) => emptyDir) ?? false);
