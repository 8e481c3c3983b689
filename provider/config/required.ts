// The keys that an argument must have once its layers are merged. No one layer needs them all.
import { formatPath } from "./schema/parse";
import { isBag } from "./values/objects";

/** By dotted path, in which `*` is any key. */
const REQUIRED = {
  "etcd.external": ["endpoints", "caCert", "clientCert", "clientKey"],
  "backup.s3": ["bucket", "accessKeyId", "secretAccessKey"],
  "files.*": ["content"],
  "hooks.*.*": ["run"],
  maintenance: ["id"],
  window: ["from", "to"],
  "healthCheck.unhealthyRange": ["min", "max"],
};

function missingAt(value: unknown, [next, ...rest]: string[], keys: string[], path: string[]): string[][] {
  if (!isBag(value)) return [];
  if (next === undefined) return keys.filter((key) => value[key] === undefined).map((key) => [...path, key]);
  return (next === "*" ? Object.keys(value) : [next]).flatMap((key) =>
    missingAt(value[key], rest, keys, [...path, key]),
  );
}

/** `merged` are the settings of a cluster or of a node. */
export const missingKeys = (merged: object): string[] =>
  Object.entries(REQUIRED)
    .flatMap(([path, keys]) => missingAt(merged, path.split("."), keys, []))
    .map((path) => `${formatPath(path)} is required.`);
