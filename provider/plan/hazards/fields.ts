// Misspelt keys and wrong types in a KubeletConfiguration or KubeProxyConfiguration.
import type { FieldType, Scalar } from "../../config/component-fields";
import { nearest } from "../../config/schema/builders";
import { formatPath } from "../../config/schema/parse";
import { isBag } from "../../config/values/objects";
import { isUnknown } from "../../config/values/unknown";
import type { Hazard } from "./hazard";

type Path = (string | number)[];

const GO_DURATION = /^[-+]?(0|((\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h))+)$/;
const SCALARS: Record<Scalar, { wanted: string; accepts: (value: unknown) => boolean }> = {
  any: { wanted: "anything", accepts: () => true },
  boolean: { wanted: "true or false", accepts: (value) => typeof value === "boolean" },
  integer: { wanted: "a whole number", accepts: Number.isInteger },
  number: { wanted: "a number", accepts: (value) => typeof value === "number" },
  string: { wanted: "a string", accepts: (value) => typeof value === "string" },
  duration: {
    wanted: 'a duration such as "30s" or "1h30m"',
    accepts: (value) => typeof value === "string" && GO_DURATION.test(value),
  },
};

const wrongType = (path: Path, wanted: string): Hazard[] => [
  { problem: `${formatPath(path)} has the wrong type, and \`pulumi up\` will fail on it.`, instead: `Give ${wanted}.` },
];

function unknownKey(path: Path, key: string, known: string[]): Hazard[] {
  const meant = nearest(key, known);
  const problem = `${formatPath([...path, key])} is not a known setting, and has no effect or fails \`pulumi up\`.`;
  return [
    { problem, instead: meant ? `Did you mean "${meant}"?` : "Remove it, unless a newer Kubernetes has added it." },
  ];
}

/** These hazards only warn: a newer release may have the key, and kubeadm validates both kinds on the machine. */
export function fieldHazards(value: unknown, type: FieldType, path: Path): Hazard[] {
  if (value === null || value === undefined || isUnknown(value)) return [];
  if (typeof type === "string") return SCALARS[type].accepts(value) ? [] : wrongType(path, SCALARS[type].wanted);
  if ("listOf" in type)
    return Array.isArray(value)
      ? value.flatMap((item, index) => fieldHazards(item, type.listOf, [...path, index]))
      : wrongType(path, "a list");
  if (!isBag(value)) return wrongType(path, "an object");
  return Object.entries(value).flatMap(([key, inner]) => {
    if ("mapOf" in type) return fieldHazards(inner, type.mapOf, [...path, key]);
    const field = type.fields.get(key);
    return field ? fieldHazards(inner, field, [...path, key]) : unknownKey(path, key, [...type.fields.keys()]);
  });
}
