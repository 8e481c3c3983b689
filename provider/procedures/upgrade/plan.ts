// The row of an upgrade of the control planes.
import { gt, rsort } from "semver";
import { backsUpFirst } from "../../config/backup";
import type { ClusterInputs } from "../../config/cluster-inputs";
import { unique } from "../../config/values/objects";
import { hasUnknown } from "../../config/values/unknown";
import { type Action, disrupts } from "../../plan/actions";
import { touches } from "../../plan/changes";
import { removalCondition } from "../../plan/cluster-change";
import { someOf } from "../../plan/summary";
import { kubeletStops, upgradePath } from "../../plan/upgrade";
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

function upgradePlan(olds: ClusterInputs, news: ClusterInputs): (Action | false)[] {
  const isKnown = !hasUnknown([news.version, news.upgradeVia]);
  const path = isKnown ? upgradePath(olds.version, news.version, news.upgradeVia) : ["the new version"];
  const stops = isKnown ? kubeletStops(olds.version, news.version, news.version, news.upgradeVia) : [];
  return [
    backsUpFirst(news) && disrupts(path.length > 1 ? "take a backup before each step" : "take a backup"),
    disrupts(`upgrade the control planes to ${path.join(", then ")}, one at a time`, { interrupts: "etcd" }),
    removalCondition("version", olds, news),
    ...stops.map(({ version }) => disrupts(`on the way, drain each node and upgrade its kubelet to ${version}`)),
  ];
}

const versionsOn = (controlPlanes: ObservedControlPlane[]): string[] =>
  rsort(unique(controlPlanes.flatMap(({ version }) => version ?? [])));

function underWay(controlPlanes: ObservedControlPlane[], asked: Asked, edit?: Edit): Unfinished | undefined {
  const [newest, older] = versionsOn(controlPlanes);
  if (!newest) return undefined;
  const goesWith = [...REPAIRS, "removal"] as const;
  if (gt(newest, asked.version)) {
    const ahead = controlPlanes.filter(({ version }) => version === newest).map(({ machine }) => machine.name);
    return {
      problem: `Kubernetes is ${newest} on ${someOf(ahead)}, and cannot go back to ${asked.version}`,
      goesWith,
      missingEdit: `Set version to ${newest}`,
    };
  }
  const isBetween = newest !== asked.version && !!edit && gt(newest, edit.olds.version);
  return older || isBetween
    ? { problem: `the upgrade to ${older ? newest : asked.version} is unfinished`, goesWith }
    : undefined;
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
  follows: afterRestore,
  underWay,
  isDone: (controlPlanes, news) => controlPlanes.every(({ version }) => version === news.version),
  drift: versionDrift,
  async run(run) {
    if (await hasUpgrade(run)) await UPGRADE_CONTROL_PLANES.run(run.api.task, run);
  },
};
