// Kubernetes objects in YAML text, read as kubectl reads them.
import { gunzipSync, gzipSync } from "node:zlib";
import { yamlDocuments } from "./kubernetes-yaml";
import { type Bag, isBag, textAt, valueAt } from "./objects";

export interface KubeObject extends Bag {
  apiVersion: string;
  kind: string;
  metadata: { name: string; namespace?: string; annotations?: Record<string, string> | null };
}

const MOST_BYTES = 16 * 2 ** 20;

/** Starts a manifest that has been compressed. It is stored as a secret, since nothing shows whether it holds one. */
export const COMPRESSED = "pulumi-kubeadm-gzip:";
const COMPRESSED_FROM = 2 ** 20;

/** Pulumi takes twenty times a text's size in memory whenever it passes one on, so a large manifest goes compressed. */
export const compressedManifest = (text: string): string =>
  text.length > COMPRESSED_FROM ? COMPRESSED + gzipSync(text).toString("base64") : text;

const textOf = (manifest: string): string =>
  manifest.startsWith(COMPRESSED)
    ? gunzipSync(Buffer.from(manifest.slice(COMPRESSED.length), "base64")).toString()
    : manifest;

/** Keeps each manifest in the form that the state has, which another release of the library or of zlib may have written. */
export function asStored(manifests: string[], stored: string[] | undefined): string[] {
  if (!Array.isArray(manifests) || !Array.isArray(stored)) return manifests;
  return manifests.map((one, index) => (stored[index] && textOf(stored[index]) === textOf(one) ? stored[index] : one));
}

/** The items of a list such as a ConfigMapList need not repeat their kind. */
function itemsOf(value: unknown): unknown[] | undefined {
  const [kind = "", items] = [textAt(value, ["kind"]), valueAt(value, ["items"])];
  if (!kind.endsWith("List") || (items !== null && !Array.isArray(items))) return undefined;
  const implied = kind === "List" ? {} : { apiVersion: valueAt(value, ["apiVersion"]), kind: kind.slice(0, -4) };
  return (items ?? []).map((item: unknown) => (isBag(item) ? { ...implied, ...item } : item));
}

function objectsIn(value: unknown, line: number): KubeObject[] {
  const items = itemsOf(value);
  if (items) return items.flatMap((item) => objectsIn(item, line));
  const lacking = ["apiVersion", "kind", "metadata.name"].find((path) => !textAt(value, path.split(".")));
  if (!lacking) return [value as KubeObject];
  throw new Error(`has no ${lacking} at line ${line}. Give the text of Kubernetes objects, not a path or a URL.`);
}

/** Errors are worded to follow the manifest's name. They never quote the text, which may hold a Secret. */
export function manifestObjects(manifest: string): KubeObject[] {
  const text = textOf(manifest);
  if (Buffer.byteLength(text) > MOST_BYTES) throw new Error("is over 16 MiB. Apply it through the kubeconfig.");
  return [...yamlDocuments(text)].flatMap(({ content, line }) => objectsIn(content, line));
}

/** For a program's own manifests. One that a failed download has left empty must not be taken for a wish to delete its objects. */
export function requireObjects(objects: KubeObject[]): KubeObject[] {
  if (objects.length > 0) return objects;
  throw new Error("has no objects, as after a failed download. If it is meant to be empty, take it out.");
}

export const objectName = ({ kind, metadata }: KubeObject): string => `${kind} ${metadata.name}`;

/** Such as "Deployment web/shop". */
export const qualifiedName = ({ kind, metadata: { name, namespace } }: KubeObject): string =>
  `${kind} ${namespace ? `${namespace}/` : ""}${name}`;

export const groupOf = ({ apiVersion }: KubeObject): string => /^(.*)\//.exec(apiVersion)?.[1] ?? "";

/** The same for an object in each version of its group, and whether or not it names the default namespace. */
export const objectKey = (object: KubeObject): string =>
  [groupOf(object), object.kind, object.metadata.namespace || "default", object.metadata.name].join("/");

/** Of an object that is given twice, the last counts, as with kubectl. */
export const distinctObjects = (objects: KubeObject[]): KubeObject[] => [
  ...new Map(objects.map((object) => [objectKey(object), object])).values(),
];
