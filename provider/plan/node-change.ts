// What an edit means for one node: which of its changes count, and what they will disturb.
import { isDeepStrictEqual } from "node:util";
import { clusterPathsWith, nodePathsWith } from "../config/arguments";
import { ETCD_POD_SETTINGS } from "../config/conflicts";
import { changedParts, describeRelease } from "../config/container-runtime";
import { etcdOverrides, ownDefaults } from "../config/flag-rules";
import type { NodeInputs, NodeObserved } from "../config/node-inputs";
import { pinningOf } from "../config/pinning";
import type { ClusterForControlPlane, ClusterForWorker, MemberSettings } from "../config/resource-inputs";
import type { UserFile } from "../config/schema/node";
import { hasEtcdPods, type Role } from "../config/settings";
import { POD_COMPONENTS, POD_NAMES, type PodComponent, type Program } from "../config/values/components";
import { areKnownFlags, type Flags, mergeFlags, withoutNamesOf } from "../config/values/flags";
import { entriesOf, keysOf, valueAt } from "../config/values/objects";
import { hasUnknown, isUnknown, type MaybeUnknown, UNKNOWN } from "../config/values/unknown";
import type { Progress } from "../stored/state";
import { type Action, disrupts, present } from "./actions";
import { hasExpired, isRenewalDue } from "./certificates";
import { changedPaths, touched, touches } from "./changes";
import { decideRepair, type Decision } from "./health";

export type FlagsByProgram = Partial<Record<Program, Flags>>;
type UnknownInPreview = "version" | "files" | "kubelet" | "kubeletExtraArgs" | "maintenance";
type Node = Omit<MemberSettings, UnknownInPreview> & {
  [Key in keyof Pick<MemberSettings, UnknownInPreview>]: MaybeUnknown<MemberSettings[Key]>;
} & { cluster: ClusterForWorker };

const flagsPath = (program: Program): string =>
  program === "kubelet" ? "kubeletExtraArgs" : `cluster.${program}.extraArgs`;

/** Each component's flags, except those that kubeadm sets and no edit can change. */
export function mergedFlags(node: Node, foreign: FlagsByProgram = {}): Partial<Record<Program, MaybeUnknown<Flags>>> {
  const { etcd }: Partial<ClusterForControlPlane> = node.cluster;
  const programs: Program[] = [
    ...(etcd ? POD_COMPONENTS.filter((name) => name !== "etcd" || hasEtcdPods({ etcd })) : []),
    "kubelet",
  ];
  const merge = (program: Program): MaybeUnknown<Flags> => {
    const user = valueAt(node, flagsPath(program).split("."));
    const servers = program === "apiServer" ? etcd?.resourceServers : undefined;
    if (!areKnownFlags(user) || hasUnknown(servers)) return UNKNOWN;
    return mergeFlags({
      managed: etcdOverrides(servers),
      defaults: ownDefaults(program),
      foreign: foreign[program] ?? [],
      user,
    });
  };
  return Object.fromEntries(programs.map((program) => [program, merge(program)]));
}

/** `changed`, without edits to flags that leave the merged flags as they were. */
export function realChanges(changed: string[], olds: Node, news: Node, foreign: FlagsByProgram | undefined): string[] {
  const [before, after] = [mergedFlags(olds, foreign), mergedFlags(news, foreign)];
  const programs = keysOf(after);
  return [
    ...changed.filter((path) => !programs.map(flagsPath).includes(path)),
    ...programs.filter((program) => !isDeepStrictEqual(before[program], after[program])).map(flagsPath),
  ];
}

/** Both the old and the new entry of each file that differs. */
function changedFiles({ files: before }: Node, { files: after }: Node): [string, UserFile][] {
  if (isUnknown(before) || isUnknown(after)) return [["files", { content: "" }]];
  const entries = [...Object.entries(before), ...Object.entries(after)];
  return entries.filter(([path]) => changedPaths(before[path], after[path]).length > 0);
}

const ETCD_POD_PATHS = ETCD_POD_SETTINGS.map((name) => `cluster.etcd.${name}`);

function restartedPods(changed: string[], files: UserFile[], cluster: ClusterForControlPlane): PodComponent[] {
  const reasons = (component: PodComponent): string[] => {
    if (component === "etcd") return ETCD_POD_PATHS;
    return [`cluster.${component}`, ...(component === "apiServer" ? ["cluster.etcd.external"] : [])];
  };
  const isMounted = (component: PodComponent): boolean => files.some(({ mountInto }) => mountInto?.includes(component));
  return POD_COMPONENTS.filter((component) => component !== "etcd" || hasEtcdPods(cluster)).filter(
    (component) => touches(changed, "cluster.imageRepository", ...reasons(component)) || isMounted(component),
  );
}

/** Kubernetes evicts for such a taint at once, past disruption budgets and `maxUnavailable`. */
function evictions({ taints: before }: Node, { taints: after }: Node): Action[] {
  if (hasUnknown(after)) return [disrupts("evict pods, if a new taint has the effect NoExecute")];
  return (after ?? [])
    .filter((taint) => taint.effect === "NoExecute" && !before?.some((old) => isDeepStrictEqual(old, taint)))
    .map(({ key }) => disrupts(`evict the pods that do not tolerate ${key}, all at once`));
}

export function nodePlan(changed: string[], olds: Node, news: Node): Action[] {
  const entries = changedFiles(olds, news);
  const files = entries.map(([, file]) => file);
  const hasUnknownFiles =
    entries.length > 0 &&
    (isUnknown(news.files) || files.some((file) => isUnknown(file) || hasUnknown([file.mountInto, file.restart])));
  const restarts = (unit: "kubelet" | "containerd"): boolean => files.some(({ restart }) => restart?.includes(unit));
  const isControlPlane = "apiServer" in news.cluster;
  const isUpgrade = touches(changed, "version");
  const version = isUnknown(news.version) ? "the new version" : news.version;
  const maintenance = touches(changed, "maintenance.id") && news.maintenance;
  const [before, after] = [olds, news].map(({ kubelet, kubeletExtraArgs }) =>
    isUnknown(kubelet) || isUnknown(kubeletExtraArgs) ? undefined : pinningOf(kubelet, kubeletExtraArgs),
  );
  const repins = after !== undefined && before !== after;
  const replaced = changedParts(olds.runtime, news.runtime);
  const drains = isUpgrade || maintenance || repins || replaced.length > 0;
  const pods = "apiServer" in news.cluster ? restartedPods(changed, files, news.cluster as ClusterForControlPlane) : [];
  const interruptsAll = isControlPlane ? ({ interrupts: "etcd" } as const) : {};
  const restart = (component: PodComponent): Action =>
    component === "etcd"
      ? disrupts("restart etcd, and kube-apiserver with it", {
          brief: "restart etcd and kube-apiserver",
          interrupts: "etcd",
        })
      : disrupts(`restart ${POD_NAMES[component]}`, component === "apiServer" ? { interrupts: component } : {});
  return present([
    ...entries.map(([path]) => `${valueAt(news.files, [path]) || path === "files" ? "write" : "remove"} ${path}`),
    isUpgrade && isControlPlane && `upgrade the control plane to ${version}`,
    drains && disrupts("drain"),
    ...replaced.map((part) => disrupts(`change ${describeRelease(part, news.runtime?.[part] ?? "")}`)),
    touches(changed, "cluster.etcd.dataDir") && disrupts("stop etcd, and move its data", interruptsAll),
    ...pods.map(restart),
    touches(changed, "cluster.etcd.resourceServers") && "objects already stored are not moved between etcds",
    hasUnknownFiles && disrupts("restart what its files ask for, which is not known yet", { isUncertain: true }),
    restarts("containerd") && disrupts("restart containerd"),
    touches(changed, "cluster.isPreinstalled") && disrupts("restart kubelet if its program moves"),
    repins && disrupts("drop the kubelet's CPU and memory checkpoints, and restart it"),
    !isUpgrade &&
      !repins &&
      (touches(changed, "kubelet", "kubeletExtraArgs") || restarts("kubelet")) &&
      disrupts("restart kubelet; pods keep running", { brief: "restart kubelet, while pods keep running" }),
    isUpgrade && disrupts(`upgrade kubelet to ${version}`),
    maintenance && (isUnknown(maintenance) || !!maintenance.run) && disrupts("run the maintenance script"),
    maintenance && !isUnknown(maintenance) && maintenance.reboot === true && disrupts("reboot", interruptsAll),
    maintenance &&
      (isUnknown(maintenance) || isUnknown(maintenance.reboot)) &&
      disrupts("reboot if maintenance asks for it", { isUncertain: true }),
    drains && "uncordon",
    ...touched(changed, "labels", "annotations", "taints").map((what) => `set ${what}; nothing restarts`),
    ...(touches(changed, "taints") ? evictions(olds, news) : []),
    touches(changed, "controlPlanes") && news.cluster.endpoint === undefined && "reload HAProxy; open connections stay",
    touches(changed, "restoreId") && "reapply its Node's settings after the restore",
    touches(changed, "cluster.certificates.autoRenew") && "update the renewal timer; nothing restarts",
    touches(changed, "cluster.backup") && "update the backup timer; nothing restarts",
    touches(changed, "cluster.certSANs", "cluster.kubeconfig.server") &&
      "reissue the API server's certificate; nothing restarts",
  ]);
}

/** The flags that others added, and that the Pulumi program has neither set nor removed since. */
export function stillForeign(node: Node, foreign: FlagsByProgram): FlagsByProgram | undefined {
  const entries = entriesOf(foreign).map(([program, flags]): [string, Flags] => {
    const user = valueAt(node, flagsPath(program).split("."));
    return [program, areKnownFlags(user) ? withoutNamesOf(flags, user) : flags];
  });
  const remaining = entries.filter(([, flags]) => flags.length > 0);
  return remaining.length > 0 ? Object.fromEntries(remaining) : undefined;
}

/** Whether a changed input of a node matters only to later operations, so that its update contacts no machine. */
export function isStateOnly(role: Role, { cluster }: NodeInputs, path: string): boolean {
  const ignoresControlPlanes =
    typeof cluster.endpoint === "string" || (role === "worker" && cluster.endpoint !== undefined);
  const paths = [
    ...nodePathsWith("stored", "always stored"),
    ...clusterPathsWith("stored", "always stored").map((own) => `cluster.${own}`),
    ...[
      "isChecked",
      "secretPaths",
      "cluster.name",
      "machine.ssh",
      "machine.identity.hostKey",
      "machine.identity.bastionKeys",
    ],
    ...(ignoresControlPlanes ? ["controlPlanes"] : []),
  ];
  // Adding or removing the whole `maintenance` changes its id too, which does need work on the machine.
  return path !== "maintenance" && touches([path], ...paths);
}

/**
 * A worker's kubelet renews its own certificate, so a stored date in the past is only a reason to check the machine.
 */
export function needsRenewal(state: NodeInputs & Partial<NodeObserved>, { cluster }: NodeInputs): boolean {
  const { certificatesExpireAt } = state;
  const { certificates }: Partial<ClusterForControlPlane> = cluster;
  const { certificates: before }: Partial<ClusterForControlPlane> = state.cluster;
  // The timer renews them unseen, so the stored date says nothing. A refresh finds a timer that has failed.
  if (certificates?.autoRenew && before?.autoRenew) return false;
  return certificates
    ? !hasUnknown(certificates) && isRenewalDue(certificatesExpireAt, certificates)
    : hasExpired(certificatesExpireAt);
}

export const repairOf = (
  { health, tried }: Partial<NodeObserved>,
  { healthCheck }: NodeInputs,
): Decision | undefined => (hasUnknown(healthCheck) ? undefined : decideRepair(health, healthCheck, tried));

export const NOT_IN_CLUSTER = "it is not in the cluster";

/** What an update does though no input has changed. */
export function upkeepPlan(
  role: Role,
  observed: NodeInputs & Partial<NodeObserved> & Progress,
  news: NodeInputs,
): Action[] {
  const { repair } = repairOf(observed, news) ?? {};
  const interrupts = role === "controlPlane" && repair !== "restart" ? "etcd" : undefined;
  const loss =
    repair === "rejoin" ? `ERASES ${news.machine.name}, which is unhealthy, and has it join again.` : undefined;
  return present([
    observed.pending?.includes(NOT_IN_CLUSTER) && {
      brief: "reset, and join again",
      loss: `ERASES what is left on ${news.machine.name}, which is no longer in the cluster.`,
    },
    repair && { brief: `repair it with a ${repair}`, interrupts, loss },
    role === "controlPlane" &&
      needsRenewal(observed, news) && { brief: "renew certificates, and restart the static pods", interrupts: "etcd" },
  ]);
}
