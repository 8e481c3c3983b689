// What a node's update will do, in words and in order. The update disturbs only the `effects` of these actions.
import { isDeepStrictEqual } from "node:util";
import { ETCD_POD_SETTINGS } from "../config/conflicts";
import { changedParts, describeRelease } from "../config/container-runtime";
import type { NodeInputs, NodeObserved } from "../config/node-inputs";
import { pinningOf } from "../config/pinning";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import type { UserFile } from "../config/schema/node";
import { hasEtcdPods, type Role } from "../config/settings";
import { POD_COMPONENTS, POD_NAMES, type PodComponent } from "../config/values/components";
import { entriesOf, valueAt } from "../config/values/objects";
import { hasUnknown, isUnknown } from "../config/values/unknown";
import type { Progress } from "../stored/state";
import { type Action, type Disruption, disrupts, type Effect, effectsOf, present } from "./actions";
import { changedPaths, touched, touches } from "./changes";
import { needsRenewal, type PreviewedNode, realChanges, repairOf } from "./node-change";
import { versionVerb } from "./upgrade";

/** Both the old and the new entry of each file that differs. */
function changedFiles({ files: before }: PreviewedNode, { files: after }: PreviewedNode): [string, UserFile][] {
  if (isUnknown(before) || isUnknown(after)) return [["files", { content: "" }]];
  const entries = [...Object.entries(before), ...Object.entries(after)];
  return entries.filter(([path]) => changedPaths(before[path], after[path]).length > 0);
}

const ETCD_POD_PATHS = ETCD_POD_SETTINGS.map((name) => `cluster.etcd.${name}`);

function restartedPods(changed: string[], files: UserFile[], cluster: ClusterForControlPlane): PodComponent[] {
  const reasons = (component: PodComponent): string[] => {
    if (component === "etcd") return ETCD_POD_PATHS;
    // An upgrade's own restarts end an emulation.
    const ofEmulation = touches(changed, "version") ? [] : ["cluster.binaryVersion"];
    return [`cluster.${component}`, ...ofEmulation, ...(component === "apiServer" ? ["cluster.etcd.external"] : [])];
  };
  const isMounted = (component: PodComponent): boolean => files.some(({ mountInto }) => mountInto?.includes(component));
  return POD_COMPONENTS.filter((component) => component !== "etcd" || hasEtcdPods(cluster)).filter(
    (component) => touches(changed, "cluster.imageRepository", ...reasons(component)) || isMounted(component),
  );
}

/** Kubernetes evicts for such a taint at once, past disruption budgets and `maxUnavailable`. */
export function evictions({ taints: before }: PreviewedNode, { taints: after }: PreviewedNode): Action[] {
  if (hasUnknown(after)) return [disrupts("evict pods, if a new taint has the effect NoExecute")];
  return (after ?? [])
    .filter((taint) => taint.effect === "NoExecute" && !before?.some((old) => isDeepStrictEqual(old, taint)))
    .map(({ key }) => disrupts(`evict the pods that do not tolerate ${key}, all at once`));
}

const DRAIN = disrupts("drain", { effects: ["drain"] });
const MOVE_ETCD_DATA = disrupts("stop etcd, and move its data", { interrupts: "etcd", effects: ["etcdData"] });
export const RESTARTS_CONTAINERD = disrupts("restart containerd", { effects: ["containerd"] });
const RESTARTS_KUBELET = disrupts("restart kubelet; pods keep running", {
  brief: "restart kubelet, while pods keep running",
  effects: ["kubelet"],
});

const restartOf = (component: PodComponent): Disruption =>
  component === "etcd"
    ? disrupts("restart etcd, and kube-apiserver with it", {
        brief: "restart etcd and kube-apiserver",
        interrupts: "etcd",
        effects: ["etcd", "apiServer"],
      })
    : disrupts(`restart ${POD_NAMES[component]}`, {
        interrupts: component === "apiServer" ? component : undefined,
        effects: [component],
      });

/** What an edit makes a node's update do. `changed` are its `realChanges`. */
export function nodePlan(changed: string[], olds: PreviewedNode, news: PreviewedNode): Action[] {
  const entries = changedFiles(olds, news);
  const files = entries.map(([, file]) => file);
  const hasUnknownFiles =
    entries.length > 0 &&
    (isUnknown(news.files) || files.some((file) => isUnknown(file) || hasUnknown([file.mountInto, file.restart])));
  const restarts = (unit: "kubelet" | "containerd"): boolean => files.some(({ restart }) => restart?.includes(unit));
  const isControlPlane = "apiServer" in news.cluster;
  const isUpgrade = touches(changed, "version");
  const version = isUnknown(news.version) ? "the new version" : news.version;
  const verb = versionVerb(olds.version, news.version);
  const maintenance = touches(changed, "maintenance.id") && news.maintenance;
  const [before, after] = [olds, news].map(({ kubelet, kubeletExtraArgs }) =>
    isUnknown(kubelet) || isUnknown(kubeletExtraArgs) ? undefined : pinningOf(kubelet, kubeletExtraArgs),
  );
  const repins = after !== undefined && before !== after;
  const replaced = changedParts(olds.runtime, news.runtime);
  const isConditional = !!maintenance && !isUnknown(maintenance) && maintenance.reboot === "ifNeeded";
  const drainsAnyway =
    isUpgrade || (maintenance && (!isConditional || maintenance.run)) || repins || replaced.length > 0;
  const drains = drainsAnyway || maintenance;
  const pods = "apiServer" in news.cluster ? restartedPods(changed, files, news.cluster as ClusterForControlPlane) : [];
  const interruptsAll = isControlPlane ? ({ interrupts: "etcd" } as const) : {};
  return present([
    ...entries.map(([path]) => `${valueAt(news.files, [path]) || path === "files" ? "write" : "remove"} ${path}`),
    // The Cluster's row names these restarts. What it has left of the edit follows here.
    isUpgrade && isControlPlane && { text: `${verb} the control plane to ${version}`, effects: [...POD_COMPONENTS] },
    touches(changed, "cluster.etcd.hostService") && { effects: ["etcd", "apiServer", "controllerManager"] },
    drains && (drainsAnyway ? DRAIN : disrupts("drain, if the machine asks for a reboot", { effects: ["drain"] })),
    ...replaced.map((part) =>
      disrupts(`change ${describeRelease(part, news.runtime?.[part] ?? "")}`, { effects: ["runtime"] }),
    ),
    touches(changed, "cluster.etcd.dataDir") && MOVE_ETCD_DATA,
    ...pods.map(restartOf),
    touches(changed, "cluster.etcd.resourceServers") && "objects already stored are not moved between etcds",
    hasUnknownFiles && disrupts("restart what its files ask for, which is not known yet", { isUncertain: true }),
    restarts("containerd") && RESTARTS_CONTAINERD,
    touches(changed, "cluster.isPreinstalled") &&
      disrupts("restart kubelet if its program moves", { effects: ["kubelet"] }),
    repins && disrupts("drop the kubelet's CPU and memory checkpoints, and restart it", { effects: ["kubelet"] }),
    !isUpgrade &&
      !repins &&
      (touches(changed, "kubelet", "kubeletExtraArgs") || restarts("kubelet")) &&
      RESTARTS_KUBELET,
    isUpgrade && disrupts(`${verb} kubelet to ${version}`, { effects: ["kubelet"] }),
    maintenance && { effects: ["maintenance"] },
    maintenance && (isUnknown(maintenance) || !!maintenance.run) && disrupts("run the maintenance script"),
    maintenance && !isUnknown(maintenance) && maintenance.reboot === true && disrupts("reboot", interruptsAll),
    isConditional && disrupts("reboot, if the machine asks for it", { isUncertain: true }),
    maintenance &&
      (isUnknown(maintenance) || isUnknown(maintenance.reboot)) &&
      disrupts("reboot if maintenance asks for it", { isUncertain: true }),
    drains && "uncordon",
    ...touched(changed, "labels", "annotations", "taints").map((what) => `set ${what}; nothing restarts`),
    ...(touches(changed, "taints") ? evictions(olds, news) : []),
    touches(changed, "controlPlanes") && news.cluster.endpoint === undefined && "reload HAProxy; open connections stay",
    touches(changed, "restoreId") && "reapply its Node's settings after the restore",
    touches(changed, "restoreId") &&
      isControlPlane && { text: "join afresh if it has missed the restore", effects: ["rejoin"] },
    touches(changed, "cluster.certificates.autoRenew") && "update the renewal timer; nothing restarts",
    touches(changed, "cluster.backup") && "update the backup timer; nothing restarts",
    touches(changed, "cluster.certSANs", "cluster.kubeconfig.server") &&
      "reissue the API server's certificate; nothing restarts",
  ]);
}

/** The actions for what a refresh or an earlier run has found necessary, by its code in `needs`. */
function neededActions(
  role: Role,
  { machine, version, maintenance }: NodeInputs,
  needs: string[],
): Record<Effect, Disruption> {
  const interrupts = role === "controlPlane" ? "etcd" : undefined;
  const reboots = !hasUnknown(maintenance) && !!maintenance?.reboot;
  return {
    rejoin: disrupts("reset, and join again", {
      loss: `ERASES what is left on ${machine.name}, if it is no longer in the cluster.`,
    }),
    drain: DRAIN,
    runtime: disrupts("replace its container runtime with the one that is staged"),
    etcdData: MOVE_ETCD_DATA,
    etcd: restartOf("etcd"),
    apiServer: restartOf("apiServer"),
    controllerManager: restartOf("controllerManager"),
    scheduler: restartOf("scheduler"),
    containerd: RESTARTS_CONTAINERD,
    kubelet:
      needs.includes("drain") && !isUnknown(version) ? disrupts(`restart kubelet, as ${version}`) : RESTARTS_KUBELET,
    maintenance: disrupts(
      `do its maintenance${reboots ? `, and reboot${maintenance.reboot === true ? "" : " if needed"}` : ""}`,
      reboots ? { interrupts } : {},
    ),
  };
}

/** What an update does though no input has changed. */
function upkeepPlan(role: Role, observed: NodeInputs & Partial<NodeObserved>, news: NodeInputs): Action[] {
  const { repair } = repairOf(observed, news) ?? {};
  const interrupts = role === "controlPlane" && repair !== "restart" ? "etcd" : undefined;
  const loss =
    repair === "rejoin" ? `ERASES ${news.machine.name}, which is unhealthy, and has it join again.` : undefined;
  return present([
    repair && { brief: `repair it with a ${repair}`, interrupts, loss },
    role === "controlPlane" &&
      needsRenewal(observed, news) && {
        brief: "renew certificates, and restart the static pods",
        interrupts: "etcd",
        effects: [...POD_COMPONENTS],
      },
  ]);
}

/** All that an update does: for the preview, and so that the update itself does no more. */
export function nodeUpdatePlan(
  role: Role,
  changed: string[],
  olds: NodeInputs & Partial<NodeObserved> & Progress,
  news: NodeInputs,
): Action[] {
  const { needs = [] } = olds;
  const planned = [
    ...upkeepPlan(role, olds, news),
    ...nodePlan(realChanges(changed, olds, news, olds.foreignFlags), olds, news),
  ];
  const needed = entriesOf(neededActions(role, news, needs))
    .filter(([effect]) => needs.includes(effect) && !effectsOf(planned).includes(effect))
    .filter(([effect]) => effect !== "apiServer" || !needs.includes("etcd"))
    .map(([effect, action]) => ({ ...action, effects: [effect, ...(action.effects ?? [])] }));
  return [...needed, ...planned];
}
