// Kubernetes objects in YAML text, read as kubectl reads them.
import { type Document, LineCounter, parseAllDocuments } from "yaml";
import { KUBERNETES_YAML, MANY_ALIASES } from "./kubernetes-yaml";
import { type Bag, valueAt } from "./objects";

export interface KubeObject extends Bag {
  apiVersion: string;
  kind: string;
  metadata: { name: string; namespace?: string };
}

const MOST_BYTES = 16 * 2 ** 20;

function objectsIn(value: unknown, line: number): KubeObject[] {
  if (value === null) return [];
  const items = valueAt(value, ["items"]);
  if ((items === null || Array.isArray(items)) && String(valueAt(value, ["kind"])).endsWith("List"))
    return (items ?? []).flatMap((item) => objectsIn(item, line));
  const lacking = ["apiVersion", "kind", "metadata.name"].find(
    (path) => typeof valueAt(value, path.split(".")) !== "string",
  );
  if (!lacking) return [value as KubeObject];
  throw new Error(`has no ${lacking} at line ${line}. Give the text of Kubernetes objects, not a path or a URL.`);
}

function valueOf(document: Document, line: number): unknown {
  try {
    return document.toJS(MANY_ALIASES);
  } catch {
    throw new Error(`has an alias that cannot be expanded, after line ${line}. Quote text that starts with "*".`);
  }
}

/** Errors are worded to follow the manifest's name. They never quote the text, which may hold a Secret. */
export function manifestObjects(text: string): KubeObject[] {
  if (Buffer.byteLength(text) > MOST_BYTES) throw new Error("is over 16 MiB. Apply it through the kubeconfig.");
  const lineCounter = new LineCounter();
  // kubectl also takes one JSON object after another, as jq prints them.
  const documents = /^\s*\{/.test(text) ? text.replace(/(?<=\}\s*\n)(?=\{)/g, "--- ") : text;
  return parseAllDocuments(documents, { ...KUBERNETES_YAML, lineCounter }).flatMap((document) => {
    const [error] = document.errors;
    const { line } = lineCounter.linePos(error?.pos[0] ?? document.contents?.range[0] ?? 0);
    if (error) throw new Error(`is not YAML, at line ${line}: ${error.code.toLowerCase().replaceAll("_", " ")}.`);
    return objectsIn(valueOf(document, line), line);
  });
}

export const objectName = ({ kind, metadata }: KubeObject): string => `${kind} ${metadata.name}`;

/** Such as "Deployment web/shop". */
export const qualifiedName = ({ kind, metadata: { name, namespace } }: KubeObject): string =>
  `${kind} ${namespace ? `${namespace}/` : ""}${name}`;

export const groupOf = ({ apiVersion }: KubeObject): string => /^(.*)\//.exec(apiVersion)?.[1] ?? "";

/** The same for an object in each version of its group, and whether or not it names the default namespace. */
export const objectKey = (object: KubeObject): string =>
  [groupOf(object), object.kind, object.metadata.namespace || "default", object.metadata.name].join("/");

/** The objects of all `manifests`. Of one that is given twice, the last counts, as with kubectl. */
export const distinctObjects = (manifests: string[]): KubeObject[] => [
  ...new Map(manifests.flatMap(manifestObjects).map((object) => [objectKey(object), object])).values(),
];
