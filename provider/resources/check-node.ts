// The `check` of ControlPlaneNode and WorkerNode: parses the arguments, and compares them with the other nodes'.
import { ignoredFlagWarnings } from "../config/flag-rules";
import type { Machine } from "../config/machine";
import type { NodeInputs, NodeObserved } from "../config/node-inputs";
import { type ParsedNode, parseNode, type PoolArguments } from "../config/node-settings";
import {
  clusterForControlPlane,
  clusterForWorker,
  memberSettings,
  rememberHashes,
  withRangesOf,
} from "../config/resource-inputs";
import { InvalidInput } from "../config/schema/parse";
import { NODE_CLASS, type ParsedCluster, type Role } from "../config/settings";
import { bounds } from "../config/values/addresses";
import { entryOf } from "../config/values/objects";
import { hasUnknown, UNKNOWN } from "../config/values/unknown";
import { originLines } from "../plan/origins";
import { nodeFaults } from "../plan/hazards/release-flags";
import { checkSkew } from "../plan/upgrade";
import type { Named, Raw, StateCheck } from "../pulumi/definition";
import { perRun, type Run } from "../runtime/run";
import { checkFlags } from "./flag-checks";
import { checkNodeHazards } from "./hazard-checks";
import {
  argumentsOf,
  clusterOf,
  fileHashesOf,
  machineOf,
  machinesOf,
  type MaybeUnknownFields,
  restoreIdOf,
  type SentClusterId,
  type SentControlPlanes,
  withEmulation,
} from "./inputs";

export interface SentNode extends SentClusterId, SentControlPlanes {
  machine: MaybeUnknownFields<Machine>;
  poolArguments?: PoolArguments;
  /** Sent only to control planes. */
  hasWorkers?: boolean;
}

function parseRaw(
  run: Run,
  role: Role,
  raw: Raw<SentNode>,
  olds?: NodeInputs,
): ParsedNode & { cluster: ParsedCluster } {
  const cluster = withEmulation(run, clusterOf(run, raw), [olds?.cluster.version], olds?.paused);
  const args = argumentsOf(raw, "cluster", "poolArguments", "clusterId", "machine", "controlPlanes", "hasWorkers");
  const placement = {
    cluster,
    pool: raw.poolArguments,
    hasWorkers: raw.hasWorkers === true,
  };
  return { ...parseNode(role, raw.name, { ...args, host: UNKNOWN }, placement), cluster };
}

/**
 * Refuses two nodes with the same machine or the same Node name. The SDK cannot detect either, since both depend on
 * what the machines report.
 */
function checkIsDistinct(
  run: Run,
  role: Role,
  { name, resourceUrn }: Named,
  clusterName: string,
  machine: Machine,
): void {
  if (hasUnknown(machine.identity)) return;
  const { token, nodeName } = machine.identity;
  const clashes = {
    [token]: "are the same machine. Remove one of them.",
    [`${clusterName}/${nodeName}`]: `would both be the Node ${nodeName}. Give one of them a nodeName.`,
  };
  for (const [key, clash] of Object.entries(clashes)) {
    const other = run.declared.nodes.get(key);
    if (other && other.urn !== resourceUrn) {
      throw new InvalidInput([
        `${NODE_CLASS[role]} "${name}" (${machine.address}) and "${other.machine.name}" (${other.machine.address}) ${clash}`,
      ]);
    }
    run.declared.nodes.set(key, { urn: resourceUrn, machine });
  }
}

/** By the cluster's name: the `podCidrs` of its nodes. */
const declaredRanges = perRun(
  () => new Map<string, { urn: string; name: string; range: string; bounds: [bigint, bigint] }[]>(),
);

function checkRangesAreFree(
  run: Run,
  role: Role,
  { name, resourceUrn }: Named,
  clusterName: string,
  ranges: string[] = [],
): void {
  if (hasUnknown(ranges)) return;
  const taken = entryOf(declaredRanges(run), clusterName, () => []);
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
  run: Run,
  role: Role,
  raw: Raw<SentNode>,
  olds: (NodeInputs & Partial<NodeObserved>) | undefined,
  warn: (text: string) => void,
  checkLater: (check: StateCheck<NodeInputs, NodeObserved>) => void,
): NodeInputs {
  const { cluster, settings } = parseRaw(run, role, raw, olds);
  const machine = machineOf(raw.machine, olds && [olds.machine]);
  checkIsDistinct(run, role, raw, cluster.name, machine);
  checkRangesAreFree(run, role, raw, cluster.name, settings.podCidrs);
  const isHeldBack = olds && settings.paused === true && !cluster.settings.paused;
  if (!isHeldBack) checkSkew(raw.name, settings.version, cluster.settings.version);
  ignoredFlagWarnings("kubelet", "kubeletExtraArgs", settings.kubeletExtraArgs).forEach(warn);
  run.declared.poolBudgets.set(`${cluster.name}/${settings.pool}`, {
    maxUnavailable: settings.maxUnavailable,
    rollout: settings.rollout,
  });
  rememberHashes(fileHashesOf(run), olds?.files);
  const partOf = role === "controlPlane" ? clusterForControlPlane : clusterForWorker;
  const news = {
    ...memberSettings(settings, cluster.settings.version, fileHashesOf(run)),
    machine,
    clusterId: raw.clusterId,
    cluster: partOf(cluster.name, withRangesOf(settings, cluster.settings)),
    controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
    isChecked: settings.healthCheck !== undefined,
    restoreId: restoreIdOf(cluster.settings, olds),
    // A run with `--target` may not check the Host.
    runtime: (run.declared.hostsOf(cluster.name).get(raw.name) ?? olds)?.runtime,
  };
  const owner = `${NODE_CLASS[role]} "${raw.name}"`;
  if (!isHeldBack)
    checkFlags(run, cluster, owner, warn, {
      found: nodeFaults(news, olds?.foreignFlags),
      before: olds ? nodeFaults(olds, olds.foreignFlags) : [],
    });
  checkNodeHazards(run, owner, cluster.settings, news, olds, warn);
  checkLater((state) => {
    // The release in the last inputs may only have waited for the window.
    if (isHeldBack) checkSkew(raw.name, state.version, cluster.settings.version);
    if (state.isWaiting) checkNodeHazards(run, owner, cluster.settings, news, state, () => undefined);
  });
  return news;
}

/** Says which layer (class, cluster, pool or node) each changed value came from, if there is more than one layer. */
export function nodeOrigins(
  run: Run,
  role: Role,
  raw: Raw<SentNode>,
  changed: string[],
  news: NodeInputs,
  olds: NodeInputs,
): string[] {
  const { cluster, layers } = parseRaw(run, role, raw, olds);
  const ofCluster = changed.filter((path) => path.startsWith("cluster.")).map((path) => path.slice("cluster.".length));
  return [
    ...(cluster.layers.length > 1 ? originLines(ofCluster, olds.cluster, news.cluster, cluster.layers) : []),
    ...(layers.length > 1 ? originLines(changed, olds, news, layers) : []),
  ];
}
