// The settings that are checked for hazards, and helpers that read flags as the components do.
import type { ClusterForControlPlane, ClusterForWorker, MemberSettings } from "../../config/resource-inputs";
import type { UserFile } from "../../config/schema/node";
import { type ClusterSettings, hasEtcdPods } from "../../config/settings";
import { POD_COMPONENTS, type Program } from "../../config/values/components";
import { type Flags, valuesOf } from "../../config/values/flags";
import { type Bag, isBag, valueAt } from "../../config/values/objects";
import { hasUnknown, type MaybeUnknown } from "../../config/values/unknown";
import type { FlagsByProgram } from "../node-change";

/** A field that a preview does not know yet is unset, and is checked during `pulumi up`. */
export interface Setup extends Pick<ClusterSettings, "profileExceptions" | "podSecurity"> {
  /** Unset on a worker. Its values may be unknown. */
  controlPlane?: ClusterForControlPlane;
  controlPlaneCount: number;
  profile?: string;
  /** The flags of the components that the node runs, including "!name" removals. */
  flags: FlagsByProgram;
  networking?: ClusterSettings["networking"];
  kubelet?: Bag;
  files?: Record<string, MaybeUnknown<UserFile>>;
  hasOwnRanges: boolean;
}

/** A node's inputs, or only `cluster` to check the settings that all control planes share. */
export type Subject = Partial<Omit<MemberSettings, "kubelet" | "kubeletExtraArgs" | "files">> & {
  cluster: ClusterForWorker | ClusterForControlPlane;
  controlPlanes: unknown[];
  kubelet?: MaybeUnknown<Bag>;
  kubeletExtraArgs?: MaybeUnknown<Flags>;
  files?: MaybeUnknown<Setup["files"]>;
};

export function setupOf(subject: Subject, networking: Setup["networking"]): Setup {
  const { cluster, kubelet, files } = subject;
  const controlPlane = "apiServer" in cluster ? cluster : undefined;
  const pods = POD_COMPONENTS.filter((name) => name !== "etcd" || !controlPlane || hasEtcdPods(controlPlane));
  const given: [Program, unknown][] = [
    ...pods.map((name): [Program, unknown] => [name, valueAt(controlPlane, [name, "extraArgs"])]),
    ["kubelet", subject.kubeletExtraArgs],
  ];
  const flags = given.filter((entry): entry is [Program, Flags] => Array.isArray(entry[1]));
  return {
    controlPlane,
    profile: cluster.profile,
    controlPlaneCount: subject.controlPlanes.length,
    flags: Object.fromEntries(flags),
    networking: hasUnknown(networking) ? undefined : networking,
    kubelet: isBag(kubelet) ? kubelet : undefined,
    files: isBag(files) ? files : undefined,
    hasOwnRanges: subject.podCidrs !== undefined,
  };
}

/** The items of a comma-separated flag. If the flag is repeated, its lists are joined. */
export const listOf = (flags: Flags | undefined, name: string): string[] =>
  valuesOf(flags, name).flatMap((value) => value.split(",").flatMap((item) => item.trim() || []));

/** Go's spellings of a boolean. */
export const isFalse = (value: string | undefined): boolean => /^(0|f|false)$/i.test(value ?? "");
export const isTrue = (value: string | undefined): boolean => /^(1|t|true)$/i.test(value ?? "");

export const isLoopback = (address: string): boolean => /^(127\.|::1$|localhost$)/.test(address);

/** A flag as a message names it. */
export const flagIn = (program: Program, name: string): string =>
  `--${name} in ${program === "kubelet" ? "kubeletExtraArgs" : `${program}.extraArgs`}`;

/** Both paths must be normalized. A folder counts as within itself. */
export const isWithin = (path: string, folder: string): boolean =>
  `${path}/`.startsWith(folder.endsWith("/") ? folder : `${folder}/`);
