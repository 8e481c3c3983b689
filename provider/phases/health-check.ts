// Judges a node by its health check.
import { bodyOf } from "../clients/api-request";
import { type Api } from "../clients/kubernetes";
import type { MemberContext } from "../clients/node-context";
import { readStateConfigMap } from "../clients/state-config-maps";
import { nodeOf } from "../components/node-object";
import { type Health, healthGroup, judgeHealth } from "../plan/health";
import { type KubeNode, listSchema, nodeSchema } from "../plan/objects";
import { readMachine } from "../runtime/machine-record";
import { perRun } from "../runtime/run";
import { sh } from "../scripts/script";

/** A refresh judges every node at once, and the nodes share one reading of the cluster for this long. */
const SHARED_MS = 1000;

interface Reading {
  nodes: KubeNode[];
  /** The names of the Nodes that are checked together. */
  groups: Record<string, string[]>;
  /** By the cluster's clock. */
  now: number;
}

/** By cluster id. */
const readings = perRun(() => new Map<string, { at: number; reading: Promise<Reading> }>());

async function readCluster(api: Api): Promise<Reading> {
  const path = "/api/v1/nodes";
  const [response, groups = {}] = await Promise.all([
    api.request({ method: "GET", path }),
    readStateConfigMap(api, "health"),
  ]);
  return {
    nodes: bodyOf(api.controlPlanes.label, path, response, listSchema(nodeSchema)).items,
    groups,
    now: response.date.getTime(),
  };
}

function sharedReading({ api, clusterId }: MemberContext): Promise<Reading> {
  const { run } = api.task;
  const known = readings(run).get(clusterId);
  if (known && run.now() - known.at < SHARED_MS) return known.reading;
  const reading = readCluster(api);
  readings(run).set(clusterId, { at: run.now(), reading });
  return reading;
}

/** Needs only the API, and not the machine. */
export async function observeHealth(context: MemberContext): Promise<Health | undefined> {
  const { machine, role, settings } = context;
  if (!settings.healthCheck || settings.paused) return undefined;
  const { nodes, groups, now } = await sharedReading(context);

  const { nodeName } = machine.identity;
  const group = groups[healthGroup(role, settings.pool)];
  // Until the Fleet has listed the node in a group, nothing would limit how many nodes are repaired at once.
  return group?.includes(nodeName) ? judgeHealth(nodeName, group, nodes, settings.healthCheck, now) : undefined;
}

/**
 * A stopped kubelet or a missing Node is left to the health check. That needs the API, so with the API down the update
 * fixes the node.
 */
export async function isLeftToHealthCheck(context: MemberContext): Promise<boolean> {
  const { remote, api, settings } = context;
  if (!settings.healthCheck || (await readMachine(remote)).membership !== "member" || !(await api.isUp())) return false;
  return !(await nodeOf(context)) || remote.test(sh`[ "$(systemctl is-active kubelet)" = inactive ]`);
}
