// The EncryptionConfiguration of `encryptSecrets`, at each step of a change of key. Rules for other resources, from a file
// that was taken over, stay as they are.
import {
  ENCRYPTED,
  type EncryptionRules,
  hasKey,
  IDENTITY,
  type Key,
  keysFor,
  keysOfProvider,
  resourcesOf,
  type StoredObject,
} from "../../plan/encryption";

const SECRETS = "secrets";
const OWN_KEY = "pulumi-";

export const secretKeysIn = (rules: EncryptionRules): Key[] => keysFor(rules, SECRETS);
const writerIn = (rules: EncryptionRules): Key => secretKeysIn(rules)[0]!;
export const writesWith = (rules: EncryptionRules, key: Key): boolean => hasKey([writerIn(rules)], key);

const providersOf = (keys: Key[]): EncryptionRules[number]["providers"] =>
  keys.filter((key, index) => !hasKey(keys.slice(0, index), key)).map(({ provider }) => provider);

/** `identity` always reads, so that a backup from before Secrets were encrypted restores. */
export function withSecretKeys(rules: EncryptionRules, keys: Key[]): EncryptionRules {
  const others = rules
    .map((rule) => ({ ...rule, resources: rule.resources.filter((name) => name !== SECRETS) }))
    .filter(({ resources }) => resources.length > 0);
  return [{ resources: [SECRETS], providers: providersOf([...keys, IDENTITY]) }, ...others];
}

/** Names differ even for one `rotationId`, so that keys from two backups can stand side by side. */
export const newSecretKey = (secret: string, suffix: string, rotationId = "key"): Key =>
  keysOfProvider({ secretbox: { keys: [{ name: `${OWN_KEY}${rotationId}-${suffix}`, secret }] } })[0]!;

/** The key to end up with, if a control plane has it: that of a rotation which is due, or else our own that is in use. */
export function keyToKeep(all: EncryptionRules[], rotationId: string | undefined): Key | undefined {
  const candidates = [...all.map(writerIn), ...all.flatMap(secretKeysIn)];
  return candidates.find(({ name }) => name.startsWith(OWN_KEY + (rotationId ?? "")));
}

/** In order. Every API server must run with one step's rules before any gets the next's. */
export const KEY_STEPS = {
  /** Reads with every key that any API server has. */
  read: (own: EncryptionRules, target: Key, all: EncryptionRules[]): EncryptionRules =>
    withSecretKeys(own, [...secretKeysIn(own), ...all.flatMap(secretKeysIn), target]),
  write: (own: EncryptionRules, target: Key): EncryptionRules => withSecretKeys(own, [target, ...secretKeysIn(own)]),
  /** Only once every Secret has been rewritten. */
  drop: (own: EncryptionRules, target: Key): EncryptionRules => withSecretKeys(own, [target]),
};

export const encryptsNothing = (rules: EncryptionRules): boolean =>
  rules.every(({ providers }) => providers.every((provider) => "identity" in provider));

export const isStoredWith = ({ start }: StoredObject, { prefix }: Key): boolean =>
  prefix ? start.startsWith(prefix) : !start.startsWith(ENCRYPTED);

/** `own`, which also reads all that `archived` does. */
export const withArchivedKeys = (own: EncryptionRules, archived: EncryptionRules): EncryptionRules =>
  resourcesOf(own, archived).map((resource) => ({
    resources: [resource],
    providers: providersOf([...keysFor(own, resource), ...keysFor(archived, resource)]),
  }));
