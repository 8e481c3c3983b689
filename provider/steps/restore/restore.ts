// Puts a backup's data on every control plane that is left, or else on a new one.
import { type Machine, nodeIps } from "../../config/machine";
import { unique } from "../../config/objects";
import { CRI_SOCKET } from "../../config/paths";
import { CONTROL_PLANE_LABEL, internalEndpoint, isEndpoint } from "../../config/settings";
import { RERUN, UnreachableError } from "../../errors";
import { Api } from "../cluster/api";
import type { Vantage } from "../cluster/control-planes";
import { type Sighting, surveyRoster } from "../cluster/survey";
import { onEach } from "../step";
import { discardUnpacked } from "./archive";
import { fenceOff } from "./fence";
import { mark, readParticipant, startPods } from "./member";
import { refound } from "./refound";
import type { Restoration } from "./restoration";
import { rollBack } from "./roll-back";

/** The other control planes are no members now. Without a Node, one that boots again does not start its old etcd. */
async function settleNodes(api: Api): Promise<void> {
  const names = api.controlPlanes.machines.map(({ identity }) => identity.nodeName);
  for (const { metadata } of await api.nodes()) {
    if (!(CONTROL_PLANE_LABEL in (metadata.labels ?? {})) || names.includes(metadata.name)) continue;
    await api.controlPlanes.access.operation.report(`${api.controlPlanes.label}: delete the Node ${metadata.name}`);
    await api.delete(`/api/v1/nodes/${metadata.name}`, metadata.uid);
  }
  // kubeadm before 1.34 notes this in a phase that a new machine has skipped, and needs it in an upgrade.
  const annotations = { "kubeadm.alpha.kubernetes.io/cri-socket": CRI_SOCKET };
  for (const name of names) await api.changeNode(name, () => ({ metadata: { annotations } }));
}

const holdingAll = <T>([first, ...rest]: Sighting[], action: () => Promise<T>): Promise<T> =>
  first ? first.remote.exclusively(() => holdingAll(rest, action)) : action();

/** Workers could not reach the restored cluster, and that machine would serve them the old one if it came back. */
function checkEndpointIsLeft({ cluster }: Restoration, sightings: Sighting[]): void {
  const { host } = internalEndpoint(cluster.endpoint);
  const holders = sightings.filter(({ machine }) => isEndpoint(cluster.endpoint, machine));
  if (holders.length > 0 && holders.every(({ failure }) => failure))
    throw holders[0]!.remote.error(
      "is down",
      "the cluster's endpoint is its address",
      `Put a new machine at ${host} and change the node's instanceId, ${RERUN}`,
    );
}

/** Once one member has started on the restored data, a later run goes on from there. Until then it starts again. */
async function replaceData(restoration: Restoration, sightings: Sighting[]): Promise<Machine[]> {
  const { access, cluster, clusterId, restore } = restoration;
  const survivors = sightings.filter(
    (one) => one.standing === "member" && one.clusterId === (clusterId ?? one.clusterId),
  );
  const found = await onEach(survivors, (one) => readParticipant(one, restore.id));
  if (found.some(({ done }) => done)) return found.map(({ machine }) => machine);
  checkEndpointIsLeft(restoration, sightings);
  const token = found.find(({ started }) => started)?.started;
  const restored = token ? found.filter(({ swapped }) => swapped === token) : found;
  if (restored.length > 0) {
    const attempt = token ? { id: restore.id, token } : await rollBack(restoration, restored, sightings);
    await onEach(restored, (member) => startPods(member, attempt));
  }
  const members: Vantage[] = restored.length > 0 ? restored : [await refound(restoration, sightings)];
  const machines = members.map(({ machine }) => machine);
  const missed = nodeIps(sightings.filter(({ failure }) => failure).map(({ machine }) => machine));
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
export async function restoreCluster(restoration: Restoration): Promise<Machine[]> {
  const { access, declared, known } = restoration;
  const sightings = await surveyRoster(access, declared, known);
  const present = sightings.filter(({ standing }) => !["unreachable", "replaced"].includes(standing));
  const members = await holdingAll(present, () =>
    replaceData(restoration, sightings).finally(() =>
      Promise.allSettled(present.map(({ remote }) => remote.attemptOnce(discardUnpacked))),
    ),
  );
  for (const { remote } of sightings.filter(({ failure }) => failure instanceof UnreachableError))
    await access.operation.warn(
      `${remote.label} missed the restore, and has the old data. The restored control planes lock its etcd as soon as they can reach it.`,
    );
  return members;
}
