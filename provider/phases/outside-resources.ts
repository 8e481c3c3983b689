// Before a cluster's machines are erased, its controllers get to delete what they have made outside it, such as load balancers.
import { z } from "zod";
import type { Api } from "../clients/kubernetes";
import { readAddonRecords, readRetention } from "../components/manifests/addon-records";
import { liveObject } from "../components/manifests/owners";
import { awaitDeletion, beginDeletion, isFoundationPath, whyItStays } from "../components/manifests/prune";
import { managerOf, nameInPath } from "../plan/manifests";
import { keepMarkOf } from "../plan/life-cycle";
import { someOf } from "../plan/summary";
import { onEach } from "../runtime/concurrency";
import type { AddonRecord } from "../stored/cluster-objects";

const serviceSchema = z.object({
  metadata: z.object({
    name: z.string(),
    namespace: z.string(),
    annotations: z.record(z.string(), z.string()).optional(),
  }),
  spec: z.object({ type: z.string().optional() }),
});
const volumeSchema = z.object({
  metadata: z.object({ name: z.string() }),
  spec: z.object({ csi: z.unknown().optional() }),
});

const isRoute = (path: string): boolean => /\/namespaces\/[^/]+\/(ingresses|gateways)\/[^/]+$/.test(path);

const isCustom = (path: string): boolean =>
  !isFoundationPath(path) && !/^\/api\/|^\/apis\/(apps|batch|rbac\.authorization\.k8s\.io)\//.test(path);

/**
 * Deletes Ingresses and Gateways. Any other object that a controller waits for may stand for data, such as a database or a snapshot,
 * and is only named.
 */
async function deleteOfAddons(api: Api, records: AddonRecord[]): Promise<void> {
  const awaited: string[] = [];
  for (const { id, created } of records)
    for (const path of created.filter(isCustom).reverse()) {
      const live = await api.get(path, liveObject);
      if (!live || (await whyItStays(api, path, live))) continue;
      if (isRoute(path)) await awaitDeletion(api, path, await beginDeletion(api, path, managerOf(id)));
      else if (live.metadata.finalizers?.length) awaited.push(nameInPath(path));
    }
  if (awaited.length > 0)
    await api.task.warn(
      `${api.controlPlanes.label}: whatever these have made outside it stays there, since it may hold data: ${someOf(awaited)}.`,
    );
}

/** A controller may have made a Service of its own, so whose it is does not matter. */
async function deleteLoadBalancers(api: Api, spared: string[]): Promise<void> {
  const list = async (): Promise<string[]> =>
    (await api.list("/api/v1/services", serviceSchema))
      .filter((service) => service.spec.type === "LoadBalancer" && !keepMarkOf(service))
      .map(({ metadata }) => `/api/v1/namespaces/${metadata.namespace}/services/${metadata.name}`)
      .filter((path) => !spared.includes(path));
  const deleted = new Map<string, string | undefined>();
  for (const path of await list()) deleted.set(path, await beginDeletion(api, path));
  await onEach([...deleted], ([path, uid]) => awaitDeletion(api, path, uid));
  const again = deleted.size > 0 ? await list() : [];
  if (again.length > 0)
    await api.task.warn(
      `${api.controlPlanes.label}: a controller has made ${someOf(again.map(nameInPath))} anew, so look for a load balancer that is left over.`,
    );
}

export async function releaseOutsideResources(api: Api): Promise<void> {
  const { task, controlPlanes } = api;
  if (controlPlanes.machines.length === 0) return;
  if (!(await api.isUp()))
    return task.warn(
      `${controlPlanes.label}: its API is down, so any load balancers that it has made outside stay there.`,
    );
  const [records, isRetained] = [await readAddonRecords(api), await readRetention(api)];
  await deleteOfAddons(
    api,
    records.filter((one) => !isRetained(one)),
  );
  await deleteLoadBalancers(
    api,
    records.filter(isRetained).flatMap(({ applied }) => applied),
  );
  const volumes = (await api.list("/api/v1/persistentvolumes", volumeSchema)).filter(({ spec }) => spec.csi);
  if (volumes.length > 0)
    await task.warn(
      `${controlPlanes.label}: the storage of its PersistentVolumes stays, so that a restore finds it: ${someOf(volumes.map(({ metadata }) => metadata.name))}.`,
    );
}
