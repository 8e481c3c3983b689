// YAML as kubectl and Kubernetes' components read it: a dialect of YAML 1.1 that is lenient about indentation. A preview has no
// kubectl to ask, so test/kubectl gives both the same texts.
import { FAILSAFE_SCHEMA, loadAll, Type, YAMLException } from "js-yaml";
import { type Bag, isBag } from "./objects";

/** Its message follows the text's name, and never quotes the text, which may be secret. */
class YamlError extends Error {}

const WORDS = new Map<string, boolean | null>([
  ..."y Y yes Yes YES true True TRUE on On ON".split(" ").map((word) => [word, true] as const),
  ..."n N no No NO false False FALSE off Off OFF".split(" ").map((word) => [word, false] as const),
  ...["", "~", "null", "Null", "NULL"].map((word) => [word, null] as const),
]);

/** What an unquoted text stands for, unless it is only text. An integer that a number would round is a bigint. */
function plainValueOf(text: string): boolean | null | number | bigint | undefined {
  if (!/^[-+.\d]/.test(text)) return WORDS.get(text);
  if (/^\.(?!\d+(_\d+)*([eE][-+]?\d+(_\d+)*)?$)/.test(text)) return undefined;
  const plain = text.replaceAll("_", "");
  const [, sign, digits] = /^([-+]?)(0x[\da-f]+|0b[01]+|0o?[0-7]+|0|[1-9]\d*)$/i.exec(plain) ?? [];
  const integer = digits && BigInt(digits.replace(/^0(?=\d)/, "0o")) * (sign === "-" ? -1n : 1n);
  if (typeof integer === "bigint" && integer >= -(2n ** 63n) && integer < 2n ** 64n)
    return Number.isSafeInteger(Number(integer)) ? Number(integer) : integer;
  const isFloat = /^[-+]?(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?$/i.test(plain) && Number.isFinite(Number(plain));
  return isFloat ? Number(plain) || 0 : undefined;
}

/** Unicode reserves these two for a program's own use. */
const MERGE_KEY = "\uFDD1";
const ESCAPED_QUOTE = { given: /(?<!\\)((?:\\\\)*)\\(?=')/g, standIn: "\\uFDD0", decoded: "\uFDD0" };

function newSchema(): typeof FAILSAFE_SCHEMA {
  let merges = 0;
  const scalar = (name: string, construct: (text: string) => unknown): Type =>
    new Type(`tag:yaml.org,2002:${name}`, {
      kind: "scalar",
      resolve: (text: string | null) => construct(text ?? "") !== undefined,
      construct: (text: string | null) => construct(text ?? ""),
    });
  return FAILSAFE_SCHEMA.extend({
    implicit: [
      scalar("plain", plainValueOf),
      scalar("<<", (text) => (text === "<<" ? MERGE_KEY + merges++ : undefined)),
    ],
    explicit: [
      ...["null", "bool", "int", "float"].map((name) => scalar(name, plainValueOf)),
      scalar("binary", (text) => Buffer.from(text, "base64").toString()),
      // Any other tag is ignored.
      ...(["scalar", "sequence", "mapping"] as const).map(
        (kind) => new Type("", { kind, multi: true, construct: (value: unknown) => value ?? "" }),
      ),
    ],
  });
}

function restored(text: string): string {
  if (text.startsWith(MERGE_KEY)) return "<<";
  return text.replaceAll(ESCAPED_QUOTE.standIn, "\\").replaceAll(ESCAPED_QUOTE.decoded, "");
}

/** Generous, and still a stop to aliases that multiply without end. */
const MOST_ALIASED_VALUES = 1_000_000;
const DEEPEST = 500;

/** Copies each alias. In Kubernetes' dialect, `<<` also replaces the keys that come before it. */
function expanded(root: unknown, mostValues: number, line: number): unknown {
  let count = 0;
  const visit = (value: unknown, depth: number): unknown => {
    if (++count > mostValues || depth > DEEPEST)
      throw new YamlError(`has an alias that cannot be expanded, after line ${line}. It holds itself, or too much.`);
    if (typeof value === "string") return restored(value);
    if (Array.isArray(value)) return value.map((item) => visit(item, depth + 1));
    if (!isBag(value)) return value;
    // JavaScript lists whole numbers first, wherever they stood. Such a key more likely follows a `<<`.
    const isNumber = ([key]: [string, unknown]): number => Number(/^\d+$/.test(key));
    const given = Object.entries(value).sort((a, b) => isNumber(a) - isNumber(b));
    const entries = given.flatMap(([key, inner]): [string, unknown][] => {
      const copy = visit(inner, depth + 1);
      if (!key.startsWith(MERGE_KEY)) return [[restored(key), copy]];
      const maps = [copy].flat().reverse();
      if (!maps.every(isBag)) throw new YamlError(`has a "<<" that merges no map, after line ${line}.`);
      return maps.flatMap((map: Bag) => Object.entries(map));
    });
    return Object.fromEntries(entries);
  };
  return visit(root, 0);
}

function documentsAt(line: number, part: string): unknown[] {
  // The library lacks the escape \', and outside double quotes that is only text.
  const text = part.includes("\\'") ? part.replace(ESCAPED_QUOTE.given, `$1${ESCAPED_QUOTE.standIn}`) : part;
  // With `json`, the last value of a repeated key counts.
  const options = { schema: newSchema(), json: true, maxDepth: DEEPEST };
  try {
    return loadAll(text, null, options).map((one) => expanded(one, text.length + MOST_ALIASED_VALUES, line));
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    const at = line + Math.min(error.mark.line, part.trimEnd().split("\n").length - 1);
    if (error.reason.includes("alias"))
      throw new YamlError(`has an alias that cannot be expanded, at line ${at}. Quote text that starts with "*".`);
    throw new YamlError(`is not YAML, at line ${at}: ${error.reason.replace(/(:| "| !<).*/s, "")}.`);
  }
}

/** kubectl also takes one JSON object after another, as jq prints them. */
const JSON_TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|\}\s*(?=\{)/g;

function partsOf(text: string): string[] {
  if (!/^\uFEFF?\s*\{\s*"/.test(text)) return text.split(/(?<=^|\n)---[ \t]*(?:#.*)?(?=\r?\n|$)/);
  const ends = [...text.matchAll(JSON_TOKENS)].flatMap(({ 0: token, index }) =>
    token.startsWith("}") ? index + token.length : [],
  );
  return [0, ...ends].map((start, index) => text.slice(start, ends[index]));
}

/** Each document that is not empty, with the line at which it starts. Throws a YamlError. */
export function* yamlDocuments(text: string): Generator<{ content: unknown; line: number }> {
  let line = 1;
  for (const part of partsOf(text)) {
    // Files that were joined may each begin with a byte order mark.
    for (const content of documentsAt(line, part.replace(/(?<=^\r?\n)\uFEFF/, "")))
      if (content != null) yield { content, line: line + Number(/^\r?\n/.test(part)) };
    line += part.split("\n").length - 1;
  }
}

/** The content of a component's file, which is its first document. Null if it is empty, and undefined if it is not YAML. */
export function parseConfigFile(text: string): unknown {
  try {
    const [first] = yamlDocuments(text);
    const asNumber = (_key: string, value: unknown): unknown => (typeof value === "bigint" ? Number(value) : value);
    return JSON.parse(JSON.stringify(first?.content ?? null, asNumber));
  } catch (error) {
    if (error instanceof YamlError) return undefined;
    throw error;
  }
}
