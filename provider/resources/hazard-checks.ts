// Hands a resource's old and new inputs to the rules of plan/hazards, and reports their verdict.
import type { Machine } from "../config/machine";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { InvalidInput } from "../config/schema/parse";
import type { ClusterSettings } from "../config/settings";
import { isUnknown } from "../config/values/unknown";
import { warningOf } from "../plan/hazards/hazard";
import { kubeProxyHazards } from "../plan/hazards/kube-proxy";
import { type Setup, setupOf, type Subject } from "../plan/hazards/setup";
import { judge } from "../plan/hazards/verdict";
import type { FlagsByProgram } from "../plan/node-change";
import { type Run } from "../runtime/run";
import { isFirstWarning } from "../runtime/warnings";

type Warn = (text: string) => void;
type JudgedNode = Subject & { machine: Machine; clusterId: string; foreignFlags?: FlagsByProgram };
type JudgedCluster = ClusterForControlPlane & { controlPlanes: Machine[] };

const warnOnce = (run: Run, clusterName: string, warnings: string[], warn: Warn): void =>
  warnings.filter((text) => isFirstWarning(run, clusterName, text)).forEach((text) => warn(text));

/**
 * Checks a node's changes for hazards. Control plane components' flags are checked here rather than in the Cluster,
 * since only a control plane's old inputs show what was applied.
 */
export function checkNodeHazards(
  run: Run,
  owner: string,
  { networking, adopt, profileExceptions, podSecurity }: ClusterSettings,
  news: JudgedNode,
  olds: JudgedNode | undefined,
  warn: Warn,
): void {
  const isSameMachine = olds?.machine.hostId === news.machine.hostId;
  // A preview does not know the id of a Cluster that is renamed.
  const isSameCluster = isUnknown(news.clusterId) ? isSameMachine : olds?.clusterId === news.clusterId;
  const history =
    olds && isSameCluster
      ? { setup: setupOf(olds, networking), foreignFlags: olds.foreignFlags, isSameMachine, isAdopted: !!adopt }
      : undefined;
  const { refusals, warnings } = judge({ ...setupOf(news, networking), profileExceptions, podSecurity }, history);
  if (refusals.length > 0) throw new InvalidInput(refusals.map((refusal) => `${owner}: ${refusal}`));
  warnOnce(run, news.cluster.name, warnings, warn);
}

/**
 * The Cluster's old inputs may lag behind the control planes', so the Cluster checks their flags only in two cases: an
 * upgrade, which applies flags before any control plane is checked, and when every control plane is new and so has no
 * old inputs.
 */
export function checkClusterHazards(
  run: Run,
  { profileExceptions, podSecurity }: Pick<ClusterSettings, "profileExceptions" | "podSecurity">,
  news: JudgedCluster & { adopt?: boolean },
  olds: JudgedCluster | undefined,
  warn: Warn,
): void {
  kubeProxyHazards(news).map(warningOf).forEach(warn);
  if (!olds) return;
  const isSameMachine = olds.controlPlanes.some((old) =>
    news.controlPlanes.some(({ hostId }) => hostId === old.hostId),
  );
  const setupWith = (cluster: JudgedCluster): Setup =>
    setupOf({ cluster, controlPlanes: cluster.controlPlanes }, news.networking);
  const { refusals, warnings } = judge(
    { ...setupWith(news), profileExceptions, podSecurity },
    {
      setup: setupWith(olds),
      isSameMachine,
      isAdopted: !!news.adopt,
    },
  );
  if (refusals.length > 0 && !isUnknown(news.version) && news.version !== olds.version) {
    const hint = "If the cluster runs with this already, run `pulumi up` before you change version.";
    throw new InvalidInput(refusals.map((refusal) => `Cluster "${news.name}": ${refusal} ${hint}`));
  }
  if (!isSameMachine) warnOnce(run, news.name, warnings, warn);
}
