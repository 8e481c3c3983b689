// Which releases the lab runs: prebuilt packages, or with LAB_RELEASES=current the newest, built from source.
import { existsSync } from "node:fs";
import { gte } from "semver";
import { NEWEST_TESTED } from "../../provider/config/values/versions";

const chosen = process.env.LAB_RELEASES || "prebuilt";
if (!["prebuilt", "current"].includes(chosen))
  throw new Error(`LAB_RELEASES is "${chosen}". Set it to "current" or "prebuilt".`);
export const IS_CURRENT = chosen === "current";

/** One release of each minor version, oldest first. */
export const PREBUILT_KUBERNETES = ["1.31.4", "1.32.3", "1.33.4", "1.34.3"];
export const CURRENT_KUBERNETES = ["1.35.4", "1.36.3", NEWEST_TESTED];
export const isBuiltFromSource = (kubernetes: string): boolean => gte(kubernetes, CURRENT_KUBERNETES[0]!);

/** What a test runs unless it names a release, and the minor version before that. */
export const [PREVIOUS_KUBERNETES, KUBERNETES] = (IS_CURRENT ? CURRENT_KUBERNETES : PREBUILT_KUBERNETES).slice(-2) as [
  string,
  string,
];

export const CURRENT_PULUMI = { engine: "3.277.0", sdk: "3.280.0", nodejs: "24" };

/** Debian's etcd under its true version, from which kubeadm chooses flags. */
export const DEBIAN_ETCD_TAG = "3.5.16-0";
/** Debian's is too old to go on to 3.6, or to be the external etcd of a current release. */
export const LAST_ETCD_35_TAG = "3.5.36-0";
/** Unset where the lab has the etcd that kubeadm names. */
export const etcdTagFor = (kubernetes: string): string | undefined =>
  isBuiltFromSource(kubernetes) ? undefined : DEBIAN_ETCD_TAG;

/** Hosts have the outer machine's cgroups, and from 1.35 a kubelet must be told to accept version 1. */
export const kubeletSettingsFor = (kubernetes: string): { failCgroupV1: false } | undefined =>
  isBuiltFromSource(kubernetes) && !existsSync("/sys/fs/cgroup/cgroup.controllers")
    ? { failCgroupV1: false }
    : undefined;
