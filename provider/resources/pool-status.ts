// The PoolStatus resource, which reads a NodePool's outputs from the cluster.
import { randomUUID } from "node:crypto";
import { apiOf } from "../clients/kubernetes";
import type { Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import type { MaybeUnknown } from "../config/values/unknown";
import { touches } from "../plan/changes";
import { isReady } from "../plan/objects";
import type { Definition } from "../pulumi/definition";
import type { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import type { ObservedBy } from "../stored/state";
import {
  clusterOf,
  itsControlPlanes,
  machinesOf,
  type MaybeUnknownFields,
  ofCluster,
  placeInCluster,
  type SentClusterId,
  type SentControlPlanes,
} from "./inputs";

interface Inputs extends OfCluster {
  controlPlanes: Machine[];
  /** The id of the CniConfig or ClusterReady, so that the status is read again once a pod network exists. */
  networkId: string;
  members: { nodeName: string; settledAt: string }[];
}

interface Sent extends SentClusterId, SentControlPlanes {
  networkId: MaybeUnknown<string>;
  members: MaybeUnknownFields<Inputs["members"][number]>[];
}

type PoolStatus = ObservedBy<"PoolStatus">;

async function observe(task: Task, { clusterId, cluster, controlPlanes, members }: Inputs): Promise<PoolStatus> {
  const names = new Set(members.map(({ nodeName }) => nodeName));
  const nodes = (await apiOf(task, { clusterId, cluster, controlPlanes }).nodes()).filter(({ metadata }) =>
    names.has(metadata.name),
  );
  const readyReplicas = nodes.filter(isReady).length;
  return {
    replicas: nodes.length,
    readyReplicas,
    ready: readyReplicas === members.length,
    providerIds: nodes.flatMap(({ spec }) => spec.providerID ?? []).sort(),
  };
}

export const poolStatus = (run: Run): Definition<Inputs, PoolStatus, Sent> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  leasedOn: itsControlPlanes,
  place: placeInCluster,

  check(raw, olds) {
    return {
      ...ofCluster(raw, clusterOf(run, raw)),
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
      networkId: raw.networkId,
      members: raw.members,
    };
  },

  plan: () => [],
  diff: ({ changed }) => ({ updates: changed.some((path) => !touches([path], "secretPaths")) }),
  create: async ({ task }, news) => ({ id: randomUUID(), observed: await observe(task, news) }),
  update: (task, { news }) => observe(task, news),
  read: async (task, _id, state) => ({ drift: [], observed: await observe(task, state) }),
  delete: () => Promise.resolve(),
});
