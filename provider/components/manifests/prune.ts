// Deletes the objects of an Addon or the network. A Namespace or a CustomResourceDefinition would take along all that is in it, and
// so stays while it holds anything of someone else's.
import { z } from "zod";
import { withKubectl } from "../../clients/kubectl";
import { Api } from "../../clients/kubernetes";
import { milliseconds } from "../../config/values/duration";
import { causeOf, HostError, orIfHostError } from "../../errors";
import { keepMarkOf } from "../../plan/life-cycle";
import { isTakenOver, nameInPath } from "../../plan/manifests";
import { nonEmptyLines } from "../../runtime/reads";
import { readUntil } from "../../runtime/waiting";
import { sh } from "../../scripts/script";
import { type LiveObject, liveObject } from "./owners";
import { isWorkloadPath } from "./roll-out";

const listedObject = z.object({
  metadata: z.object({
    name: z.string(),
    deletionTimestamp: z.string().optional(),
    ownerReferences: z.array(z.unknown()).optional(),
  }),
});
const definitionSchema = z.object({
  spec: z.object({
    group: z.string(),
    names: z.object({ plural: z.string(), kind: z.string() }),
    versions: z.array(z.object({ name: z.string(), served: z.boolean(), storage: z.boolean() })),
  }),
});

/** What Kubernetes and leader elections put in any namespace. */
const AUTOMATIC = /^(Endpoints|Lease) |^ServiceAccount default$|^ConfigMap kube-root-ca\.crt$/;

interface Content {
  name: string;
  hasOwner: boolean;
}

/** kubectl finds every kind, in whichever version of its group. It fails if a server of one cannot be asked. */
async function inNamespace(api: Api, namespace: string): Promise<Content[]> {
  const columns =
    '{range .items[*]}{.kind} {.metadata.name}{"\\t"}{.metadata.deletionTimestamp}{"\\t"}{.metadata.ownerReferences[*].kind}{"\\n"}{end}';
  const printed = await withKubectl(
    api,
    "list it",
    sh`kinds=$(kubectl api-resources --namespaced --verbs list,delete -o name)
    kubectl get -n ${namespace} "$(echo "$kinds" | grep -vxE 'events(\.events\.k8s\.io)?' | paste -sd ,)" -o jsonpath=${columns}`,
  );
  return nonEmptyLines(printed)
    .map((line) => line.split("\t"))
    .flatMap(([name = "", deletedAt, owners]) =>
      deletedAt || AUTOMATIC.test(name) ? [] : { name, hasOwner: !!owners },
    );
}

async function ofDefinition(api: Api, definition: LiveObject): Promise<Content[]> {
  const { group, names, versions } = definitionSchema.parse(definition).spec;
  // Any other version may need a conversion webhook, which has gone by now.
  const [version] = versions.filter(({ served }) => served).sort((a, b) => Number(b.storage) - Number(a.storage));
  if (!version) return [{ name: "what cannot be listed, since no version is served", hasOwner: false }];
  return (await api.list(`/apis/${group}/${version.name}/${names.plural}`, listedObject))
    .filter(({ metadata }) => !metadata.deletionTimestamp)
    .map(({ metadata }) => ({ name: `${names.kind} ${metadata.name}`, hasOwner: !!metadata.ownerReferences?.length }));
}

const MOST_NAMED = 3;
/** How long the garbage collector gets for the objects whose owners have just been deleted. */
const COLLECTION_MS = 15_000;

/** The objects that deleting `live` would take along, and that are not going already. */
async function contentsOf(api: Api, live: LiveObject): Promise<string[]> {
  const list = (): Promise<Content[]> =>
    (live.kind === "Namespace" ? inNamespace(api, live.metadata.name) : ofDefinition(api, live)).catch(
      (error: unknown) =>
        // An API whose server has just been deleted is listed for a moment longer.
        orIfHostError([{ name: `what cannot be listed (${causeOf(error)})`, hasOwner: true }])(error),
    );
  const isSettled = (some: Content[]): boolean => some.length === 0 || some.some(({ hasOwner }) => !hasOwner);
  return (await readUntil(api.task, COLLECTION_MS * api.task.slowness, list, isSettled)).map(({ name }) => name);
}

const isNamespacePath = (path: string): boolean => /^\/api\/v1\/namespaces\/[^/]+$/.test(path);
const isDefinitionPath = (path: string): boolean =>
  /^\/apis\/apiextensions\.k8s\.io\/[^/]+\/customresourcedefinitions\//.test(path);
export const isFoundationPath = (path: string): boolean => isNamespacePath(path) || isDefinitionPath(path);

/** Follows "since". */
export async function whyItStays(api: Api, path: string, live: LiveObject): Promise<string | undefined> {
  const mark = keepMarkOf(live);
  if (mark) return `it has the annotation ${mark}`;
  if (isTakenOver(live.metadata.managedFields)) return "another tool has taken it over";
  const contents = isFoundationPath(path) ? await contentsOf(api, live) : [];
  if (contents.length === 0) return undefined;
  return `it holds ${contents.slice(0, MOST_NAMED).join(", ")}${contents.length > MOST_NAMED ? " and more" : ""}, which would go with it`;
}

/** `owner` is the field manager of the Addon or the network. Returns the uid of the object, if there was one. */
export async function beginDeletion(
  api: Api,
  path: string,
  owner?: string,
  propagationPolicy = "Background",
): Promise<string | undefined> {
  await api.task.report(`delete ${nameInPath(path)}`);
  const live = await api.get(path, liveObject);
  await api.request({ method: "DELETE", path, body: { propagationPolicy }, expects: [404, 409], owner });
  return live?.metadata.uid;
}

/** A controller may put another object in the place of the one with that `uid`. */
export async function awaitDeletion(api: Api, path: string, uid: string | undefined): Promise<void> {
  const { task } = api;
  const left = await readUntil(
    task,
    milliseconds(task.timeouts.retry),
    () => api.get(path, liveObject).then((one) => (one?.metadata.uid === uid ? one : undefined)),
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
    next: `See that its controller runs. If that cannot be, clean up what it manages, and remove the finalizer with \`kubectl edit\`. Then run this again.`,
  });
}

/** Waits for the object's finalizers, since their controller may be the next to go. */
export async function deleteAndAwait(api: Api, path: string, owner: string): Promise<void> {
  await awaitDeletion(
    api,
    path,
    await beginDeletion(api, path, owner, isWorkloadPath(path) ? "Foreground" : "Background"),
  );
}

/** `paths` are in the order of applying. */
export async function prune(
  api: Api,
  owner: string,
  paths: string[],
  remove: (api: Api, path: string, owner: string) => Promise<unknown> = deleteAndAwait,
): Promise<void> {
  const backwards = paths.toReversed();
  const others = backwards.filter((one) => !isFoundationPath(one));
  for (const path of [...others, ...backwards.filter(isDefinitionPath), ...backwards.filter(isNamespacePath)]) {
    api.task.hasChanged = true;
    const live = await api.get(path, liveObject);
    const reason = live && (await whyItStays(api, path, live));
    if (reason) await api.task.warn(`${nameInPath(path)} stays, since ${reason}. To lose it, delete it with kubectl.`);
    else if (live) await remove(api, path, owner);
  }
}
