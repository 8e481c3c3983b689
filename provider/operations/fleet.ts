// Runs after every node of a run is done: ends an adoption or a restore, has the API servers verify kubelets, and
// stores which nodes the health checks cover.
import { isDeepStrictEqual } from "node:util";
import { apiOf } from "../clients/kubernetes";
import { deleteStateConfigMap, readStateConfigMap, writeStateConfigMap } from "../clients/state-config-maps";
import type { Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import type { Role } from "../config/settings";
import { deleteStaleNodes } from "../phases/unmanaged-nodes";
import { healthGroup } from "../plan/health";
import { areKubeletsVerified, UNVERIFIED, verifyKubelets } from "../procedures/credentials/verify-kubelets";
import { remoteOf } from "../runtime/access";
import type { Task } from "../runtime/task";
import type { Progress } from "../stored/state";
import { FINISH_ADOPTION } from "./adopt";

export interface FleetNode {
  name: string;
  hostId: string;
  nodeName: string;
  role: Role;
  pool?: string;
  isPaused: boolean;
  isChecked: boolean;
}

/** A resource that puts something into the cluster. */
export interface Dependent {
  kind: "CniConfig" | "Addon" | "ClusterUser";
  name: string;
  isRetained: boolean;
}

export interface FleetInputs extends OfCluster {
  controlPlanes: Machine[];
  members: FleetNode[];
  adopt?: boolean;
  restoreId?: string;
  /** Unset in state that the first release wrote. */
  hasNetwork?: boolean;
  verifiesKubelets?: true;
  /** These three tell the next preview what a removal means. Each is unset in the state of earlier releases. */
  addresses?: Record<string, string>;
  /** The names of the nodes with `retainOnDelete`. */
  retained?: string[];
  dependents?: Dependent[];
}

function targetsOf({ members }: FleetInputs): Record<string, string[]> {
  const groups: Record<string, string[]> = {};
  for (const { role, pool, nodeName } of members.filter(({ isChecked, isPaused }) => isChecked && !isPaused))
    (groups[healthGroup(role, pool)] ??= []).push(nodeName);
  return groups;
}

export const hasTargets = (inputs: FleetInputs): boolean => Object.keys(targetsOf(inputs)).length > 0;

export const pausedNames = ({ members }: FleetInputs): string[] =>
  members.filter(({ isPaused }) => isPaused).map(({ name }) => name);

export async function publishFleet(task: Task, news: FleetInputs, olds?: FleetInputs & Progress): Promise<Progress> {
  const api = apiOf(task, news);
  const names = news.members.map(({ nodeName }) => nodeName);
  if (news.adopt) {
    const known = new Set(olds?.adopt ? olds.members.map(({ hostId }) => hostId) : []);
    const newcomers = news.members.filter(({ hostId }) => !known.has(hostId));
    const machines = newcomers.flatMap(
      ({ nodeName }) => task.run.declared.nodes.get(`${news.cluster.name}/${nodeName}`)?.machine ?? [],
    );
    await FINISH_ADOPTION.run(task, {
      api,
      nodeNames: [...names, ...(olds?.members ?? []).map(({ nodeName }) => nodeName)],
      newcomers: machines.map((machine) => ({ machine, remote: remoteOf(api.controlPlanes.access, machine) })),
    });
  }

  if (news.restoreId !== olds?.restoreId && olds && (await deleteStaleNodes(api, names)))
    await task.run.declared.networks.get(news.clusterId)?.(task);
  if (hasTargets(news)) await writeStateConfigMap(api, "health", targetsOf(news));
  else if (olds && hasTargets(olds) && pausedNames(news).length === 0) await deleteStateConfigMap(api, "health");
  if (!news.verifiesKubelets || (await areKubeletsVerified(api))) return {};
  const declared = task.run.declared.clusters.get(news.clusterId);
  // An adoption restarts nothing, and a run with `--target` may not know the Cluster's settings.
  const cluster = declared &&
    !declared.inputs.paused &&
    (olds ?? !news.adopt) && { ...declared.inputs, controlPlanes: declared.declared };
  return cluster && (await verifyKubelets({ api, clusterId: news.clusterId, cluster }))
    ? {}
    : { pending: [UNVERIFIED] };
}

export async function fleetDrift(task: Task, state: FleetInputs & Progress): Promise<string[]> {
  const unverified = (state.pending ?? []).filter((line) => line === UNVERIFIED);
  if (!hasTargets(state)) return unverified;
  const stored = await readStateConfigMap(apiOf(task, state), "health");
  return isDeepStrictEqual(stored, targetsOf(state))
    ? unverified
    : [...unverified, "the ConfigMap pulumi-kubeadm-health differs"];
}
