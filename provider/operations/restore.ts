// Puts a backup's data on every control plane that is left, or else on a new one.
import { type Machine, nodeIps } from "../config/machine";
import { unique } from "../config/values/objects";
import { CRI_SOCKET } from "../stored/paths";
import { CONTROL_PLANE_LABEL, internalEndpoint, isEndpoint } from "../config/settings";
import { RERUN, UnreachableError } from "../errors";
import { Api } from "../clients/kubernetes";
import type { NodeHost } from "../clients/control-planes";
import { type MemberStatus, probeControlPlanes } from "../clients/probe-members";
import { onEach } from "../runtime/step";
import { discardUnpacked } from "../components/backup/archive";
import { fenceOff } from "../components/backup/fence";
import { mark, readRestoreMember, startPods } from "../phases/restore-member";
import { restoreToNewNode } from "./restore-to-new-node";
import type { RestoreContext } from "../phases/restore-checks";
import { rollBack } from "./restore-in-place";

/** The other control planes are no members now. Without a Node, one that boots again does not start its old etcd. */
async function settleNodes(api: Api): Promise<void> {
  const names = api.controlPlanes.machines.map(({ identity }) => identity.nodeName);
  for (const { metadata } of await api.nodes()) {
    if (!(CONTROL_PLANE_LABEL in (metadata.labels ?? {})) || names.includes(metadata.name)) continue;
    await api.controlPlanes.access.task.report(`${api.controlPlanes.label}: delete the Node ${metadata.name}`);
    await api.delete(`/api/v1/nodes/${metadata.name}`, metadata.uid);
  }
  // kubeadm before 1.34 notes this in a phase that a new machine has skipped, and needs it in an upgrade.
  const annotations = { "kubeadm.alpha.kubernetes.io/cri-socket": CRI_SOCKET };
  for (const name of names) await api.changeNode(name, () => ({ metadata: { annotations } }));
}

const holdingAll = <T>([first, ...rest]: MemberStatus[], action: () => Promise<T>): Promise<T> =>
  first ? first.remote.exclusively(() => holdingAll(rest, action)) : action();

/** Workers could not reach the restored cluster, and that machine would serve them the old one if it came back. */
function checkEndpointIsLeft({ cluster }: RestoreContext, statuses: MemberStatus[]): void {
  const { host } = internalEndpoint(cluster.endpoint);
  const holders = statuses.filter(({ machine }) => isEndpoint(cluster.endpoint, machine));
  if (holders.length > 0 && holders.every(({ failure }) => failure))
    throw holders[0]!.remote.error(
      "is down",
      "the cluster's endpoint is its address",
      `Put a new machine at ${host} and change the node's instanceId, ${RERUN}`,
    );
}

/** Once one member has started on the restored data, a later run goes on from there. Until then it starts again. */
async function replaceData(context: RestoreContext, statuses: MemberStatus[]): Promise<Machine[]> {
  const { access, cluster, clusterId, restore } = context;
  const survivors = statuses.filter(
    (one) => one.membership === "member" && one.clusterId === (clusterId ?? one.clusterId),
  );
  const found = await onEach(survivors, (one) => readRestoreMember(one, restore.id));
  if (found.some(({ done }) => done)) return found.map(({ machine }) => machine);
  checkEndpointIsLeft(context, statuses);
  const token = found.find(({ started }) => started)?.started;
  const restored = token ? found.filter(({ swapped }) => swapped === token) : found;
  if (restored.length > 0) {
    const attempt = token ? { id: restore.id, token } : await rollBack(context, restored, statuses);
    await onEach(restored, (member) => startPods(member, attempt));
  }
  const members: NodeHost[] = restored.length > 0 ? restored : [await restoreToNewNode(context, statuses)];
  const machines = members.map(({ machine }) => machine);
  const missed = nodeIps(statuses.filter(({ failure }) => failure).map(({ machine }) => machine));
  await fenceOff(
    members,
    unique(missed).filter((ip) => !nodeIps(machines).includes(ip)),
  );
  await settleNodes(Api.through(access, cluster.name, machines));
  await onEach(members, ({ remote }) =>
    remote.run("finish the restore", mark({ id: restore.id, token: "done" }, "done")),
  );
  return machines;
}

/** Returns the members of the restored cluster. */
export async function restoreCluster(context: RestoreContext): Promise<Machine[]> {
  const { access, declared, known } = context;
  const statuses = await probeControlPlanes(access, declared, known);
  const present = statuses.filter(({ membership }) => !["unreachable", "replaced"].includes(membership));
  const members = await holdingAll(present, () =>
    replaceData(context, statuses).finally(() =>
      Promise.allSettled(present.map(({ remote }) => remote.attemptOnce(discardUnpacked))),
    ),
  );
  for (const { remote } of statuses.filter(({ failure }) => failure instanceof UnreachableError))
    await access.task.warn(
      `${remote.label} missed the restore, and has the old data. The restored control planes lock its etcd as soon as they can reach it.`,
    );
  return members;
}
