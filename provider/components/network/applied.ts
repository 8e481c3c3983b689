// A network that is a set of Kubernetes objects: the user's manifests, Flannel's or Calico's.
import { Api } from "../../clients/kubernetes";
import { readStateConfigMap, writeStateConfigMap } from "../../clients/state-config-maps";
import type { AppliedSettings } from "../../config/cni-settings";
import { manifestUrlOf, withCalicoSettings, withPodSubnet } from "../../config/render/upstream-networks";
import { type KubeObject, manifestObjects } from "../../config/values/manifests";
import { unique } from "../../config/values/objects";
import { messageOf, RERUN } from "../../errors";
import { curl, shownUrl } from "../../os/software";
import { installedObjects } from "../../plan/life-cycle";
import { unversioned } from "../../plan/manifests";
import { PRIVATE_DIR, sh } from "../../scripts/script";
import type { StateConfigMaps } from "../../stored/cluster-objects";
import { applyObjects } from "../manifests/apply";
import { NETWORK_MANAGER, otherHolders, pathSet, releaseShared, wantedPaths } from "../manifests/owners";
import { parsedManifests } from "../manifests/parsed";
import { beginDeletion, prune } from "../manifests/prune";

/** A control plane downloads the manifest, so that it takes the same route as the machines' other downloads. */
export async function objectsOf(api: Api, settings: AppliedSettings, podSubnet: string): Promise<KubeObject[]> {
  // No hook could run before there is a network, so those of an install are applied with the other objects.
  if (settings.plugin === "manifest") return installedObjects(parsedManifests(api.task.run, settings.manifests));
  const url = settings.manifestUrl ?? manifestUrlOf(settings.plugin, settings.version);
  const { remote } = await api.readyControlPlane();
  const next = `Check version and manifestUrl, and that the machine can reach it, ${RERUN}`;
  const { code, stdout, stderr } = await remote.attempt(
    sh`${PRIVATE_DIR}; ${curl(url, sh`"$dir/manifest"`)}; cat "$dir/manifest"`,
  );
  if (code !== 0) throw remote.error(`cannot fetch ${shownUrl(url)}`, remote.usefulEnd(stderr), next);
  try {
    const objects = withPodSubnet(settings.plugin, manifestObjects(stdout), podSubnet);
    return settings.plugin === "calico" ? withCalicoSettings(objects, settings) : objects;
  } catch (error) {
    throw remote.error(`cannot use ${shownUrl(url)}`, `it ${messageOf(error)}`, next);
  }
}

/** Returns each object's API path. An object that existed before we first applied it is never deleted. */
export async function applyNetwork(
  api: Api,
  plugin: string,
  objects: KubeObject[],
  previous?: KubeObject[],
): Promise<string[]> {
  const record: StateConfigMaps["network"] = { objects: [], ...(await readStateConfigMap(api, "network")), plugin };
  const applied = await applyObjects(api, objects, {
    manager: NETWORK_MANAGER,
    previous,
    async claim(claimed) {
      record.applied = unique([...(record.applied ?? record.objects), ...claimed.map(({ path }) => path)]);
      record.objects = unique([
        ...record.objects,
        ...claimed.flatMap(({ path, isNewlyOurs }) => (isNewlyOurs ? path : [])),
      ]);
      await writeStateConfigMap(api, "network", record);
      return pathSet(record.objects);
    },
  });
  const paths = applied.map(({ path }) => path);
  const wanted = pathSet(paths);
  const isLeaving = (path: string): boolean => !wanted.has(unversioned(path));
  await deleteNetworkObjects(api, {
    objects: record.objects.filter(isLeaving),
    applied: record.applied?.filter(isLeaving),
  });
  await writeStateConfigMap(api, "network", {
    plugin,
    objects: record.objects.filter((path) => !isLeaving(path)),
    applied: paths,
  });
  return paths;
}

/** Waits for nothing, since pods cannot end once their network has gone. An object that an Addon has too stays. */
export async function deleteNetworkObjects(
  api: Api,
  { objects = [], applied = objects }: Partial<StateConfigMaps["network"]> = {},
): Promise<void> {
  if (objects.length + applied.length === 0) return;
  const holders = await otherHolders(api, NETWORK_MANAGER);
  const wanted = await wantedPaths(api, holders);
  await releaseShared(api, NETWORK_MANAGER, holders, applied);
  await prune(
    api,
    NETWORK_MANAGER,
    objects.filter((path) => !wanted.has(unversioned(path))),
    beginDeletion,
  );
}
