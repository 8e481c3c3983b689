import { randomUUID } from "node:crypto";
import { apiOf } from "../clients/kubernetes";
import { spreadDnsToNewNodes } from "../components/core-dns";
import { awaitNetwork } from "../components/network/ready";
import type { Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import type { Definition } from "../pulumi/definition";
import type { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import { holdOutsideWindow } from "../runtime/window";
import {
  awaitsJoin,
  clusterOf,
  controlPlanesAmongNodes,
  machinesOf,
  type MaybeUnknownFields,
  ofCluster,
  placeInCluster,
  type SentClusterId,
} from "./inputs";

type AwaitedNode = Machine & { uid: string; isControlPlane: boolean; isPaused: boolean };

interface Sent extends SentClusterId {
  nodes: MaybeUnknownFields<AwaitedNode>[];
}

interface Inputs extends OfCluster {
  nodes: AwaitedNode[];
}

/** Waits only for newly added nodes, so that an existing node that has since failed blocks nothing. */
async function awaitNewcomers(
  task: Task,
  { clusterId, cluster, nodes }: Inputs,
  known: AwaitedNode[],
): Promise<object> {
  const uids = new Set(known.map(({ uid }) => uid));
  const names = nodes
    .filter(({ uid, isPaused }) => !uids.has(uid) && !isPaused)
    .map(({ identity }) => identity.nodeName);
  const controlPlanes = nodes.filter(({ isControlPlane }) => isControlPlane);
  if (names.length === 0) return {};
  const api = apiOf(task, { clusterId, cluster, controlPlanes });
  await awaitNetwork(api, names, true);
  await spreadDnsToNewNodes(api, clusterId, known.length === 0);
  return {};
}

export const clusterReady = (run: Run): Definition<Inputs, object, Sent> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  leasedOn: controlPlanesAmongNodes,
  place: placeInCluster,

  check: (raw, olds) => ({ ...ofCluster(raw, clusterOf(run, raw)), nodes: machinesOf(raw.nodes, olds?.nodes) }),

  plan: () => [],
  diff: () => ({}),
  create: async ({ task }, news) => ({ id: randomUUID(), observed: await awaitNewcomers(task, news, []) }),
  update(task, { state, news }) {
    if (news.nodes.some(awaitsJoin)) holdOutsideWindow(run, news.cluster.name);
    return awaitNewcomers(task, news, state.nodes);
  },
  read: () => Promise.resolve({ drift: [] }),
  delete: () => Promise.resolve(),
});
