// Compares a cluster's Nodes with all those that the program lists.
import { type Api, podPath } from "../clients/kubernetes";
import { isKubeletDead } from "../clients/liveness";
import { CONTROL_PLANE_LABEL } from "../config/settings";
import { isMarked, isMirrorPod, isReady, type KubeNode } from "../plan/objects";
import { onEach } from "../runtime/concurrency";
import { MACHINE_ANNOTATION } from "../stored/names";
import { CRI_SOCKET } from "../stored/paths";

async function unlistedNodes(api: Api, names: string[]): Promise<KubeNode[]> {
  const listed = new Set(names);
  return (await api.nodes()).filter(({ metadata }) => !listed.has(metadata.name));
}

/** `names` are those of the Nodes that the program lists. */
export async function disownUnlistedNodes(api: Api, names: string[]): Promise<void> {
  const others = await unlistedNodes(api, names);
  const unlisted = others.map((node) => `${node.metadata.name}${isReady(node) ? "" : " (not Ready)"}`);
  // A former stack's annotation would make these Nodes count against this stack's `maxUnavailable`.
  for (const { metadata } of others.filter(isMarked))
    await api.changeNode(metadata.name, () => ({ metadata: { annotations: { [MACHINE_ANNOTATION]: null } } }));
  if (unlisted.length > 0)
    await api.task.warn(
      `${api.controlPlanes.label}: the program does not list these Nodes, which are left alone: ${unlisted.join(", ")}.`,
    );
}

/** A restore brings back the Nodes of machines that were removed after its backup. Returns whether there were any. */
export async function deleteStaleNodes(api: Api, names: string[]): Promise<boolean> {
  const removed = await onEach((await unlistedNodes(api, names)).filter(isMarked), async (node) => {
    if (!(await isKubeletDead(api, node))) return false;
    await api.delete(`/api/v1/nodes/${node.metadata.name}`, node.metadata.uid);
    return true;
  });
  return removed.includes(true);
}

/**
 * After a restore, the other control planes are no longer members. Without a Node, such a machine does not start its
 * old etcd when it boots.
 */
export async function deleteOtherControlPlaneNodes(api: Api): Promise<void> {
  const names = api.controlPlanes.machines.map(({ identity }) => identity.nodeName);
  for (const { metadata } of await api.nodes()) {
    if (!(CONTROL_PLANE_LABEL in (metadata.labels ?? {})) || names.includes(metadata.name)) continue;
    await api.task.report(`${api.controlPlanes.label}: delete the Node ${metadata.name}`);
    // While an older API server's mirror pod is left, `kubeadm upgrade` leaves kube-proxy and CoreDNS as they are.
    for (const pod of (await api.podsOn(metadata.name)).filter(isMirrorPod))
      await api.request({ method: "DELETE", path: podPath(pod), body: { gracePeriodSeconds: 0 }, expects: [404] });
    await api.delete(`/api/v1/nodes/${metadata.name}`, metadata.uid);
  }
  // kubeadm before 1.34 needs this annotation to upgrade, and sets it in a phase that a restore to a new machine skips.
  const annotations = { "kubeadm.alpha.kubernetes.io/cri-socket": CRI_SOCKET };
  for (const name of names) await api.changeNode(name, () => ({ metadata: { annotations } }));
}
