// What a change of the API server's EncryptionConfiguration means for the data that is stored.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import { toYaml } from "../config/render/yaml";
import { parseConfigFile } from "../config/values/kubernetes-yaml";
import { unique, valueAt } from "../config/values/objects";
import type { Explanation } from "../errors";

const keys = z.looseObject({ keys: z.array(z.object({ name: z.string(), secret: z.string() })).min(1) });
const providerSchema = z.union([
  z.object({ aescbc: keys }),
  z.object({ aesgcm: keys }),
  z.object({ secretbox: keys }),
  z.object({ kms: z.looseObject({ name: z.string(), endpoint: z.string(), apiVersion: z.string().optional() }) }),
  z.object({ identity: z.object({}) }),
]);
const rulesSchema = z.array(z.object({ resources: z.array(z.string()), providers: z.array(providerSchema).min(1) }));

type Provider = z.output<typeof providerSchema>;
/** Empty for an API server that encrypts nothing. */
export type EncryptionRules = z.output<typeof rulesSchema>;

/** Undefined if the text is no EncryptionConfiguration. */
export function parseEncryption(text: string): EncryptionRules | undefined {
  return rulesSchema.safeParse(valueAt(parseConfigFile(text), ["resources"])).data;
}

export const encryptionText = (resources: EncryptionRules): string =>
  toYaml({ apiVersion: "apiserver.config.k8s.io/v1", kind: "EncryptionConfiguration", resources });

export interface Key {
  name: string;
  /** What a value in etcd starts with if this key encrypted it. Empty for `identity`. */
  prefix: string;
  secret?: string;
  /** The key's provider, holding only this key. */
  provider: Provider;
}

export const IDENTITY: Key = { name: "identity", prefix: "", provider: { identity: {} } };
export const ENCRYPTED = "k8s:enc:";

export function keysOfProvider(provider: Provider): Key[] {
  if ("identity" in provider) return [IDENTITY];
  if ("kms" in provider) {
    const { name, apiVersion = "v1" } = provider.kms;
    return [{ name, prefix: `${ENCRYPTED}kms:${apiVersion}:${name}:`, provider }];
  }
  return Object.entries(provider).flatMap(([type, { keys: list }]) =>
    list.map(({ name, secret }) => ({
      name,
      prefix: `${ENCRYPTED}${type}:v1:${name}:`,
      secret: secret.replace(/\s/g, ""),
      provider: { [type]: { keys: [{ name, secret }] } } as Provider,
    })),
  );
}

/** 0 for a resource such as "secrets", 1 for a group's wildcard, and 2 for "*.*". */
const breadthOf = (resource: string): number => (resource === "*.*" ? 2 : resource.startsWith("*.") ? 1 : 0);

/** The keys that apply to `resource`. The API server writes with the first. */
export function keysFor(rules: EncryptionRules, resource: string): Key[] {
  const group = resource.split(".").slice(1).join(".");
  const matches = [resource, `*.${group}`, "*.*"].map((name) =>
    rules.filter(({ resources }) => resources.includes(name)),
  );
  return (
    matches.find((found) => found.length > 0)?.flatMap(({ providers }) => providers.flatMap(keysOfProvider)) ?? [
      IDENTITY,
    ]
  );
}

export const hasKey = (list: Key[], key: Key): boolean =>
  list.some(({ prefix, secret }) => prefix === key.prefix && secret === key.secret);

export const resourcesOf = (...all: EncryptionRules[]): string[] =>
  unique(all.flat().flatMap(({ resources }) => resources)).sort((a, b) => breadthOf(a) - breadthOf(b));

/**
 * `live`, plus the write keys of `wanted` as read-only keys. Undefined if `live` has them all. Every API server must
 * run with the result before any runs with `wanted`, so that the other servers, and a server that is rolled back, can
 * read what the new keys encrypt.
 */
export function withReadKeys(live: EncryptionRules, wanted: EncryptionRules): EncryptionRules | undefined {
  const rules: EncryptionRules = [];
  let hasAdded = false;
  for (const resource of resourcesOf(live, wanted)) {
    const [known, writer] = [keysFor(live, resource), keysFor(wanted, resource)[0]!];
    hasAdded ||= !hasKey(known, writer);
    const providers = [...known, ...(hasKey(known, writer) ? [] : [writer])].map(({ provider }) => provider);
    // A KMS provider may appear in only one rule, and a rule may not mix a wildcard with a resource that it covers.
    const twin = rules.find(
      (rule) =>
        rule.resources.every((other) => breadthOf(other) === breadthOf(resource)) &&
        isDeepStrictEqual(rule.providers, providers),
    );
    if (twin) twin.resources.push(resource);
    else rules.push({ resources: [resource], providers });
  }
  return hasAdded ? rules : undefined;
}

export const kmsSockets = (rules: EncryptionRules): string[] =>
  rules.flatMap(({ providers }) =>
    providers.flatMap((one) => ("kms" in one ? one.kms.endpoint.replace(/^unix:\/\//, "") : [])),
  );

const droppedKeys = (live: EncryptionRules, wanted: EncryptionRules): { resource: string; key: Key }[] =>
  resourcesOf(live, wanted).flatMap((resource) =>
    keysFor(live, resource)
      .filter((key) => !hasKey(keysFor(wanted, resource), key))
      .map((key) => ({ resource, key })),
  );

export const dropsKeys = (live: EncryptionRules, wanted: EncryptionRules): boolean =>
  droppedKeys(live, wanted).length > 0;

const REWRITE = "`kubectl get secrets -A -o json | kubectl replace -f -`, and likewise for other encrypted resources";

/** A key that the API server still writes with may be needed a moment later, whatever is stored now. */
export function writeKeyRefusal(live: EncryptionRules, wanted: EncryptionRules): Explanation | undefined {
  const dropped = droppedKeys(live, wanted).find(
    ({ resource, key }) => key.prefix && hasKey(keysFor(live, resource).slice(0, 1), key),
  );
  return (
    dropped && {
      problem: "cannot drop an encryption key",
      because: `the API server writes with the key "${dropped.key.name}", and could no longer read ${dropped.resource}`,
      next: `Keep that key, with the same secret, behind the new one or behind identity. Run \`pulumi up\`, and then ${REWRITE}. Drop the key in a later edit.`,
    }
  );
}

export interface StoredObject {
  /** The object's key in etcd, without the API server's prefix, such as "secrets/default/login". */
  path: string;
  /** The first bytes of the stored value. */
  start: string;
}

/** Built-in resources are stored without their group, and custom ones under it. */
function isStoredAs(resource: string, path: string): boolean {
  const [plural, ...rest] = resource.split(".");
  return path.startsWith(`${plural}/`) || path.startsWith(`${rest.join(".")}/${plural}/`);
}

/** Refuses `wanted` if it cannot decrypt an object in `stored` that `live` can. */
export function neededKeyRefusal(
  live: EncryptionRules,
  wanted: EncryptionRules,
  stored: StoredObject[],
): Explanation | undefined {
  const named = resourcesOf(live, wanted).filter((resource) => breadthOf(resource) === 0);
  const kept = wanted.flatMap(({ providers }) => providers.flatMap(keysOfProvider));
  for (const { resource, key } of droppedKeys(live, wanted)) {
    const isOfResource = (path: string): boolean =>
      breadthOf(resource) === 0 ? isStoredAs(resource, path) : !named.some((other) => isStoredAs(other, path));
    const needsKey = ({ path, start }: StoredObject): boolean =>
      key.prefix
        ? start.startsWith(key.prefix) && (!hasKey(kept, key) || isOfResource(path))
        : !start.startsWith(ENCRYPTED) && breadthOf(resource) !== 1 && isOfResource(path);
    const [first, ...others] = stored.filter(needsKey);
    if (first)
      return {
        problem: "cannot drop an encryption key",
        because: `${first.path} ${others.length > 0 ? `and ${others.length} more in etcd need` : "in etcd needs"} the key "${key.name}"`,
        next: `Keep that key in the file that --${ENCRYPTION_FLAG} names, behind the first; the control planes' copy has it. Run \`pulumi up\`, and then ${REWRITE}. Drop the key in a later edit.`,
      };
  }
  return undefined;
}
