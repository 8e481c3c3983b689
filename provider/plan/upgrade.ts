// Which changes of version Kubernetes and etcd allow.
import { rsort } from "semver";
import { imageTagsOf, knownReleaseOf } from "../config/image-tags";
import { InvalidInput } from "../config/schema/parse";
import { hasUnknown, type MaybeUnknown } from "../config/values/unknown";
import { isMinorBefore, KUBELET_SKEW, minorOf, releaseOf } from "../config/values/versions";
import lt from "semver/functions/lt";

export const minorsBetween = (from: string, to: string): number[] =>
  Array.from({ length: Math.max(0, minorOf(to) - minorOf(from) - 1) }, (_, index) => minorOf(from) + 1 + index);

/** Of several releases of one minor version, the newest counts. */
const releaseIn = (via: string[], minor: number): string | undefined =>
  rsort(via.filter((one) => minorOf(one) === minor))[0];

/** The releases that the control planes go through, ending with `to`. */
export const upgradePath = (from: string, to: string, via: string[] = []): string[] => [
  ...minorsBetween(from, to).flatMap((minor) => releaseIn(via, minor) ?? []),
  to,
];

export const versionVerb = (from: MaybeUnknown<string>, to: MaybeUnknown<string>): string =>
  !hasUnknown([from, to]) && lt(to, from) ? "downgrade" : "upgrade";

export function upgradeRefusal(from: string, to: string, via: string[] = []): string | undefined {
  if (isMinorBefore(to, from))
    return `version cannot go back from ${from} to ${to}. Put it back, or build a new cluster and move the workloads.`;
  const between = minorsBetween(from, to);
  if (between.every((minor) => releaseIn(via, minor))) return undefined;
  const releases = between.map((minor) => `"${releaseIn(via, minor) ?? knownReleaseOf(minor)}"`);
  return `version cannot skip from ${from} to ${to}. To go through the releases in between, add this line, with newer patches if you like:\n  upgradeVia: [${releases.join(", ")}],`;
}

/** A kubelet's upgrade in the middle of the control planes': it goes to `version` while they run the minor release `at`. */
export interface KubeletStop {
  at: number;
  version?: string;
}

/**
 * As few stops as keep a kubelet within its skew on the cluster's way to `cluster`. `target` is the kubelet's own version
 * at the end. A stop whose release the program does not name has no `version`, and ends the list.
 */
export function kubeletStops(kubelet: string, target: string, cluster: string, via: string[] = []): KubeletStop[] {
  const at = minorOf(kubelet) + KUBELET_SKEW;
  if (minorOf(cluster) <= at || minorOf(target) <= minorOf(kubelet)) return [];
  const version = minorOf(target) <= at ? target : releaseIn(via, at);
  return [{ at, version }, ...(version ? kubeletStops(version, target, cluster, via) : [])];
}

/** A worker's own `version`, against the cluster's. */
function skewRefusal(kubelet: string, cluster: string): string | undefined {
  if (lt(cluster, kubelet))
    return `version ${kubelet} is ahead of the cluster's ${cluster}. Upgrade the cluster first.`;
  const oldest = minorOf(cluster) - KUBELET_SKEW;
  return minorOf(kubelet) < oldest
    ? `version ${kubelet} is too far behind the cluster's ${cluster}. Raise it to 1.${oldest} or later first.`
    : undefined;
}

export function checkSkew(
  workerName: string,
  kubelet: MaybeUnknown<string> | undefined,
  cluster: MaybeUnknown<string>,
): void {
  const problem = kubelet && !hasUnknown([kubelet, cluster]) && skewRefusal(kubelet, cluster);
  if (problem) throw new InvalidInput([`WorkerNode "${workerName}": ${problem}`]);
}

interface EtcdChoice {
  version: string;
  imageTag?: string;
}

/** etcd's minor version, such as 5 for 3.5. NaN if the image tag does not show it. */
export const etcdSeries = ({ version, imageTag }: EtcdChoice): number =>
  Number(/^v?3\.(\d+)/.exec(imageTag ?? releaseOf(version).etcd)?.[1]);

/** By the minor version that etcd goes to: the patch of the one before that etcd's makers ask for. */
const LEAST_PATCH_BEFORE: Record<number, number> = { 6: 26, 7: 11 };

/** No refusal, since kubeadm's own releases make these steps from older patches. */
export function etcdAdvice(from: EtcdChoice, to: EtcdChoice): string | undefined {
  const [before, after] = [etcdSeries(from), etcdSeries(to)];
  const patch = Number(/^v?3\.\d+\.(\d+)/.exec(from.imageTag ?? imageTagsOf(from.version).etcd)?.[1]);
  const least = LEAST_PATCH_BEFORE[after] ?? 0;
  return after === before + 1 && patch < least
    ? `etcd goes from 3.${before}.${patch} to 3.${after}, and its makers ask for 3.${before}.${least} or later first. Set etcd.imageTag to the newest 3.${before} release in an edit of its own, and then take it out as you upgrade.`
    : undefined;
}

/** etcd upgrades one minor version at a time, and its data cannot be downgraded. */
export function etcdRefusal(from: EtcdChoice, to: EtcdChoice): string | undefined {
  const [before, after] = [etcdSeries(from), etcdSeries(to)];
  // Releases before 3.5.20 leave members marked as learners, and 3.6 does not start with those.
  const patch = Number(/^v?3\.5\.(\d+)/.exec(from.imageTag ?? "")?.[1]);
  if (after === 6 && patch < 20)
    return `etcd cannot go from 3.5.${patch} to 3.6. Set etcd.imageTag to the newest 3.5 release first.`;
  if (!(after < before || after > before + 1)) return undefined;
  return `etcd cannot go from 3.${before} to 3.${after}. Set etcd.imageTag to a 3.${before} or 3.${before + 1} release.`;
}

/** Each step of an upgrade, as etcd sees it. The new `imageTag` applies from the first. */
export const etcdSteps = (from: EtcdChoice, to: EtcdChoice, via?: string[]): [EtcdChoice, EtcdChoice][] =>
  upgradePath(from.version, to.version, via).map((version, index, path) => [
    index === 0 ? from : { ...to, version: path[index - 1]! },
    { ...to, version },
  ]);
