// What an edit means for one node: which of its changes count, and whether it has work without one.
import { isDeepStrictEqual } from "node:util";
import { clusterPathsWith, nodePathsWith } from "../config/arguments";
import { etcdOverrides, ownDefaults } from "../config/flag-rules";
import type { NodeInputs, NodeObserved } from "../config/node-inputs";
import type { ClusterForControlPlane, ClusterForWorker, MemberSettings } from "../config/resource-inputs";
import { hasEtcdPods, type Role } from "../config/settings";
import { POD_COMPONENTS, type Program } from "../config/values/components";
import { areKnownFlags, type Flags, isRemoval, mergeFlags, withoutNamesOf } from "../config/values/flags";
import { entriesOf, keysOf, valueAt } from "../config/values/objects";
import { hasUnknown, type MaybeUnknown, UNKNOWN } from "../config/values/unknown";
import { hasExpired, isRenewalDue } from "./certificates";
import { touches } from "./changes";
import { decideRepair, type Decision } from "./health";

export type FlagsByProgram = Partial<Record<Program, Flags>>;
type UnknownInPreview = "version" | "files" | "kubelet" | "kubeletExtraArgs" | "maintenance";
export type PreviewedNode = Omit<MemberSettings, UnknownInPreview> & {
  [Key in keyof Pick<MemberSettings, UnknownInPreview>]: MaybeUnknown<MemberSettings[Key]>;
} & { cluster: ClusterForWorker };

const flagsPath = (program: Program): string =>
  program === "kubelet" ? "kubeletExtraArgs" : `cluster.${program}.extraArgs`;

/** Each component's flags, except those that kubeadm sets and no edit can change. */
export function mergedFlags(
  node: PreviewedNode,
  foreign: FlagsByProgram = {},
): Partial<Record<Program, MaybeUnknown<Flags>>> {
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
export function realChanges(
  changed: string[],
  olds: PreviewedNode,
  news: PreviewedNode,
  foreign: FlagsByProgram | undefined,
): string[] {
  const [before, after] = [mergedFlags(olds, foreign), mergedFlags(news, foreign)];
  const programs = keysOf(after);
  // Someone may have added the flag since the last refresh.
  const removalsOf = (node: PreviewedNode, program: Program): Flags => {
    const user = valueAt(node, flagsPath(program).split("."));
    return areKnownFlags(user) ? user.filter(isRemoval) : [];
  };
  const differs = (program: Program): boolean =>
    !isDeepStrictEqual(before[program], after[program]) ||
    withoutNamesOf(removalsOf(news, program), removalsOf(olds, program)).length > 0;
  return [
    ...changed.filter((path) => !programs.map(flagsPath).includes(path)),
    ...programs.filter(differs).map(flagsPath),
  ];
}

/** The flags that others added, and that the Pulumi program has neither set nor removed since. */
export function stillForeign(node: PreviewedNode, foreign: FlagsByProgram): FlagsByProgram | undefined {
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
