// A network that is a set of Kubernetes objects: the user's manifests, Flannel's or Calico's.
import { Api } from "../../clients/kubernetes";
import { readStateConfigMap, writeStateConfigMap } from "../../clients/state-config-maps";
import type { AppliedSettings } from "../../config/cni-settings";
import { manifestUrlOf, withCalicoSettings, withPodSubnet } from "../../config/render/upstream-networks";
import { distinctObjects, type KubeObject, manifestObjects } from "../../config/values/manifests";
import { messageOf, RERUN } from "../../errors";
import { curl, shownUrl } from "../../os/software";
import { nameInPath, unversioned } from "../../plan/manifests";
import { PRIVATE_DIR, sh } from "../../scripts/script";
import type { StateConfigMaps } from "../../stored/cluster-objects";
import { readAddonRecords, wantedByAddons } from "../manifests/addon-records";
import { applyObjects } from "../manifests/apply";

/** A control plane downloads the manifest, so that it takes the same route as the machines' other downloads. */
export async function objectsOf(api: Api, settings: AppliedSettings, podSubnet: string): Promise<KubeObject[]> {
  if (settings.plugin === "manifest") return distinctObjects(settings.manifests);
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
export async function applyNetwork(api: Api, plugin: string, objects: KubeObject[]): Promise<string[]> {
  const record: StateConfigMaps["network"] = { objects: [], ...(await readStateConfigMap(api, "network")), plugin };
  const ofAddons = (await readAddonRecords(api)).flatMap(({ created }) => created.map(unversioned));
  const applied = await applyObjects(api, objects, async ({ path }, exists) => {
    if (!record.objects.includes(path) && (!exists || ofAddons.includes(unversioned(path)))) {
      record.objects = [...record.objects, path];
      await writeStateConfigMap(api, "network", record);
    }
    return record.objects.includes(path);
  });
  const paths = applied.map(({ path }) => path);
  const isWanted = (path: string): boolean => paths.map(unversioned).includes(unversioned(path));
  await deleteNetworkObjects(
    api,
    record.objects.filter((path) => !isWanted(path)),
  );
  await writeStateConfigMap(api, "network", { plugin, objects: record.objects.filter(isWanted), applied: paths });
  return paths;
}

/** Waits for nothing, since pods cannot end once their network has gone. An object that an Addon has too stays. */
export async function deleteNetworkObjects(api: Api, paths: string[]): Promise<void> {
  const isWanted = paths.length > 0 ? await wantedByAddons(api, await readAddonRecords(api)) : () => false;
  for (const path of paths.filter((one) => !isWanted(one)).toReversed()) {
    await api.task.report(`delete ${nameInPath(path)}`);
    await api.request({ method: "DELETE", path, body: { propagationPolicy: "Background" }, expects: [404, 409] });
  }
}
