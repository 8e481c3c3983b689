// Deletes an Addon's objects. A Namespace or a CustomResourceDefinition would take along all that is in it, and so stays
// while it holds anything of someone else's.
import { posix } from "node:path";
import { z } from "zod";
import { Api } from "../../clients/kubernetes";
import { milliseconds } from "../../config/values/duration";
import { causeOf, HostError, orIfHostError, RERUN } from "../../errors";
import { nameInPath } from "../../plan/manifests";
import { together } from "../../runtime/concurrency";
import { readUntil } from "../../runtime/waiting";
import { strings } from "../../stored/json";
import { resourcesAt, rootOf } from "./discovery";
import { isWorkloadPath } from "./roll-out";

const storedObject = z.object({
  metadata: z.object({
    name: z.string(),
    namespace: z.string().optional(),
    deletionTimestamp: z.string().optional(),
    finalizers: strings.optional(),
    ownerReferences: z.array(z.unknown()).optional(),
  }),
});
const definitionSchema = z.object({
  spec: z.object({
    group: z.string(),
    names: z.object({ plural: z.string() }),
    versions: z.array(z.object({ name: z.string(), served: z.boolean(), storage: z.boolean() })),
  }),
});
const groupsSchema = z.object({
  groups: z.array(z.object({ preferredVersion: z.object({ groupVersion: z.string() }) })),
});
const servicesSchema = z.object({ spec: z.object({ group: z.string().optional(), service: z.unknown().optional() }) });

/** What Kubernetes and leader elections put in any namespace. */
const AUTOMATIC = /^(events|endpoints|leases)\/|^serviceaccounts\/default$|^configmaps\/kube-root-ca\.crt$/;

interface Content {
  name: string;
  hasOwner: boolean;
}

/** Those objects of a collection that are not going already. */
async function lastingIn(api: Api, collection: string): Promise<Content[]> {
  return (await api.list(collection, storedObject))
    .filter(({ metadata }) => !metadata.deletionTimestamp)
    .map(({ metadata }) => ({
      name: `${posix.basename(collection)}/${metadata.name}`,
      hasOwner: !!metadata.ownerReferences?.length,
    }))
    .filter(({ name }) => !AUTOMATIC.test(name));
}

/** An aggregated API is not asked, since its server may be gone already. */
async function collectionsIn(api: Api, namespace: string): Promise<string[]> {
  const [found, services] = await together(
    api.get("/apis", groupsSchema),
    api.list("/apis/apiregistration.k8s.io/v1/apiservices", servicesSchema),
  );
  const aggregated = services.flatMap(({ spec }) => (spec.service ? `${spec.group}/` : []));
  const versions = (found?.groups ?? [])
    .map(({ preferredVersion }) => preferredVersion.groupVersion)
    .filter((version) => !aggregated.some((group) => version.startsWith(group)));
  const collections: string[] = [];
  for (const root of ["v1", ...versions].map(rootOf))
    for (const { name, namespaced, verbs } of await resourcesAt(api, root))
      if (namespaced && verbs.includes("list") && name !== "events")
        collections.push(`${root}/namespaces/${namespace}/${name}`);
  return collections;
}

/** The objects that deleting `path` would take along. */
async function contentsOf(api: Api, path: string): Promise<Content[]> {
  const [, namespace] = /^\/api\/v1\/namespaces\/([^/]+)$/.exec(path) ?? [];
  const collections = namespace ? await collectionsIn(api, namespace) : [];
  const definition = path.includes("/customresourcedefinitions/") ? await api.get(path, definitionSchema) : undefined;
  // Any other version may need a conversion webhook, which has gone by now.
  const version = definition?.spec.versions
    .filter(({ served }) => served)
    .sort((a, b) => Number(b.storage) - Number(a.storage))[0]?.name;
  if (definition && version)
    collections.push(`/apis/${definition.spec.group}/${version}/${definition.spec.names.plural}`);
  const contents: Content[] = [];
  for (const collection of collections) contents.push(...(await lastingIn(api, collection)));
  return contents;
}

/** Waits for the object's finalizers, since their controller may be the next to go. */
export async function deleteAndAwait(api: Api, path: string): Promise<void> {
  const { task } = api;
  await task.report(`delete ${nameInPath(path)}`);
  const propagationPolicy = isWorkloadPath(path) ? "Foreground" : "Background";
  await api.request({ method: "DELETE", path, body: { propagationPolicy }, expects: [404, 409] });
  const left = await readUntil(
    task,
    milliseconds(task.timeouts.retry),
    () => api.get(path, storedObject),
    (one) => !one,
    200,
  );
  if (!left) return;
  const finalizers = (left.metadata.finalizers ?? []).filter((name) => name !== "foregroundDeletion");
  // A pod on a node that is down never ends, and nor does its workload or its namespace.
  if (finalizers.length === 0) return task.warn(`${nameInPath(path)} is still being deleted.`);
  throw new HostError(api.controlPlanes.label, {
    problem: `cannot delete ${nameInPath(path)}`,
    because: `it waits for the finalizer ${finalizers.join(", ")}`,
    next: `See that its controller runs, and what \`kubectl describe\` says of it, ${RERUN}`,
  });
}

const MOST_NAMED = 3;
/** How long the garbage collector gets for the objects whose owners have just been deleted. */
const COLLECTION_MS = 15_000;

/** `paths` are in the order of applying. */
export async function prune(api: Api, paths: string[]): Promise<void> {
  const holdsOthers = (path: string): boolean =>
    /^\/api\/v1\/namespaces\/[^/]+$|\/customresourcedefinitions\//.test(path);
  const backwards = paths.toReversed();
  for (const path of [...backwards.filter((one) => !holdsOthers(one)), ...backwards.filter(holdsOthers)]) {
    api.task.hasChanged = true;
    const found = await readUntil(
      api.task,
      COLLECTION_MS * api.task.slowness,
      () =>
        contentsOf(api, path).catch((error: unknown) =>
          orIfHostError([{ name: `what cannot be listed (${causeOf(error)})`, hasOwner: false }])(error),
        ),
      (some) => some.length === 0 || some.some(({ hasOwner }) => !hasOwner),
    );
    const contents = found.map(({ name }) => name);
    if (contents.length === 0) await deleteAndAwait(api, path);
    else
      await api.task.warn(
        `${nameInPath(path)} stays, since it holds ${contents.slice(0, MOST_NAMED).join(", ")}${contents.length > MOST_NAMED ? " and more" : ""}, which this Addon did not create. To lose those too, delete it with kubectl.`,
      );
  }
}
