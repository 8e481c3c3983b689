// Brings a member's files, static pods and kubelet to what the program says, as one transaction.
import { milliseconds } from "../../config/duration";
import { RERUN } from "../../errors";
import type { FlagsByProgram } from "../../plan/node-change";
import { isNetworkPending, isReady, readiness } from "../../plan/objects";
import { sh } from "../../ssh/script";
import { outlast } from "../../waiting";
import { Etcd, isOwnEtcdHealthy } from "../cluster/etcd";
import { criWorks } from "../host/containerd";
import { systemctl } from "../managed";
import { hasEtcdMember, isControlPlane, type MemberContext } from "../node/context";
import { backInServiceOnFailure, uncordonIfWeCordoned } from "../node/cordon";
import { drain } from "../node/drain";
import { validateKubelet } from "../node/kubelet";
import { awaitServing } from "../node/serving";
import { converge } from "../step";
import { withinBudget } from "./budget";
import { fileNeeds } from "./files";
import { kubeletNeeds } from "./kubelet";
import { podNeeds } from "./pods";
import { type Need, type Part, transact, UndoneError } from "./transaction";

const containerdRestart = sh`${systemctl("restart", "containerd")}; ${criWorks} || { echo "containerd's CRI plugin does not load."; exit 1; }`;
export const RESTART_CONTAINERD: Part = {
  action: "restart containerd",
  apply: containerdRestart,
  undo: containerdRestart,
};

export interface Needs extends Need {
  isUpgrade: boolean;
  foreign: FlagsByProgram;
}

export async function observeNeeds(context: MemberContext): Promise<Needs> {
  const [files, pods] = await Promise.all([
    fileNeeds(context),
    isControlPlane(context) ? podNeeds(context) : undefined,
  ]);
  const kubelet = await kubeletNeeds(context, files.restarts.has("kubelet"));
  return {
    differences: [files, pods, kubelet].flatMap((need) => need?.differences ?? []),
    // kubeadm asks the API for the kubelet's configuration, so that comes after the pods.
    parts: [
      ...files.parts,
      ...(files.restarts.has("containerd") ? [RESTART_CONTAINERD] : []),
      ...(pods?.parts ?? []),
      ...kubelet.parts,
    ],
    isUpgrade: kubelet.isUpgrade,
    foreign: { ...pods?.foreign, ...(kubelet.foreign.length > 0 && { kubelet: kubelet.foreign }) },
  };
}

async function awaitUpgradedNode({ api, remote, machine, settings }: MemberContext): Promise<void> {
  const obstacle = await outlast(milliseconds(remote.operation.timeouts.retry), async () => {
    const node = await api.node(machine.identity.nodeName);
    if (node?.status.nodeInfo?.kubeletVersion !== `v${settings.version}`)
      return "its Node does not show the new version";
    return isReady(node) || isNetworkPending(node) ? undefined : `its Node is not Ready: ${readiness(node)?.message}`;
  });
  if (obstacle)
    throw remote.error(
      "did not come back from its upgrade",
      obstacle,
      `It stays cordoned. See \`journalctl -u kubelet\` there, ${RERUN}`,
    );
}

async function checkQuorum(context: MemberContext): Promise<void> {
  const { remote, api, machine } = context;
  // A member that is down has nothing to lose, and this may be what mends it.
  if (hasEtcdMember(context) && (await isOwnEtcdHealthy(remote)))
    await new Etcd(api.controlPlanes).checkMayRestart(remote.label, machine.identity.nodeIp);
}

async function disturb(context: MemberContext, isUpgrade: boolean): Promise<void> {
  const { remote } = context;
  await checkQuorum(context);
  const change = async (): Promise<void> => {
    // Its turn and its drain may have taken long, and others may have added flags meanwhile.
    const { parts } = await observeNeeds(context);
    remote.operation.hasChanged = true;
    await transact(remote, "apply the change", parts);
    await awaitServing(context);
  };
  if (!isUpgrade) return change();
  await backInServiceOnFailure(context, async () => {
    await drain(context);
    await checkQuorum(context);
    await change();
  });
  await awaitUpgradedNode(context);
  // A new kubelet may restart the static pods by itself.
  await awaitServing(context);
  await converge(remote, [uncordonIfWeCordoned(context)]);
}

/** Returns the flags that others have set. */
export async function reconfigure(context: MemberContext): Promise<FlagsByProgram> {
  const { remote, role } = context;
  const { parts, isUpgrade, foreign } = await observeNeeds(context);
  if (parts.length === 0) return foreign;
  await validateKubelet(context);
  const hadChanged = remote.operation.hasChanged;
  try {
    if (!parts.some(({ action }) => action))
      await transact(remote, "write its files", parts).finally(() => (remote.operation.hasChanged = true));
    else if (role === "worker") await withinBudget(context, () => disturb(context, isUpgrade));
    else await disturb(context, isUpgrade);
  } catch (error) {
    // Nothing is half done, so reverting the edit leaves nothing to do.
    if (error instanceof UndoneError) remote.operation.hasChanged = hadChanged;
    throw error;
  }
  return foreign;
}
