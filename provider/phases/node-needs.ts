// How a member's files, static pods and kubelet differ from the program, and what mending that would disturb.
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { restartContainerd, runtimeNeeds } from "../components/container-runtime";
import { kubeletNeeds } from "../components/kubelet-config";
import type { RenderedPod } from "../components/static-pod-rendering";
import { podNeeds } from "../components/static-pods";
import { fileNeeds } from "../components/user-files";
import type { PodComponent } from "../config/values/components";
import { unique } from "../config/values/objects";
import type { Effect } from "../plan/actions";
import type { FlagsByProgram } from "../plan/node-change";
import type { Need, Part } from "../runtime/transaction";

export const RESTART_CONTAINERD: Part = {
  action: "restart containerd",
  apply: restartContainerd,
  undo: restartContainerd,
};

export interface Needs extends Need {
  /** What `parts` disturb. */
  effects: Effect[];
  /** What the parts that were left out would disturb, and how the node differs for want of them. */
  left: { effects: Effect[]; differences: string[] };
  foreign: FlagsByProgram;
  /** Paths that have left `files`. */
  dropped: string[];
  /** None on a worker. */
  pods: RenderedPod[];
}

type Mending = Need & { effects: Effect[] };

const NOTHING: Mending = { differences: [], parts: [], effects: [] };

/** An API server restarts with its etcd. To start a pod whose manifest is missing disturbs nothing. */
const effectsOfRestart = (restarted: PodComponent, pods: RenderedPod[]): Effect[] =>
  pods
    .filter(
      ({ component, live }) => live && (component === restarted || (restarted === "etcd" && component === "apiServer")),
    )
    .map(({ component }) => component);

/** Leaves out the parts that would disturb more than `allowed`. */
export async function observeNeeds(context: MemberContext, allowed: readonly Effect[]): Promise<Needs> {
  const [runtime, files, ofPods, kubelet] = await Promise.all([
    runtimeNeeds(context),
    fileNeeds(context),
    isControlPlane(context) ? podNeeds(context) : undefined,
    kubeletNeeds(context),
  ]);
  const isAllowed = ({ effects }: Pick<Mending, "effects">): boolean => effects.every((one) => allowed.includes(one));
  const restarts = (ofPods?.restarts ?? []).map((restart) => ({
    ...restart,
    effects: effectsOfRestart(restart.component, ofPods?.pods ?? []),
  }));
  const all: Mending[] = [
    { ...files, effects: [] },
    runtime.parts.length > 0 ? { ...runtime, effects: ["drain", "runtime"] } : NOTHING,
    files.restarts.has("containerd") ? { ...NOTHING, parts: [RESTART_CONTAINERD], effects: ["containerd"] } : NOTHING,
    ...restarts,
    { ...NOTHING, parts: ofPods?.recording(restarts.filter(isAllowed).map(({ component }) => component)) ?? [] },
    // kubeadm asks the API for the kubelet's configuration, so that comes after the pods.
    kubelet.differences.length > 0 || files.restarts.has("kubelet")
      ? { ...kubelet, effects: kubelet.needsDrain ? ["drain", "kubelet"] : ["kubelet"] }
      : NOTHING,
  ];
  // Any restart may be the one that a file needs, or may need that file. So with files, all goes or nothing does.
  const taken = files.parts.length > 0 && !all.every(isAllowed) ? [] : all.filter(isAllowed);
  const left = all.filter((one) => !taken.includes(one));
  return {
    differences: taken.flatMap(({ differences }) => differences),
    parts: taken.flatMap(({ parts }) => parts),
    effects: unique(taken.flatMap(({ effects }) => effects)),
    left: {
      effects: unique(left.flatMap(({ effects }) => effects)),
      differences: left.flatMap(({ differences }) => differences),
    },
    dropped: files.dropped,
    pods: ofPods?.pods ?? [],
    foreign: { ...ofPods?.foreign, ...(kubelet.foreign.length > 0 && { kubelet: kubelet.foreign }) },
  };
}
