// Edits that a running cluster cannot take.
import { clusterPathsWith } from "../config/arguments";
import type { ClusterInputs } from "../config/cluster-inputs";
import type { Machine } from "../config/machine";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { internalEndpoint, isEndpoint } from "../config/settings";
import { valueAt } from "../config/values/objects";
import { hasUnknown, isUnknown, type MaybeUnknown } from "../config/values/unknown";
import { isMinorBefore } from "../config/values/versions";
import type { Action } from "./actions";
import { touches } from "./changes";
import { upgradeRefusal } from "./upgrade";

type Cluster = ClusterForControlPlane & Pick<ClusterInputs, "controlPlanes" | "upgradeVia" | "adopt">;

/** The Cluster stores `install.imageRepository` without the rest of `install`, and `emulate` as `binaryVersion`. */
const storedPath = (path: string): string => (path === "emulate" ? "binaryVersion" : path.replace(/^install\./, ""));

/** The inputs that the Cluster's own update applies. */
export const APPLIED_BY_CLUSTER = ["controlPlanes", ...clusterPathsWith("cluster").map(storedPath)];

const WAY_FORWARD = "Put it back, or build a new cluster and move the workloads.";

export const leavingControlPlanes = (olds: Cluster, { controlPlanes }: Pick<Cluster, "controlPlanes">): Machine[] =>
  olds.controlPlanes.filter(({ hostId }) => !controlPlanes.some((other) => other.hostId === hostId));

/**
 * For a change that needs every control plane: the condition under which the same edit may remove one. `controlPlanes` is
 * unknown as a whole when a resource that it depends on is replaced with deleteBeforeReplace.
 */
export function removalCondition(
  argument: string,
  olds: Cluster,
  { controlPlanes }: { controlPlanes: MaybeUnknown<Machine[]> },
): Action | false {
  const names = Array.isArray(controlPlanes)
    ? leavingControlPlanes(olds, { controlPlanes }).map(({ name }) => name)
    : [];
  return (
    names.length > 0 && {
      condition: `REFUSED if ${names.join(" or ")} is running, since ${argument} changes too. ${SEPARATELY}`,
    }
  );
}

function endpointRefusal(olds: Cluster, { controlPlanes }: Pick<Cluster, "controlPlanes">): string | false {
  const { host } = internalEndpoint(olds.endpoint);
  const isAt = (machine: Machine): boolean => isEndpoint(olds.endpoint, machine);
  const serving = olds.controlPlanes.find(isAt);
  if (!serving || hasUnknown(controlPlanes) || controlPlanes.some(isAt)) return false;
  return `the endpoint is the address of ${serving.name}, so that control plane can only be replaced by one at ${host}. Change endpoint first.`;
}

function hostEtcdRefusals(olds: Cluster, { etcd, adopt, controlPlanes }: Cluster): (string | false)[] {
  const grows =
    Array.isArray(controlPlanes) &&
    controlPlanes.some(({ hostId }) => !olds.controlPlanes.some((old) => old.hostId === hostId));
  return [
    etcd.hostService === true &&
      !olds.etcd.hostService &&
      "etcd.hostService cannot be turned on once the cluster exists. Take it out.",
    etcd.hostService === true &&
      grows &&
      !adopt &&
      "no control plane can join with etcd.hostService. Take that out, which moves etcd into static pods.",
  ];
}

/** Events and leases are made again within minutes. Any other resource's objects would stay behind in the etcd that has them. */
function hiddenResourceRefusal(olds: Cluster["etcd"], news: Cluster["etcd"]): string | false {
  if (hasUnknown(news.resourceServers)) return false;
  const [before = [], after = []] = [olds, news].map(({ resourceServers = [] }) =>
    resourceServers.map(({ resource }) => resource).filter((resource) => !/\/(events|leases)$/.test(resource)),
  );
  const moved = [...before, ...after].find((resource) => before.includes(resource) !== after.includes(resource));
  return (
    !!moved &&
    `etcd.resourceServers cannot move ${moved} once the cluster exists, since all its objects would vanish. ${WAY_FORWARD}`
  );
}

function versionRefusal(olds: Cluster, { version, binaryVersion, upgradeVia }: Omit<Cluster, "etcd">): string | false {
  if (binaryVersion && isMinorBefore(version, olds.version))
    return `emulate comes too late, since the upgrade to ${olds.version} is finished. Take it out.`;
  return upgradeRefusal(olds.version, version, upgradeVia) ?? false;
}

/** Values that a preview does not know yet are checked during `pulumi up`. */
export function clusterRefusals(
  olds: Cluster,
  news: Omit<Cluster, "etcd"> & { etcd: MaybeUnknown<Cluster["etcd"]> },
  changed: string[],
): string[] {
  const isKnown = (path: string): boolean => !hasUnknown(valueAt(news, path.split(".", 1)));
  return [
    ...clusterPathsWith("refused")
      .filter((path) => touches(changed, storedPath(path)) && isKnown(storedPath(path)))
      .map((path) => `${path} cannot change once the cluster exists. ${WAY_FORWARD}`),

    !isUnknown(news.etcd) &&
      !olds.etcd.external !== !news.etcd.external &&
      `etcd.external cannot be turned on or off once the cluster exists. ${WAY_FORWARD}`,
    !isUnknown(news.etcd) && hiddenResourceRefusal(olds.etcd, news.etcd),
    ...(isUnknown(news.etcd) ? [] : hostEtcdRefusals(olds, { ...news, etcd: news.etcd })),
    isKnown("version") && isKnown("upgradeVia") && versionRefusal(olds, news),
    !touches(changed, "endpoint") && endpointRefusal(olds, news),
  ].filter((problem) => problem !== false);
}

export const SEPARATELY = "Remove or replace a running control plane in one edit, and make this change in another.";
