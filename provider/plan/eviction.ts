import { isMirrorPod, type Pod } from "./objects";

const belongsToDaemonSet = ({ metadata }: Pod): boolean =>
  metadata.ownerReferences?.some(({ kind, controller }) => controller && kind === "DaemonSet") ?? false;

/** A silent kubelet never confirms that a pod has ended, so there it is enough that its deletion has begun. */
export const podsToDrain = (pods: Pod[], isNodeSilent: boolean): Pod[] =>
  pods.filter(
    (pod) => !isMirrorPod(pod) && !belongsToDaemonSet(pod) && !(isNodeSilent && pod.metadata.deletionTimestamp),
  );

export const losesLocalData = ({ spec, status }: Pod): boolean =>
  !["Succeeded", "Failed"].includes(status.phase ?? "") && (spec.volumes?.some(({ emptyDir }) => emptyDir) ?? false);
