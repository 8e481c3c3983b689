// Brings a member's files, static pods and kubelet to what the program says, as one transaction.
import type { FlagsByProgram } from "../../plan/node-change";
import type { KubeNode } from "../../plan/objects";
import { sh } from "../../ssh/script";
import { criWorks } from "../host/containerd";
import { systemctl } from "../managed";
import { isControlPlane, type MemberContext } from "../node/context";
import { backInServiceOnFailure, uncordonIfWeCordoned } from "../node/cordon";
import { drain } from "../node/drain";
import { validateKubelet } from "../node/kubelet";
import { finishMaintenance, maintain } from "../node/maintenance";
import { nodeOf } from "../node/registration";
import { awaitKubelet, awaitServing, checkQuorum } from "../node/serving";
import { converge } from "../step";
import { withinBudget } from "./budget";
import { fileNeeds } from "./files";
import { kubeletNeeds } from "./kubelet";
import { podNeeds } from "./pods";
import { type Need, type Part, transact, unchangedIfUndone } from "./transaction";

const containerdRestart = sh`${systemctl("restart", "containerd")}; ${criWorks} || { echo "containerd's CRI plugin does not load."; exit 1; }`;
export const RESTART_CONTAINERD: Part = {
  action: "restart containerd",
  apply: containerdRestart,
  undo: containerdRestart,
};

export interface Needs extends Need {
  needsDrain: boolean;
  restartsKubelet: boolean;
  foreign: FlagsByProgram;
}

export async function observeNeeds(context: MemberContext): Promise<Needs> {
  const [files, pods, kubelet] = await Promise.all([
    fileNeeds(context),
    isControlPlane(context) ? podNeeds(context) : undefined,
    kubeletNeeds(context),
  ]);
  const restartsKubelet = kubelet.differences.length > 0 || files.restarts.has("kubelet");
  return {
    differences: [files, pods, kubelet].flatMap((need) => need?.differences ?? []),
    // kubeadm asks the API for the kubelet's configuration, so that comes after the pods.
    parts: [
      ...files.parts,
      ...(files.restarts.has("containerd") ? [RESTART_CONTAINERD] : []),
      ...(pods?.parts ?? []),
      ...(restartsKubelet ? kubelet.parts : []),
    ],
    needsDrain: kubelet.needsDrain,
    restartsKubelet,
    foreign: { ...pods?.foreign, ...(kubelet.foreign.length > 0 && { kubelet: kubelet.foreign }) },
  };
}

async function change(context: MemberContext, before: KubeNode | undefined): Promise<void> {
  const { remote } = context;
  await checkQuorum(context);
  // Its turn and its drain may have taken long, and others may have added flags meanwhile.
  const { parts, restartsKubelet } = await observeNeeds(context);
  if (parts.length === 0) return;
  remote.operation.hasChanged = true;
  await transact(remote, "apply the change", parts);
  if (restartsKubelet) await awaitKubelet(context, before);
  // A new kubelet may restart the static pods by itself.
  await awaitServing(context);
}

/** The change and a maintenance share one drain. A node whose maintenance fails stays cordoned. */
async function changeDrained(
  context: MemberContext,
  before: KubeNode | undefined,
  isMaintained: boolean,
): Promise<void> {
  await checkQuorum(context);
  await backInServiceOnFailure(context, async () => {
    await drain(context);
    await change(context, before);
  });
  if (isMaintained) {
    await maintain(context);
    await awaitKubelet(context, before);
    await awaitServing(context);
    await finishMaintenance(context);
  }
  await converge(context.remote, [uncordonIfWeCordoned(context)]);
}

/** Returns the flags that others have set. */
export async function reconfigure(context: MemberContext, isMaintained = false): Promise<FlagsByProgram> {
  const { remote } = context;
  const { parts, needsDrain, foreign } = await observeNeeds(context);
  if (parts.length === 0 && !isMaintained) return foreign;
  await validateKubelet(context);
  // This change may be what brings the API back.
  const before = (await context.api.isUp()) ? await nodeOf(context) : undefined;
  await unchangedIfUndone(remote.operation, async () => {
    if (needsDrain || isMaintained) await withinBudget(context, () => changeDrained(context, before, isMaintained));
    else if (parts.some(({ action }) => action)) await withinBudget(context, () => change(context, before));
    else await transact(remote, "write its files", parts).finally(() => (remote.operation.hasChanged = true));
  });
  return foreign;
}
