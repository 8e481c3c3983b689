// Part of a KubeletConfiguration or KubeProxyConfiguration, which kubeadm validates on the host. kubeadm is strict
// about types, and YAML and stack configuration are not, so values are converted here.
import { z } from "zod";
import { type Bag, isBag, mapValues, omit } from "../values/objects";

/** Fields that hold strings, or maps of strings, even when a value looks like a number or a boolean. */
const HOLDS_TEXT =
  /^(eviction(Hard|Soft\w*|MinimumReclaim)|\w+Reserved|\w+PolicyOptions|reservedSystemCPUs|containerLogMaxSize|providerID)$/;
const BOOLEANS: Record<string, boolean> = { true: true, yes: true, on: true, false: false, no: false, off: false };

const typedFields = (fields: Bag, isText: boolean): Bag =>
  mapValues(fields, (value, key) => typed(value, isText || HOLDS_TEXT.test(key)));

function typed(value: unknown, isText: boolean): unknown {
  if (isBag(value)) return typedFields(value, isText);
  if (isText) return typeof value === "number" || typeof value === "boolean" ? String(value) : value;
  if (typeof value !== "string") return value;
  if (/^-?(0|[1-9]\d{0,14})(\.\d+)?$/.test(value)) return Number(value);
  return Object.hasOwn(BOOLEANS, value.toLowerCase()) ? BOOLEANS[value.toLowerCase()] : value;
}

export const componentConfiguration = z
  .record(z.string(), z.unknown())
  .transform((given) => typedFields(omit(given, ["apiVersion", "kind"]), false));
