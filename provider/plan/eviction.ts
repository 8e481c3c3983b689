import { isMirrorPod, type Pod } from "./objects";

const belongsToDaemonSet = ({ metadata }: Pod): boolean =>
  metadata.ownerReferences?.some(({ kind, controller }) => controller && kind === "DaemonSet") ?? false;

/** Where the kubelet cannot confirm that a pod has ended, it is enough that its deletion has begun. */
export const podsToDrain = (pods: Pod[], cannotConfirm: boolean): Pod[] =>
  pods.filter(
    (pod) => !isMirrorPod(pod) && !belongsToDaemonSet(pod) && !(cannotConfirm && pod.metadata.deletionTimestamp),
  );

export const losesLocalData = ({ spec, status }: Pod): boolean =>
  !["Succeeded", "Failed"].includes(status.phase ?? "") && (spec.volumes?.some(({ emptyDir }) => emptyDir) ?? false);
