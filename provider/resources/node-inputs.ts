// What a node's check makes of its arguments.
import { bounds } from "../config/values/addresses";
import { ignoredFlagWarnings } from "../config/flag-rules";
import type { Machine } from "../config/machine";
import { type ParsedNode, parseNode, type PoolArguments } from "../config/node-settings";
import type { Bag } from "../config/values/objects";
import { InvalidInput } from "../config/schema/parse";
import { NODE_CLASS, type ParsedCluster, type Role } from "../config/settings";
import { hasUnknown, UNKNOWN } from "../config/values/unknown";
import {
  clusterForControlPlane,
  memberSettings,
  type MemberSettings,
  withRangesOf,
  clusterForWorker,
  type ClusterForWorker,
} from "../config/resource-inputs";
import { originLines } from "../plan/origins";
import { checkSkew } from "../plan/upgrade";
import type { Named } from "../pulumi/definition";
import { checkNodeHazards } from "./hazard-checks";
import { argumentsOf, clusterOf, machineOf, machinesOf, restoreIdOf } from "./inputs";
import { declaredNodes, declaredRanges, poolBudgets } from "./this-run";

export interface Inputs extends MemberSettings {
  machine: Machine;
  clusterId: string;
  cluster: ClusterForWorker;
  controlPlanes: Machine[];
  /** For the Fleet. A preview would take an unset `healthCheck` for unknown. */
  isChecked: boolean;
  restoreId?: string;
}

function parseRaw(role: Role, raw: Named & Bag): ParsedNode & { cluster: ParsedCluster } {
  const cluster = clusterOf(raw);
  const args = argumentsOf(raw, "cluster", "poolArguments", "clusterId", "machine", "controlPlanes", "hasWorkers");
  const placement = {
    cluster,
    pool: raw.poolArguments as PoolArguments | undefined,
    hasWorkers: raw.hasWorkers === true,
  };
  return { ...parseNode(role, raw.name, { ...args, host: UNKNOWN }, placement), cluster };
}

/** Neither shows in the program: it takes the machines' own answers. */
function checkIsDistinct(role: Role, { name, resourceUrn }: Named, clusterName: string, machine: Machine): void {
  if (hasUnknown(machine.identity)) return;
  const { token, nodeName } = machine.identity;
  const clashes = {
    [token]: "are the same machine. Remove one of them.",
    [`${clusterName}/${nodeName}`]: `would both be the Node ${nodeName}. Give one of them a nodeName.`,
  };
  for (const [key, clash] of Object.entries(clashes)) {
    const other = declaredNodes.get(key);
    if (other && other.urn !== resourceUrn) {
      throw new InvalidInput([
        `${NODE_CLASS[role]} "${name}" (${machine.address}) and "${other.machine.name}" (${other.machine.address}) ${clash}`,
      ]);
    }
    declaredNodes.set(key, { urn: resourceUrn, machine });
  }
}

function checkRangesAreFree(
  role: Role,
  { name, resourceUrn }: Named,
  clusterName: string,
  ranges: string[] = [],
): void {
  if (hasUnknown(ranges)) return;
  const taken = declaredRanges.get(clusterName) ?? [];
  declaredRanges.set(clusterName, taken);
  for (const range of ranges) {
    const [first, last] = bounds(range);
    const other = taken.find((one) => one.urn !== resourceUrn && one.bounds[0] <= last && first <= one.bounds[1]);
    if (other)
      throw new InvalidInput([
        `${NODE_CLASS[role]} "${name}": podCidrs ${range} overlaps ${other.range} of "${other.name}". Move one of them.`,
      ]);
    taken.push({ urn: resourceUrn, name, range, bounds: [first, last] });
  }
}

export function checkNode(
  role: Role,
  raw: Named & Bag,
  olds: Inputs | undefined,
  warn: (text: string) => void,
): Inputs {
  const { cluster, settings } = parseRaw(role, raw);
  const machine = machineOf(raw.machine, olds && [olds.machine]);
  checkIsDistinct(role, raw, cluster.name, machine);
  checkRangesAreFree(role, raw, cluster.name, settings.podCidrs);
  const isHeldBack = olds && settings.paused === true && !cluster.settings.paused;
  checkSkew(raw.name, isHeldBack ? olds.version : settings.version, cluster.settings.version);
  ignoredFlagWarnings("kubelet", "kubeletExtraArgs", settings.kubeletExtraArgs).forEach(warn);
  poolBudgets.set(`${cluster.name}/${settings.pool}`, settings.maxUnavailable);
  const view = role === "controlPlane" ? clusterForControlPlane : clusterForWorker;
  const news = {
    ...memberSettings(settings, cluster.settings.version),
    machine,
    clusterId: raw.clusterId as string,
    cluster: view(cluster.name, withRangesOf(settings, cluster.settings)),
    controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
    isChecked: settings.healthCheck !== undefined,
    restoreId: restoreIdOf(cluster.settings, olds),
  };
  checkNodeHazards(`${NODE_CLASS[role]} "${raw.name}"`, cluster.settings, news, olds, warn);
  return news;
}

/** With a single layer, there is nothing to tell. */
export function nodeOrigins(role: Role, raw: Named & Bag, changed: string[], news: Inputs, olds: Inputs): string[] {
  const { cluster, layers } = parseRaw(role, raw);
  const ofCluster = changed.filter((path) => path.startsWith("cluster.")).map((path) => path.slice("cluster.".length));
  return [
    ...(cluster.layers.length > 1 ? originLines(ofCluster, olds.cluster, news.cluster, cluster.layers) : []),
    ...(layers.length > 1 ? originLines(changed, olds, news, layers) : []),
  ];
}
