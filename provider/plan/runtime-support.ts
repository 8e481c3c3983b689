// Whether a node's Kubernetes, containerd and runc are releases that still get fixes, and that suit each other.
import { lt, major, minor } from "semver";
import { PINNED } from "../config/container-runtime";
import type { HostSettings } from "../config/host";
import { minorOf, NEWEST_MINOR, releaseOf } from "../config/values/versions";

/** containerd's support matrix (its RELEASES.md). By Kubernetes' minor version: the first patch of each series. */
const MATRIX: Record<number, string[]> = {
  31: ["1.6.34", "1.7.20", "2.0.0", "2.1.0"],
  32: ["1.6.36", "1.7.24", "2.0.1", "2.1.0"],
  33: ["1.6.36", "1.7.24", "2.0.4", "2.1.0"],
  34: ["1.6.39", "1.7.28", "2.0.6", "2.1.3"],
  35: ["1.7.28", "2.1.5", "2.2.0"],
  36: ["2.2.0", "2.3.0"],
  37: ["2.3.0", "2.4.0"],
};

/** A series that came out after the matrix's row counts as supported. */
function isSupported(containerd: string, firsts: string[]): boolean {
  const first = firsts.find((one) => major(one) === major(containerd) && minor(one) === minor(containerd));
  return !lt(containerd, first ?? firsts.at(-1)!);
}

export function containerdProblem(containerd: string, kubernetes: string): string | false {
  const firsts = MATRIX[minorOf(kubernetes)] ?? [];
  return (
    firsts.length > 0 &&
    !isSupported(containerd, firsts) &&
    `containerd ${containerd} is not supported with Kubernetes 1.${minorOf(kubernetes)}, which needs ${firsts.map((first) => `${first}+`).join(", ")}`
  );
}

/** With preinstalled software, the machine's image decides the releases, and may have fixes in older ones. */
export function runtimeWarnings(
  versions: { containerd?: string; runc?: string },
  kubernetes: string,
  isPreinstalled: boolean,
): string[] {
  const older = (["containerd", "runc"] as const).filter((part) => lt(versions[part] ?? PINNED[part], PINNED[part]));
  const unsupported = !!versions.containerd && containerdProblem(versions.containerd, kubernetes);
  return [
    unsupported && `${unsupported}.`,
    ...(isPreinstalled ? [] : older).map(
      (part) =>
        `${part} ${versions[part]} is older than ${PINNED[part]}, which this package pins. Set install.${part}Version to update it.`,
    ),
  ].filter((warning) => warning !== false);
}

/** A machine keeps the containerd that it comes with, unless the program names another. */
export const ownContainerdWarnings = (containerd: string | undefined, host: HostSettings): string[] =>
  host.runtime?.containerd || host.cluster.install.containerdVersion
    ? []
    : runtimeWarnings({ containerd }, host.kubeletVersion, host.cluster.install.source === "preinstalled");

const isPastEndOfLife = (version: string, now: number): boolean => now > Date.parse(releaseOf(version).endOfLife);

export function endOfLifeWarnings(version: string, now: number): string[] {
  if (!isPastEndOfLife(version, now)) return [];
  const later = Array.from(
    { length: NEWEST_MINOR - minorOf(version) },
    (_, index) => `1.${minorOf(version) + 1 + index}`,
  );
  const supported = later.find((minor) => !isPastEndOfLife(`${minor}.0`, now));
  const next = supported ? `Move to ${supported} or later.` : "Update pulumi-kubeadm, and move to a later release.";
  return [`Kubernetes 1.${minorOf(version)} has had no security fixes since ${releaseOf(version).endOfLife}. ${next}`];
}
