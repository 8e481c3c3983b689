import { randomUUID } from "node:crypto";
import type { Machine } from "../config/machine";
import type { Operation } from "../operation";
import type { Definition } from "../pulumi/definition";
import { awaitNetwork } from "../steps/network/ready";
import { apiOf, machinesOf, ofCluster, type OfCluster } from "./inputs";

type Member = Machine & { uid: string; isControlPlane: boolean; isPaused: boolean };

interface Inputs extends OfCluster {
  nodes: Member[];
}

/** Only for nodes that are new to it, so that one which has died since blocks nothing. */
async function awaitNewcomers(
  operation: Operation,
  { clusterId, cluster, nodes }: Inputs,
  known: Member[],
): Promise<object> {
  const uids = new Set(known.map(({ uid }) => uid));
  const names = nodes
    .filter(({ uid, isPaused }) => !uids.has(uid) && !isPaused)
    .map(({ identity }) => identity.nodeName);
  const controlPlanes = nodes.filter(({ isControlPlane }) => isControlPlane);
  if (names.length > 0) await awaitNetwork(apiOf(operation, clusterId, cluster, controlPlanes), names, true);
  return {};
}

export const clusterReady: Definition<Inputs, object> = {
  observedKeys: [],
  timeouts: ({ cluster }) => cluster.timeouts,

  check: (raw, olds) => ({ ...ofCluster(raw), nodes: machinesOf(raw.nodes, olds?.nodes) }),

  plan: () => [],
  diff: () => ({}),
  create: async ({ operation }, news) => ({ id: randomUUID(), observed: await awaitNewcomers(operation, news, []) }),
  update: (operation, { state, news }) => awaitNewcomers(operation, news, state.nodes),
  read: () => Promise.resolve({ drift: [] }),
  delete: () => Promise.resolve(),
};
