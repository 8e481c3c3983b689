// Secrets reach a dynamic provider as unmarked text. The SDK says where they are, and they are marked again on the way out.
import { COMPRESSED } from "../config/values/manifests";
import { type Bag, isBag, mapValues, omit, unique, valueAt } from "../config/values/objects";
import { hasUnknown, isUnknown } from "../config/values/unknown";
import { type Secrets, SHORTEST } from "../redaction";

export const SECRET_SIGNATURE = { "4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270" };
/** Secret even if the user forgot to say so. */
const CREDENTIAL_KEYS = ["privateKey", "passphrase", "password", "sudoPassword", "clientKey", "secretAccessKey"];
const CREDENTIAL_TEXT =
  /:\/\/[^/\s:@]+:[^/\s@]+@|PRIVATE KEY-----|AGE-SECRET-KEY-|\bEncryptionConfiguration\b|^[ \t]*password[ \t]*=|\bkind"?: *["']?Secret\b/m;

/**
 * Merging reorders a list's items, so the SDK's indexes do not apply to a merged list. In a stored path, this marker
 * follows the list's key, and the segments after it locate the secret in the merged list.
 */
const MERGED = "#";

/** The paths to follow into a list. Undefined treats the whole list as secret. */
type IntoList = (paths: string[][]) => string[][] | undefined;

const below = (paths: string[][], child: string): string[][] =>
  paths.filter(([first]) => first === child).map((path) => path.slice(1));

const asWhole: IntoList = () => undefined;
const asGiven: IntoList = (paths) => (paths.some((path) => path.length === 0) ? undefined : paths);
const asMerged: IntoList = (paths) => (below(paths, MERGED).length > 0 ? below(paths, MERGED) : undefined);

function mapSecrets(properties: Bag, intoList: IntoList, change: (secret: unknown) => unknown): Bag {
  const visit = (value: unknown, paths: string[][], into: IntoList, key: string): unknown => {
    if (Array.isArray(value)) {
      const inner = paths.length > 0 ? into(paths) : [];
      return inner ? value.map((item, index) => visit(item, below(inner, String(index)), asGiven, "")) : change(value);
    }
    const isCredential =
      typeof value === "string" &&
      (CREDENTIAL_KEYS.includes(key) || value.startsWith(COMPRESSED) || CREDENTIAL_TEXT.test(value));
    if (isCredential || paths.some((path) => path.length === 0)) return change(value);
    return isBag(value) ? mapValues(value, (inner, child) => visit(inner, below(paths, child), into, child)) : value;
  };
  return mapValues(properties, (value, key) => visit(value, below(pathsOf(properties), key), intoList, key));
}

/** The cast is safe because only the SDK and `markCopies` write `secretPaths`. */
export const pathsOf = (properties: Bag): string[][] =>
  Array.isArray(properties.secretPaths) ? (properties.secretPaths as string[][]) : [];

export const uniquePaths = (paths: string[][]): string[][] => [
  ...new Map(paths.map((path) => [JSON.stringify(path), path])).values(),
];

/** A list that holds a secret is encrypted as a whole. */
export const seal = (properties: Bag): Bag =>
  mapSecrets(properties, asWhole, (value) => (hasUnknown(value) ? value : { ...SECRET_SIGNATURE, value }));

interface Leaf {
  path: string[];
  text: string;
  isString: boolean;
}

function leavesOf(value: unknown, path: string[] = []): Leaf[] {
  if (value === undefined || value === null || isUnknown(value)) return [];
  if (typeof value === "object") return Object.entries(value).flatMap(([key, one]) => leavesOf(one, [...path, key]));
  const isString = typeof value === "string";
  return [{ path, text: isString ? value : JSON.stringify(value), isString }];
}

const stringsIn = (value: unknown): string[] => leavesOf(value).flatMap(({ text, isString }) => (isString ? text : []));

/**
 * Registers the secrets in `properties` for redaction; in a list, only the secret items. Properties without
 * `stateVersion` have not been merged by `check` yet.
 */
export const hideSecrets = (secrets: Secrets, properties: Bag): void =>
  void mapSecrets(properties, properties.stateVersion === undefined ? asGiven : asMerged, (secret) =>
    stringsIn(secret).forEach((text) => secrets.hide(text)),
  );

const leadsSomewhere = (value: unknown, [key, ...rest]: string[]): boolean =>
  value !== undefined && (key === undefined || !isBag(value) || leadsSomewhere(value[key], rest));

const startsWith = (path: string[], start: string[]): boolean => start.every((key, index) => path[index] === key);

/** Normalizes text for comparison, since parsing lower-cases names and trims the last slash of a path or URL. */
const comparable = (text: string): string =>
  text
    .trim()
    .toLowerCase()
    .replace(/(?<=.)\/$/, "");

/** A short secret would match everywhere, so it counts only as a whole value or as a flag's value. */
function holdsAny(secrets: Leaf[]): (text: string) => boolean {
  const wanted = unique(secrets.map(({ text }) => comparable(text))).filter(Boolean);
  return (given) => {
    const text = comparable(given);
    return wanted.some(
      (one) => text === one || text.endsWith(`=${one}`) || (one.length >= SHORTEST && text.includes(one)),
    );
  };
}

/** The first list that `path` reaches. */
function listOn(merged: Bag, path: string[]): string[] | undefined {
  return path.map((_, index) => path.slice(0, index + 1)).find((start) => Array.isArray(valueAt(merged, start)));
}

/**
 * The paths of the secret items in a merged list. Returns none, which makes the whole list secret, if every item is
 * secret or if a secret from the original list cannot be found.
 */
function secretItems(merged: Bag, list: string[], secrets: Leaf[]): string[][] {
  const items = leavesOf(valueAt(merged, list)).filter(({ isString }) => isString);
  const isLost = ({ path, text }: Leaf): boolean =>
    startsWith(path, list) && !items.some((item) => comparable(item.text).includes(comparable(text)));
  const holdsSecret = holdsAny(secrets);
  const found = items.filter(({ text }) => holdsSecret(text));
  return found.length === items.length || secrets.some(isLost)
    ? []
    : found.map(({ path }) => [...list, MERGED, ...path]);
}

/** Merging moves and copies values. Wherever a secret of `raw` has ended up in `merged` becomes a secret path too. */
export function markCopies(raw: Bag, merged: Bag): Bag {
  const paths = pathsOf(merged).filter((path) => leadsSomewhere(merged, path));
  const secrets = pathsOf(raw).flatMap((path) => leavesOf(valueAt(raw, path), path));
  const holdsSecret = holdsAny(secrets.filter(({ text, isString }) => isString || text.length >= SHORTEST));
  const isMarked = (path: string[]): boolean =>
    paths.some((marked) => startsWith(path, marked) || startsWith(marked, path));
  const copies = (value: unknown, path: string[]): string[][] => {
    if (isBag(value))
      return Object.keys(value)
        .sort()
        .flatMap((key) => copies(value[key], [...path, key]));
    return !isMarked(path) && stringsIn(value).some(holdsSecret) ? [path] : [];
  };
  const found = secrets.length > 0 ? copies(omit(merged, ["name", "resourceUrn", "secretPaths"]), []) : [];
  const lists = [...paths, ...found].map((path) => listOn(merged, path)).filter((list) => !!list);
  const items = uniquePaths(lists).flatMap((list) => secretItems(merged, list, secrets));
  return { ...merged, secretPaths: [...paths, ...found, ...items].sort() };
}

/**
 * The secret paths of `news`, for comparing with `olds`. State without MERGED paths is valid, and their absence alone
 * must not cause an update.
 */
export const comparablePaths = (olds: Bag, news: Bag): string[][] =>
  pathsOf(olds).some((path) => path.includes(MERGED))
    ? pathsOf(news)
    : pathsOf(news).filter((path) => !path.includes(MERGED));
