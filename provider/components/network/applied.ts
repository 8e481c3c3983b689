// A network that is a set of Kubernetes objects: the user's manifests, Flannel's or Calico's.
import { Api } from "../../clients/kubernetes";
import { readStateConfigMap, writeStateConfigMap } from "../../clients/state-config-maps";
import type { AppliedSettings } from "../../config/cni-settings";
import { calicoModes, manifestUrlOf, withCalicoSettings, withPodSubnet } from "../../config/render/upstream-networks";
import type { Encapsulation } from "../../config/schema/cni";
import { distinctObjects, type KubeObject, manifestObjects } from "../../config/values/manifests";
import { messageOf, RERUN } from "../../errors";
import { curl, shownUrl } from "../../os/software";
import { nameInPath, unversioned } from "../../plan/manifests";
import { PRIVATE_DIR, sh } from "../../scripts/script";
import { readAddonRecords, wantedByAddons } from "../manifests/addon-records";
import { applyObjects } from "../manifests/apply";

const CALICO_POOL = "/apis/crd.projectcalico.org/v1/ippools/default-ipv4-ippool";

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
  let created = (await readStateConfigMap(api, "network"))?.objects ?? [];
  const applied = await applyObjects(api, objects, async ({ path }, exists) => {
    if (!exists && !created.includes(path))
      await writeStateConfigMap(api, "network", { plugin, objects: (created = [...created, path]) });
  });
  const wanted = new Set(applied.map(({ path }) => unversioned(path)));
  const isWanted = (path: string): boolean => wanted.has(unversioned(path));
  await deleteNetworkObjects(
    api,
    created.filter((path) => !isWanted(path)),
  );
  await writeStateConfigMap(api, "network", { plugin, objects: created.filter(isWanted) });
  return applied.map(({ path }) => path);
}

/** Waits for nothing, since pods cannot end once their network has gone. An object that an Addon has too stays. */
export async function deleteNetworkObjects(api: Api, paths: string[]): Promise<void> {
  const isWanted = paths.length > 0 ? await wantedByAddons(api, await readAddonRecords(api)) : () => false;
  for (const path of paths.filter((one) => !isWanted(one)).toReversed()) {
    await api.task.report(`delete ${nameInPath(path)}`);
    await api.request({ method: "DELETE", path, body: { propagationPolicy: "Background" }, expects: [404, 409] });
  }
}

/** calico-node reads its variables only to create its pool, so a later change must go to the pool itself. */
export async function setCalicoPool(api: Api, encapsulation: Encapsulation = "IPIP"): Promise<void> {
  await api.request({ method: "PATCH", path: CALICO_POOL, body: { spec: calicoModes(encapsulation) }, expects: [404] });
}
