// In which order, and in which form, the objects of manifests go to the API.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { groupOf, type KubeObject, objectKey, qualifiedName } from "../config/values/manifests";
import { type Bag, isBag, mapValues, omit, textAt, valueAt } from "../config/values/objects";
import { installedObjects, keepMarkOf } from "./life-cycle";

const FOUNDATIONS = ["Namespace", "CustomResourceDefinition"];
const WORKLOADS = ["Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "Job", "CronJob", "Pod"];
/** Until their own pods run, these fail the requests that they take part in. */
const EXTENSIONS = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService"];

export const isFoundation = ({ kind }: KubeObject): boolean => FOUNDATIONS.includes(kind);

/** Groups that the API server has no part in, and those that `objects` define. */
export function isCustomAmong(objects: KubeObject[]): (object: KubeObject) => boolean {
  const ownGroups = objects
    .filter(({ kind }) => kind === "CustomResourceDefinition")
    .map((definition) => textAt(definition, ["spec", "group"]));
  return (object) => {
    const group = groupOf(object);
    return ownGroups.includes(group) || (group.includes(".") && !group.endsWith(".k8s.io"));
  };
}

/** Each stage comes after those that it may need. A deletion goes backwards, so controllers outlast their objects. */
export function applyStages(objects: KubeObject[]): KubeObject[][] {
  const isCustom = isCustomAmong(objects);
  const rank = (object: KubeObject): number => {
    if (isCustom(object)) return 4;
    if (isFoundation(object)) return 0;
    if (WORKLOADS.includes(object.kind)) return 2;
    return EXTENSIONS.includes(object.kind) ? 3 : 1;
  };
  return [0, 1, 2, 3, 4].map((stage) => objects.filter((one) => rank(one) === stage)).filter(({ length }) => length);
}

/** `kubectl get -o yaml` prints these, and a server-side apply would refuse them. */
const SET_BY_SERVER = ["managedFields", "resourceVersion", "uid", "generation", "creationTimestamp", "selfLink"];

export const managedFieldsSchema = z
  .array(
    z.object({
      manager: z.string().default(""),
      operation: z.string().optional(),
      subresource: z.string().optional(),
      fieldsV1: z.unknown(),
    }),
  )
  .default([]);
export type ManagedFields = z.output<typeof managedFieldsSchema>;

/** Of the library's own objects, and of those that an earlier release has applied for an Addon or the network. */
export const FIELD_MANAGER = "pulumi-kubeadm";

/** Each Addon and the network has its own, so that an apply takes away no field of another's. */
export const managerOf = (ownerId: string): string => `${FIELD_MANAGER}-${ownerId}`;

export const isProgramManager = (manager: string): boolean => manager.startsWith(FIELD_MANAGER);

/** The API server gives the second what an object had that no manager had set. */
const OF_KUBERNETES = ["kube-controller-manager", "before-first-apply"];

/** Someone else has made the object anew, or has applied all that the program had set. */
export const isTakenOver = (managedFields: ManagedFields): boolean =>
  !managedFields.some(({ manager }) => isProgramManager(manager)) &&
  managedFields.some(
    ({ manager, subresource, fieldsV1 }) =>
      !OF_KUBERNETES.includes(manager) &&
      !subresource &&
      isBag(fieldsV1) &&
      ("f:spec" in fieldsV1 || "f:data" in fieldsV1),
  );

function withoutKey(value: unknown, key: string): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutKey(item, key));
  return isBag(value) ? mapValues(omit(value, [key]), (inner) => withoutKey(inner, key)) : value;
}

/** A server-side apply cannot take a key out of `stringData` again. */
function withEncodedData({ stringData, ...secret }: KubeObject): KubeObject {
  if (!isBag(stringData)) return secret;
  const encoded = mapValues(stringData, (text) =>
    typeof text === "string" ? Buffer.from(text).toString("base64") : text,
  );
  return { ...secret, data: { ...(isBag(secret.data) && secret.data), ...encoded } };
}

/**
 * The body of a server-side apply. It leaves out what controllers have taken over, which would otherwise change back
 * and forth: an autoscaler's replicas, an injected CA, and the rules of an aggregated role.
 */
export function appliedForm(given: KubeObject, managedFields: ManagedFields = [], isAutoscaled = false): KubeObject {
  const object: Bag = {
    ...omit<Bag, string>(given.kind === "Secret" ? withEncodedData(given) : given, ["status"]),
    metadata: omit<Bag, string>(given.metadata, SET_BY_SERVER),
  };
  const ofControllers = managedFields.filter(
    ({ manager }) => !isProgramManager(manager) && !manager.startsWith("kubectl"),
  );
  if (given.kind === "ClusterRole" && object.aggregationRule) delete object.rules;
  if (isBag(object.spec) && isAutoscaled) object.spec = omit(object.spec, ["replicas"]);
  const hasInjectedCa = ofControllers.some(({ fieldsV1 }) => JSON.stringify(fieldsV1 ?? {}).includes('"f:caBundle"'));
  return (hasInjectedCa ? withoutKey(object, "caBundle") : object) as KubeObject;
}

/** The values of a Secret, as they are written and as they are sent. */
export const secretValuesOf = (object: KubeObject): string[] =>
  (object.kind === "Secret" ? [object.stringData, appliedForm(object).data] : [])
    .flatMap((values) => (isBag(values) ? Object.values(values) : []))
    .map(String);

/** Such a Job deletes itself once it is done. */
export const isShortLived = (object: KubeObject): boolean =>
  object.kind === "Job" && valueAt(object, ["spec", "ttlSecondsAfterFinished"]) !== undefined;

/** A Job that has deleted itself cannot show whether it failed, so its time to live is applied only once it is complete. */
export const withoutTimeToLive = (object: KubeObject): KubeObject =>
  isShortLived(object) ? { ...object, spec: omit(object.spec as Bag, ["ttlSecondsAfterFinished"]) } : object;

/** What an edit does to each object, in words. */
export function objectChanges(given: KubeObject[], edited: KubeObject[]): string[] {
  const [before, after] = [installedObjects(given), installedObjects(edited)];
  const [olds, news] = [before, after].map((objects) => new Map(objects.map((one) => [objectKey(one), one])));
  return [
    ...before
      .filter((one) => !news!.has(objectKey(one)))
      .map((one) => `${keepMarkOf(one) ? "leave" : "delete"} ${qualifiedName(one)}`),
    ...after.flatMap((one) => {
      const old = olds!.get(objectKey(one));
      return isDeepStrictEqual(old, one) ? [] : `${old ? "change" : "create"} ${qualifiedName(one)}`;
    }),
  ];
}

const byName = (items: unknown): Bag | undefined =>
  Array.isArray(items) && items.every((item) => textAt(item, ["name"]))
    ? Object.fromEntries(items.map((item: Bag) => [String(item.name), item]))
    : undefined;

/** The first field to which both give a value, and not the same one. */
export function contestedField(one: unknown, other: unknown, path: string[] = []): string | undefined {
  if (one == null || other == null) return undefined;
  const [a, b] = [byName(one) ?? one, byName(other) ?? other];
  if (!isBag(a) || !isBag(b)) return isDeepStrictEqual(one, other) ? undefined : path.join(".");
  return Object.keys(a)
    .filter((key) => path.length > 0 || key !== "apiVersion")
    .map((key) => contestedField(a[key], b[key], [...path, key]))
    .find(Boolean);
}

/** The same object has a path in each version of its group. */
export const unversioned = (path: string): string => path.replace(/^(\/apis\/[^/]+)\/[^/]+/, "$1");

/** Such as "deployments/web". */
export const nameInPath = (path: string): string => decodeURIComponent(path.split("/").slice(-2).join("/"));
