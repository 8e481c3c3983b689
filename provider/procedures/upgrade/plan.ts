// The row of an upgrade of the control planes.
import { gt, rsort } from "semver";
import { backsUpFirst } from "../../config/backup";
import type { ClusterInputs } from "../../config/cluster-inputs";
import { unique } from "../../config/values/objects";
import { hasUnknown } from "../../config/values/unknown";
import { isMinorBefore, minorOf } from "../../config/values/versions";
import { type Action, disrupts } from "../../plan/actions";
import { touches } from "../../plan/changes";
import { removalCondition } from "../../plan/cluster-change";
import { someOf } from "../../plan/summary";
import { kubeletStops, upgradePath, versionVerb } from "../../plan/upgrade";
import type { ClusterMembers } from "../participants";
import {
  afterRestore,
  type Asked,
  type Edit,
  type Procedure,
  type ProcedureRun,
  REPAIRS,
  type Unfinished,
} from "../procedure";
import type { ObservedControlPlane } from "../under-way";
import { outdatedKubeProxy } from "./addons";
import { storedVersion, UPGRADE_CONTROL_PLANES } from "./upgrade";

function wayBack(olds: ClusterInputs, news: ClusterInputs, [first = news.version]: string[]): Action | false {
  if (!isMinorBefore(olds.version, news.version))
    return (
      olds.version !== news.version && { condition: `This can be undone, by putting version back to ${olds.version}.` }
    );
  const emulate =
    first === news.version && !news.binaryVersion ? ` To keep one, add emulate: "1.${minorOf(olds.version)}".` : "";
  return {
    condition: olds.binaryVersion
      ? `NO WAY BACK to ${olds.version}, once the first control plane has stopped emulating it.`
      : `NO WAY BACK to ${olds.version}, once the first control plane runs ${first}.${emulate}`,
  };
}

function upgradePlan(olds: ClusterInputs, news: ClusterInputs): (Action | false)[] {
  const isKnown = !hasUnknown([news.version, news.upgradeVia]);
  const path = isKnown ? upgradePath(olds.version, news.version, news.upgradeVia) : ["the new version"];
  const stops = isKnown ? kubeletStops(olds.version, news.version, news.version, news.upgradeVia) : [];
  return [
    backsUpFirst(news) && disrupts(path.length > 1 ? "take a backup before each step" : "take a backup"),
    disrupts(
      `${versionVerb(olds.version, news.version)} the control planes to ${path.join(", then ")}, one at a time`,
      { interrupts: "etcd" },
    ),
    removalCondition("version", olds, news),
    isKnown && wayBack(olds, news, path),
    ...stops.map(({ version }) => disrupts(`on the way, drain each node and upgrade its kubelet to ${version}`)),
  ];
}

const versionsOn = (controlPlanes: ObservedControlPlane[]): string[] =>
  rsort(unique(controlPlanes.flatMap(({ version }) => version ?? [])));

function underWay(controlPlanes: ObservedControlPlane[], asked: Asked, edit?: Edit): Unfinished | undefined {
  const [newest, older] = versionsOn(controlPlanes);
  if (!newest) return undefined;
  const goesWith = [...REPAIRS, "removal"] as const;
  const ahead = controlPlanes.filter(({ version }) => version === newest).map(({ machine }) => machine.name);
  if (isMinorBefore(asked.version, newest)) {
    return {
      problem: `Kubernetes is ${newest} on ${someOf(ahead)}, and cannot go back to ${asked.version}`,
      goesWith,
      missingEdit: `Set version to ${newest}${asked.binaryVersion ? ", with no emulate" : ""}`,
    };
  }
  // A restore may leave the machines a minor release behind the state, and names the upgrade itself.
  const isBetween =
    !!edit && ![asked.version, edit.olds.version].includes(newest) && !isMinorBefore(newest, edit.olds.version);
  if (!older && !isBetween) return undefined;
  const problem = gt(newest, asked.version)
    ? `Kubernetes is ${newest} on ${someOf(ahead)}, and the program has ${asked.version}`
    : `the upgrade to ${older ? newest : asked.version} is unfinished`;
  return { problem, goesWith };
}

async function versionDrift({ api, cluster }: ClusterMembers): Promise<string[]> {
  const version = await storedVersion(api);
  if (version !== cluster.version) return [`kubeadm's ConfigMap has version ${version}`];
  const outdated = await outdatedKubeProxy(api, cluster);
  return outdated ? [`kube-proxy has version ${outdated}`] : [];
}

/** A restore may have brought back the ConfigMap or the add-ons of an earlier release. */
export const hasUpgrade = async (run: ProcedureRun): Promise<boolean> =>
  touches(run.changed, "version") ||
  !!run.before?.needs?.includes("upgrade") ||
  (run.isRestored && (await versionDrift(run)).length > 0);

export const UPGRADE: Procedure = {
  id: "upgrade",
  edit: { verb: "be upgraded", arguments: "version" },
  due: ({ olds, news, changed }, isNeeded) => (touches(changed, "version") || isNeeded ? upgradePlan(olds, news) : []),
  waitsForWindow: true,
  follows: afterRestore,
  underWay,
  isDone: (controlPlanes, news) => controlPlanes.every(({ version }) => version === news.version),
  drift: versionDrift,
  async run(run) {
    if (await hasUpgrade(run)) await UPGRADE_CONTROL_PLANES.run(run.api.task, run);
  },
};
