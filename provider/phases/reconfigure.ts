// Brings a member's files, static pods and kubelet to what the program says, as one transaction.
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { restartContainerd, runtimeNeeds } from "../components/container-runtime";
import { spreadDns } from "../components/core-dns";
import { checkQuota } from "../components/etcd-space";
import { validateKubelet } from "../components/kubelet";
import { kubeletNeeds } from "../components/kubelet-config";
import { checkNoManifestCopies } from "../components/manifest-copies";
import { nodeOf } from "../components/node-object";
import { unshareResolvConf } from "../components/shared-kubelet-config";
import type { RenderedPod } from "../components/static-pod-rendering";
import { podNeeds } from "../components/static-pods";
import { fileNeeds, withoutOriginal } from "../components/user-files";
import { flagsOf, hostPathOf } from "../config/render/static-pod";
import { POD_NAMES } from "../config/values/components";
import { HostError } from "../errors";
import { namedFileRefusal } from "../plan/named-files";
import type { FlagsByProgram } from "../plan/node-change";
import type { KubeNode } from "../plan/objects";
import { together } from "../runtime/concurrency";
import { operation } from "../runtime/operation";
import { type Need, type Part, transact, unchangedIfUndone } from "../runtime/transaction";
import { withinBudget } from "./budget";
import { applyAndRecover } from "./containerd-restart";
import { putBackInService, uncordon } from "./cordon";
import { drain } from "./drain";
import { protectKeys } from "./encryption-keys";
import { checkHasEtcdData, moveEtcdData } from "./etcd-data";
import { finishMaintenance, maintain, type Maintenance } from "./maintenance";
import { awaitKubelet, awaitServing, checkQuorum } from "./serving";

export const RESTART_CONTAINERD: Part = {
  action: "restart containerd",
  apply: restartContainerd,
  undo: restartContainerd,
};

export interface Needs extends Need {
  needsDrain: boolean;
  restartsKubelet: boolean;
  restartsContainerd: boolean;
  foreign: FlagsByProgram;
  /** Paths that have left `files`. */
  dropped: string[];
  /** None on a worker. */
  pods: RenderedPod[];
}

export async function observeNeeds(context: MemberContext): Promise<Needs> {
  const [runtime, files, pods, kubelet] = await Promise.all([
    runtimeNeeds(context),
    fileNeeds(context),
    isControlPlane(context) ? podNeeds(context) : undefined,
    kubeletNeeds(context),
  ]);
  const restartsKubelet = kubelet.differences.length > 0 || files.restarts.has("kubelet");
  return {
    differences: [runtime, files, pods, kubelet].flatMap((need) => need?.differences ?? []),
    // kubeadm asks the API for the kubelet's configuration, so that comes after the pods.
    parts: [
      ...files.parts,
      ...runtime.parts,
      ...(files.restarts.has("containerd") ? [RESTART_CONTAINERD] : []),
      ...(pods?.parts ?? []),
      ...(restartsKubelet ? kubelet.parts : []),
    ],
    needsDrain: kubelet.needsDrain || runtime.parts.length > 0,
    dropped: files.dropped,
    pods: pods?.pods ?? [],
    restartsKubelet: restartsKubelet || runtime.parts.length > 0,
    restartsContainerd: runtime.parts.length > 0 || files.restarts.has("containerd"),
    foreign: { ...pods?.foreign, ...(kubelet.foreign.length > 0 && { kubelet: kubelet.foreign }) },
  };
}

/**
 * Refuses to remove a file that a flag still names. A static pod's file may hold keys. A kubelet's file may go if the
 * machine's original is restored in its place.
 */
async function checkDroppedFiles(
  { remote, settings }: MemberContext,
  { dropped, pods, foreign }: Needs,
): Promise<void> {
  const ofPods = pods.map(({ component, pod, live }) => ({
    name: POD_NAMES[component],
    flags: flagsOf(pod),
    hostPathsOf: (path: string) => [hostPathOf(pod, path), live && hostPathOf(live, path)],
  }));
  const named = Object.entries(settings.kubelet).flatMap(([key, value]) =>
    typeof value === "string" ? `--${key}=${value}` : [],
  );
  const kubelet = {
    name: "kubelet",
    flags: [...settings.kubeletExtraArgs, ...(foreign.kubelet ?? []), ...named],
    hostPathsOf: () => [],
  };
  const refusal =
    namedFileRefusal(dropped, ofPods) ?? namedFileRefusal(await withoutOriginal(remote, dropped), [kubelet]);
  if (refusal) throw new HostError(remote.label, refusal);
}

async function change(context: MemberContext, before: KubeNode | undefined): Promise<void> {
  const { remote } = context;
  await checkQuorum(context);
  // Observe again: the wait and the drain may have taken long, and others may have added flags meanwhile.
  const { parts, restartsKubelet, restartsContainerd } = await observeNeeds(context);
  if (parts.length === 0) return;
  remote.task.hasChanged = true;
  const apply = (): Promise<void> => transact(remote, "apply the change", parts);
  await (restartsContainerd && isControlPlane(context) ? applyAndRecover(context, { apply }) : apply());
  if (restartsKubelet) await awaitKubelet(context, before);
  // A new kubelet may restart the static pods by itself.
  await awaitServing(context);
}

/** The change and a maintenance share one drain. A node whose maintenance fails stays cordoned. */
const CHANGE_DRAINED = operation<MemberContext & { before: KubeNode | undefined; maintenance?: Maintenance }>()
  .phase("check that the other control planes keep the cluster up", checkQuorum)
  .phase("drain", drain, { onFailure: putBackInService })
  .phase("apply the change", (context) => change(context, context.before), { onFailure: putBackInService })
  .phase("do the maintenance, if one is due", async (context) => {
    const { maintenance } = context;
    if (!maintenance) return;
    await maintain(context, maintenance);
    await awaitKubelet(context, context.before);
    await awaitServing(context);
    await finishMaintenance(context, maintenance);
  })
  .phase("uncordon", uncordon)
  .phase("spread DNS again, which the drain may have gathered on one node", ({ api }) => spreadDns(api));

/** Returns the flags that others have set. */
export async function reconfigure(context: MemberContext, isMaintained = false): Promise<FlagsByProgram> {
  const { remote } = context;
  let needs = await observeNeeds(context);
  if (needs.pods.some(({ dueDataDir }) => dueDataDir)) {
    await checkNoManifestCopies(remote);
    await unchangedIfUndone(remote.task, () => moveEtcdData(context, needs.pods));
    needs = await observeNeeds(context);
  }
  const { parts, needsDrain, foreign, pods } = needs;
  if (parts.length === 0 && !isMaintained) return foreign;
  await together(
    validateKubelet(context),
    checkDroppedFiles(context, needs),
    checkQuota(context, pods),
    checkHasEtcdData(context, pods),
    isControlPlane(context) && checkNoManifestCopies(remote),
  );
  // This change may be what brings the API back.
  const isUp = await context.api.isUp();
  const [before] = await together(
    isUp ? nodeOf(context) : undefined,
    isUp && needs.restartsKubelet && unshareResolvConf(context.api),
  );
  const maintenance = isMaintained ? context.settings.maintenance : undefined;
  await unchangedIfUndone(remote.task, async () => {
    if (isControlPlane(context)) await protectKeys(context, pods, context);
    if (needsDrain || isMaintained)
      await withinBudget(context, () => CHANGE_DRAINED.run(remote.task, { ...context, before, maintenance }));
    else if (parts.some(({ action }) => action)) await withinBudget(context, () => change(context, before));
    else await transact(remote, "write its files", parts).finally(() => (remote.task.hasChanged = true));
  });
  return foreign;
}
