import { expect } from "chai";
import fc from "fast-check";
import { stringify } from "lossless-json";
import { manifestObjects } from "../../provider/config/values/manifests";
import { samples } from "../support/seed";
import { objectsByKubectl } from "./support";

/** What follows a key's colon or a list's dash, given the indentation of that line. */
type Writer = (indent: string) => string;

const PLAIN =
  String.raw`y Y yes No oN off ~ null Null nil 0 -0 +1 010 08 0o17 0O17 0x1F 0X_1f 0b11 -0b11 1_000 1__0 _1 1. .5 -.5 +.5e1 .5_0 ._5 .e1
  1e3 1E+3 1e e2 1.10 1.2.3 1e999 12:30 1:2:3 2030-01-01 2030-01-01T10:00:00Z 9007199254740993 18446744073709551616 << = -a a#b a:b ?a
  http://a/b?c=d it's a"b a\'b \n 100m 1Gi 0.0.0.0/0 é 😀 a,b $(A) .`.split(/\s+/);
const ESCAPES = String.raw`a \n \t \" \\ \' \\' \\\' \x41 \u00e9 \U0001F600 \e \_ ' # : {`.split(" ");

const word = fc.constantFrom(...PLAIN);
const joined = (part: fc.Arbitrary<string>, glue = "") =>
  fc.array(part, { maxLength: 4 }).map((parts) => parts.join(glue));
/** "¶" stands for a line break, after which Kubernetes' reader takes any indentation. */
const quoted = fc.oneof(
  joined(fc.constantFrom(...ESCAPES, " ", "¶", "¶¶", "\\¶a", "\\¶\\ ")).map((text) => `"${text}"`),
  joined(fc.constantFrom("a", "''", '"', "\\", "\\''", " ", "#", "¶", "¶¶")).map((text) => `'${text}'`),
);
const tagged = fc.constantFrom(
  "!!str 1",
  "!!str yes",
  '!!int "3"',
  "!!float 1",
  "!!binary aGk=",
  "!own text",
  "!!null ''",
  "! 12",
);
const key = fc.oneof(fc.constantFrom("a", "b", "c", "on", "n", "80", "0x10", "a b", "a.b/c", '"<<"', "'y'", '"a\\tb"'));
const alias = fc.constantFrom("*map", "*list", "*text");
const comment = fc.constantFrom("", "", " # note: {", "  ", "\t# tab");

const { flow } = fc.letrec<{ flow: string; item: string }>((tie) => ({
  item: fc.oneof(
    { maxDepth: 2 },
    fc.constantFrom("a", "yes", "010", "a b", "http://a/b", "1e3"),
    quoted,
    alias,
    tie("flow"),
  ),
  flow: fc
    .tuple(
      fc.boolean(),
      fc.array(fc.tuple(key, tie("item")), { maxLength: 3 }),
      fc.constantFrom(" ", "¶", " # note¶"),
      fc.boolean(),
    )
    .map(([isMap, entries, gap, hasLastComma]) => {
      const items = entries.map(([name, item]) => (isMap ? `${name}: ${item}` : item)).join(`,${gap}`);
      return `${isMap ? "{" : "["}${gap}${items}${hasLastComma && items ? "," : ""}${gap}${isMap ? "}" : "]"}`;
    }),
}));

const inline = fc
  .tuple(
    fc.oneof(word, word, quoted, quoted, tagged, alias, flow, fc.constant("")),
    fc.constantFrom(-9, -2, 0, 2),
    comment,
  )
  .map(
    ([text, shift, end]): Writer =>
      (indent) =>
        ` ${text.replaceAll("¶", `\n${" ".repeat(Math.max(0, indent.length + shift))}`)}${end}\n`,
  );
const foldedPlain = fc.constantFrom("\n", "\n\n").map(
  (gap): Writer =>
    (indent) =>
      ` one${gap}${indent}  two - x\n`,
);
const blockText = fc
  .tuple(
    fc.constantFrom("|", "|-", "|+", ">", ">-", ">+", "|2", ">2-"),
    fc.array(fc.constantFrom("a", "", " b", "# c", "\td", "e: \\'", "--- ", "f  "), { maxLength: 4 }),
  )
  .map(
    ([header, lines]): Writer =>
      (indent) =>
        ` ${header}\n${["first", ...lines].map((line) => (line ? `${indent}  ${line}\n` : "\n")).join("")}`,
  );

type Entry = [name: string, write: Writer];

/** Our reader does not know where a key stands that is given both before and after a `<<`. */
const isPlaceable = (entries: Entry[]) => {
  const names = entries.map(([name]) => name).filter((name) => name !== "<<");
  return names.length === entries.length || new Set(names).size === names.length;
};

const { map } = fc.letrec<{ map: Writer; list: Writer; node: Writer; entry: Entry }>((tie) => ({
  node: fc.oneof({ maxDepth: 3 }, inline, inline, foldedPlain, blockText, tie("map"), tie("list")),
  entry: fc.oneof(
    {
      weight: 6,
      arbitrary: fc
        .tuple(key, tie("node"))
        .map(([name, node]): Entry => [name, (indent) => `${indent}${name}:${node(indent)}`]),
    },
    fc
      .tuple(key, inline)
      .map(([name, node]): Entry => [name, (indent) => `${indent}? ${name}\n${indent}:${node(indent)}`]),
    fc
      .constantFrom("*map", "[*map, {a: first, z: 2}]", "{b: merged}")
      .map((from): Entry => ["<<", (indent) => `${indent}<<: ${from}\n`]),
    fc.constant<Entry>(["d", (indent) => `# note\n\n${indent}d : spaced\n`]),
  ),
  map: fc
    .tuple(
      fc.array(tie("entry"), { minLength: 1, maxLength: 4 }).filter(isPlaceable),
      fc.constantFrom(" ", "  ", "    "),
    )
    .map(
      ([entries, step]): Writer =>
        (indent) =>
          `\n${entries.map(([, write]) => write(indent + step)).join("")}`,
    ),
  list: fc
    .tuple(fc.array(fc.oneof(inline, blockText, tie("map")), { minLength: 1, maxLength: 3 }), fc.constantFrom("", "  "))
    .map(
      ([items, step]): Writer =>
        (indent) =>
          `\n${items.map((item) => `${indent}${step}-${item(indent + step)}`).join("")}`,
    ),
}));

const HEAD =
  "apiVersion: lab.test/v1\nkind: A\nmetadata: {name: a}\nshared: [&map {a: 1, c: 2}, &list [x], &text t]\nspec:";
const manifest = fc
  .record({
    start: fc.constantFrom("", "---\n", "\uFEFF", "# note\n---\n---\n"),
    documents: fc.array(map, { minLength: 1, maxLength: 2 }),
    separator: fc.constantFrom("---\n", "--- # note\n", "...\n---\n", "---\n# nothing\n---  \n", "---\n\uFEFF"),
    lineEnd: fc.constantFrom("\n", "\n", "\r\n"),
    isTrimmed: fc.boolean(),
  })
  .map(({ start, documents, separator, lineEnd, isTrimmed }) => {
    const text = start + documents.map((write) => HEAD + write("")).join(separator);
    return (isTrimmed ? text.slice(0, -1) : text).replaceAll("\n", lineEnd);
  });

const ours = (text: string): unknown => JSON.parse(stringify(manifestObjects(text))!);

describe("our objects equal kubectl's", function () {
  this.slow(60_000);

  it("for manifests in the many ways that YAML allows", async () => {
    const texts = samples(manifest, Number(process.env.YAML_SAMPLES ?? 300));
    let accepted = 0;
    for (const text of texts) {
      const expected = await objectsByKubectl(text);
      if (!expected) continue;
      accepted++;
      expect(() => ours(text), text).not.to.throw();
      expect(ours(text), text).to.deep.equal(expected);
    }
    expect(accepted).to.be.above(texts.length * 0.8);
  });

  const object = (name: string) => ({
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name },
    data: { a: '}{ "\\/😀' },
  });
  const cases: Record<string, string> = {
    "each plain word": `${HEAD}\n${PLAIN.map((one) => `- ${one}\n`).join("")}`,
    "JSON objects on one line": JSON.stringify(object("a")) + JSON.stringify(object("b")),
    "JSON with tabs": ["a", "b"].map((name) => JSON.stringify(object(name), null, "\t")).join("\n"),
    "JSON followed by YAML": `${JSON.stringify(object("a"))}\n---\n${HEAD} {a: 1}\n`,
    "a number as a key after a merge": `${HEAD} {<<: {80: a, 81: a}, 80: b}`,
    "a list whose items have no kind": "apiVersion: v1\nkind: ConfigMapList\nitems: [{metadata: {name: a}}]",
  };
  for (const [name, text] of Object.entries(cases))
    it(`for ${name}`, async () => void expect(ours(text)).to.deep.equal(await objectsByKubectl(text)));

  it("with every digit of a large integer", () =>
    void expect(stringify(manifestObjects(`${HEAD} 9223372036854775807`))).to.include('"spec":9223372036854775807'));
});
