// In which order, and in which form, the objects of manifests go to the API.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { groupOf, type KubeObject, objectKey, qualifiedName } from "../config/values/manifests";
import { type Bag, isBag, mapValues, omit, textAt, valueAt } from "../config/values/objects";

const FOUNDATIONS = ["Namespace", "CustomResourceDefinition"];
const WORKLOADS = ["Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "Job", "CronJob", "Pod"];
/** Until their own pods run, these fail the requests that they take part in. */
const EXTENSIONS = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService"];

/** Each object comes after those that it may need. A deletion goes backwards, so controllers outlast their objects. */
export function inApplyOrder(objects: KubeObject[]): KubeObject[] {
  const ownGroups = objects
    .filter(({ kind }) => kind === "CustomResourceDefinition")
    .map((definition) => textAt(definition, ["spec", "group"]));
  const rank = (object: KubeObject): number => {
    const group = groupOf(object);
    if (ownGroups.includes(group) || (group.includes(".") && !group.endsWith(".k8s.io"))) return 4;
    if (FOUNDATIONS.includes(object.kind)) return 0;
    if (WORKLOADS.includes(object.kind)) return 2;
    return EXTENSIONS.includes(object.kind) ? 3 : 1;
  };
  return objects.toSorted((a, b) => rank(a) - rank(b));
}

/** `kubectl get -o yaml` prints these, and a server-side apply would refuse them. */
const SET_BY_SERVER = ["managedFields", "resourceVersion", "uid", "generation", "creationTimestamp", "selfLink"];

export const managedFieldsSchema = z
  .array(z.object({ manager: z.string().optional(), subresource: z.string().optional(), fieldsV1: z.unknown() }))
  .default([]);
export type ManagedFields = z.output<typeof managedFieldsSchema>;

export const FIELD_MANAGER = "pulumi-kubeadm";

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
    ({ manager = "" }) => manager !== FIELD_MANAGER && !manager.startsWith("kubectl"),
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

/** What an edit does to each object, in words. */
export function objectChanges(before: KubeObject[], after: KubeObject[]): string[] {
  const [olds, news] = [before, after].map((objects) => new Map(objects.map((one) => [objectKey(one), one])));
  return [
    ...before.filter((one) => !news!.has(objectKey(one))).map((one) => `delete ${qualifiedName(one)}`),
    ...after.flatMap((one) => {
      const old = olds!.get(objectKey(one));
      return isDeepStrictEqual(old, one) ? [] : `${old ? "change" : "create"} ${qualifiedName(one)}`;
    }),
  ];
}

/** The same object has a path in each version of its group. */
export const unversioned = (path: string): string => path.replace(/^(\/apis\/[^/]+)\/[^/]+/, "$1");

/** Such as "deployments/web". */
export const nameInPath = (path: string): string => decodeURIComponent(path.split("/").slice(-2).join("/"));
