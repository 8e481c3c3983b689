// The JSON Schema of a class file, for editors.
import { z } from "zod";
import { type Bag, isBag, mapValues, omit } from "../values/objects";
import { UNKNOWN } from "../values/unknown";
import { classSchema } from "./cluster";

/** Top-level keys of a class file that are there for YAML anchors or an editor. */
export const IGNORED_KEY = /^(x-|\.|\$schema$)/;

/** In place of a text, a map with only this key names a file that holds the text. */
export const INCLUDE_KEY = "$file";
const INCLUDE = {
  type: "object",
  properties: { [INCLUDE_KEY]: { type: "string" } },
  required: [INCLUDE_KEY],
  additionalProperties: false,
};

const SCALAR = { type: ["string", "number", "boolean", "null"] };
/** Flags as users write them. The zod schema only sees lists, since the SDK converts a map first. */
const FLAGS = {
  anyOf: [
    { type: "array", items: { type: "string" } },
    { type: "object", additionalProperties: { anyOf: [SCALAR, { type: "array", items: SCALAR }] } },
    { type: "null" },
  ],
};
/** Replacement schemas, by key. They allow numbers, since loadClusterClass reads these keys' values as text. */
const BY_KEY: Bag = { extraArgs: FLAGS, kubeletExtraArgs: FLAGS, mode: { type: ["string", "integer", "null"] } };

/** Removes the UNKNOWN alternatives, since a file has no unknown values. */
function forFiles(schema: unknown): unknown {
  if (Array.isArray(schema)) return schema.map(forFiles);
  return isBag(schema) ? objectForFiles(schema) : schema;
}

function objectForFiles(schema: Bag): Bag {
  const known = (Array.isArray(schema.anyOf) ? schema.anyOf : [])
    .filter(isBag)
    .filter((branch) => branch.const !== UNKNOWN);
  if (known.length === 1) return objectForFiles({ ...omit(schema, ["anyOf"]), ...known[0] });
  if (schema.type === "string" && !schema.enum && !schema.const) return { $ref: "#/definitions/text" };
  return mapValues(schema, (inner, key) => (Object.hasOwn(BY_KEY, key) ? BY_KEY[key] : forFiles(inner)));
}

export function classJsonSchema(): object {
  const schema = objectForFiles(
    z.toJSONSchema(classSchema, { target: "draft-7", io: "input", unrepresentable: "any" }),
  );
  return {
    ...schema,
    title: "A class of pulumi-kubeadm clusters",
    definitions: {
      ...(isBag(schema.definitions) && schema.definitions),
      text: { anyOf: [{ type: "string" }, INCLUDE] },
    },
    patternProperties: { [IGNORED_KEY.source]: {} },
  };
}
