// `status --upgrade`: the verdict that a run would give, if its only edit were the version.
import { Api } from "../clients/kubernetes";
import { knownReleaseOf } from "../config/image-tags";
import type { Role } from "../config/settings";
import type { StoredCluster } from "../config/stored-cluster";
import { pick } from "../config/values/objects";
import { nodeFaults } from "../plan/hazards/release-flags";
import { onNodes, type Risk } from "../plan/risks/risk";
import { minorsBetween } from "../plan/upgrade";
import { clusterRisks, nodeRisks } from "../procedures/upgrade/survey";
import { together } from "../runtime/concurrency";
import type { Task } from "../runtime/task";
import { settingsOf } from "./status";
import { memberContext } from "./update-node";

/** The state has the program of the last run. Its `emulate` is taken to be gone, as for the upgrade's end. */
export async function upgradeRisks(task: Task, stored: StoredCluster, version: string): Promise<Risk[]> {
  const cluster = stored.cluster?.outputs;
  if (!cluster) return [];
  const nodes = stored.nodes.map(({ kind, outputs }) => {
    const role: Role = kind === "WorkerNode" ? "worker" : "controlPlane";
    const isHeldBack = outputs.version !== outputs.cluster.version;
    const upgraded = {
      ...outputs,
      version: isHeldBack ? outputs.version : version,
      cluster: { ...outputs.cluster, version, binaryVersion: undefined },
    };
    const before = nodeFaults(outputs, outputs.foreignFlags).map(({ id }) => id);
    return {
      ...pick(memberContext(role, task, outputs), ["remote", "machine", "role"]),
      ...pick(outputs, ["drain", "runtime"]),
      isPaused: outputs.paused,
      kubeletVersion: upgraded.version,
      allowsCgroupV1: outputs.kubelet.failCgroupV1 === false,
      faults: nodeFaults(upgraded, outputs.foreignFlags).filter(
        ({ id, isCertain }) => isCertain && !before.includes(id),
      ),
    };
  });
  // A release of each minor version in between stands in for an upgradeVia that the program may not have yet.
  const upgradeVia = [...(cluster.upgradeVia ?? []), ...minorsBetween(cluster.version, version).map(knownReleaseOf)];
  const api = Api.through({ task, ssh: cluster.ssh }, stored.name, cluster.controlPlanes);
  const survey = { api, nodes, target: { version, upgradeVia, etcd: (settingsOf(stored) ?? cluster).etcd } };
  return [
    ...onNodes(nodes.flatMap(({ faults, machine }) => faults.map((fault) => ({ ...fault, node: machine.name })))),
    ...(await together(clusterRisks(survey), nodeRisks(survey))).flat(),
  ];
}
