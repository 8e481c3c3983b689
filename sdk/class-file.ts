import { readFileSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isPair,
  isScalar,
  isSeq,
  LineCounter,
  type Node,
  parseAllDocuments,
  visit,
} from "yaml";
import { classSchema } from "../provider/config/schema/cluster";
import { IGNORED_KEY, INCLUDE_KEY } from "../provider/config/schema/json-schema";
import { parse, type Problem } from "../provider/config/schema/parse";
import { excessIn } from "../provider/config/values/limits";
import { type Bag, isBag, mapValues } from "../provider/config/values/objects";
import { messageOf } from "../provider/errors";
import type { ClusterClass } from "./args/cluster";
import { programError } from "./program-error";
import { validate } from "./wire";

const MOST_BYTES = 16 * 2 ** 20;
const MOST_ALIASES = 10_000;
/** Under these keys, numbers and booleans keep their YAML type. */
const TYPED = ["kubelet", "kubeProxy", "machineSpec"];

/** `failure` words the error from its cause. */
function read(path: string, failure: (cause: string) => string): string {
  try {
    if (statSync(path).size > MOST_BYTES) throw new Error("it is over 16 MiB");
    return new TextDecoder().decode(readFileSync(path)).replace(/\r\n?/g, "\n");
  } catch (error) {
    throw programError(failure(messageOf(error)));
  }
}

/** Replaces each `{ $file: path }` with that file's text. */
function withIncludes(
  value: unknown,
  include: (file: unknown, at: PropertyKey[]) => string,
  at: PropertyKey[] = [],
): unknown {
  if (Array.isArray(value)) return value.map((item, index) => withIncludes(item, include, [...at, index]));
  if (!isBag(value)) return value;
  if (INCLUDE_KEY in value) return include(Object.keys(value).length === 1 ? value[INCLUDE_KEY] : undefined, at);
  return mapValues(value, (inner, key) => withIncludes(inner, include, [...at, key]));
}

/** YAML reads 1.30 as 1.3 and 0644 as 644, so replace such values with the text that was typed. */
function keepSpelling(document: Document, at: (node: Node) => string): void {
  visit(document, {
    Scalar(role, scalar, ancestors) {
      const { value, source } = scalar;
      if ((typeof value !== "number" && typeof value !== "boolean") || source === undefined) return;
      const keys = ancestors.filter(isPair).map(({ key }) => (isScalar(key) ? String(key.value) : ""));
      const isExact = String(value) === source;
      if (role !== "key" && keys.some((key) => TYPED.includes(key))) {
        if (keys.includes("machineSpec") && !isExact && typeof value === "number")
          throw programError(
            `${at(scalar)}: ${source} would be read as the number ${value}. Write ${value}, or put it in quotes.`,
          );
      } else if (!isExact || keys.at(-1) === "mode" || (typeof value === "number" && !Number.isSafeInteger(value)))
        scalar.value = source;
    },
  });
}

/** The YAML node at `path`, or its nearest ancestor that exists. */
function nodeAt(document: Document, path: PropertyKey[]): Node | null {
  let [place, node]: unknown[] = [document.contents, document.contents];
  for (const step of path) {
    if (isAlias(node)) node = node.resolve(document);
    // The schema sees a map of flags as a list.
    const isStep = ({ key }: { key: unknown }, index: number): boolean =>
      index === step || (isScalar(key) && String(key.value) === step);
    const pair = isMap(node) ? node.items.find(isStep) : undefined;
    node = isSeq(node) && typeof step === "number" ? node.items[step] : pair?.value;
    place = pair?.key ?? node ?? place;
  }
  return isNode(place) ? place : null;
}

/**
 * Reads a class from a YAML or JSON file. A mistake in it fails with the file and the line. Top-level keys that start
 * with `x-` or a dot are ignored, so that they can hold anchors. In place of any text, `{ $file: "audit.yaml" }` gives
 * the content of that file, whose path starts at the class file's folder.
 */
export function loadClusterClass(path: string): ClusterClass {
  const lineCounter = new LineCounter();
  const atOffset = (offset = 0): string => `${path}:${lineCounter.linePos(offset).line}`;
  const at = (node: Node | null): string => atOffset(node?.range?.[0]);
  const text = read(
    path,
    (cause) => `Cannot read the class file ${path}: ${cause}. A relative path starts at the program's folder.`,
  );
  const documents = parseAllDocuments(text, { lineCounter, merge: true, prettyErrors: false });
  const [error] = documents.flatMap(({ errors }) => errors);
  if (error) {
    const line = text.split("\n")[lineCounter.linePos(error.pos[0]).line - 1];
    const hint = line?.includes("\u00a0") ? " That line has a no-break space. Make it a plain one." : "";
    throw programError(`${atOffset(error.pos[0])}: ${error.message}.${hint}`);
  }
  const [document, second] = documents.filter(
    ({ contents }) => contents && !(isScalar(contents) && contents.value === null),
  );
  if (!document) throw programError(`${path} is empty. Write a class in it, or {} for one that sets nothing.`);
  if (second)
    throw programError(`${at(second.contents)}: a second document starts here. Give each class a file of its own.`);
  keepSpelling(document, at);
  let content: unknown;
  try {
    content = document.toJS({ maxAliasCount: MOST_ALIASES });
  } catch (cause) {
    throw programError(`${path}: ${messageOf(cause)}.`);
  }
  const written = isBag(content)
    ? Object.fromEntries(Object.entries(content).filter(([key]) => !IGNORED_KEY.test(key)))
    : content;
  const include = (file: unknown, steps: PropertyKey[]): string => {
    const where = at(nodeAt(document, steps));
    if (typeof file !== "string" || !file.trim())
      throw programError(`${where}: ${INCLUDE_KEY} takes a path, and no other key beside it.`);
    return read(
      resolve(dirname(path), file.trim()),
      (cause) => `${where}: cannot read ${file}: ${cause}. A relative path starts at the class file's folder.`,
    );
  };
  // An alias may hold itself, which `validate` reports.
  const settings = excessIn(written) ? written : withIncludes(written, include);
  const locate = ({ path: steps, key }: Problem): string =>
    at(nodeAt(document, key === undefined ? steps : [...steps, key]));
  validate(settings, (known) => parse(classSchema, known, locate));
  // Return the file's own values rather than the parsed ones, since the Cluster parses its arguments itself.
  return settings as Bag;
}
