// Secrets reach a dynamic provider as unmarked text. The SDK says where they are, and they are marked again on the way out.
import { type Bag, isBag, mapValues, omit, valueAt } from "../config/objects";
import { hasUnknown, isUnknown } from "../config/unknown";
import { hide, SHORTEST } from "../redaction";

const SECRET_SIGNATURE = { "4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270" };
/** Secret even if the user forgot to say so. */
const CREDENTIAL_KEYS = ["privateKey", "passphrase", "password", "sudoPassword", "clientKey"];
const CREDENTIAL_TEXT =
  /:\/\/[^/\s:@]+:[^/\s@]+@|PRIVATE KEY-----|\bEncryptionConfiguration\b|^[ \t]*password[ \t]*=|\bkind"?: *["']?Secret\b/m;

function mapSecrets(value: unknown, paths: string[][], change: (secret: unknown) => unknown, key = ""): unknown {
  const isCredential = typeof value === "string" && (CREDENTIAL_KEYS.includes(key) || CREDENTIAL_TEXT.test(value));
  if (isCredential || paths.some((path) => path.length === 0)) return change(value);
  // A list's items move as it is merged, so it is secret as a whole.
  if (Array.isArray(value)) return paths.length > 0 ? change(value) : value.map((item) => mapSecrets(item, [], change));
  if (!isBag(value)) return value;
  const below = (child: string): string[][] => paths.filter(([first]) => first === child).map((path) => path.slice(1));
  return mapValues(value, (inner, child) => mapSecrets(inner, below(child), change, child));
}

const pathsOf = (properties: Bag): string[][] =>
  Array.isArray(properties.secretPaths) ? (properties.secretPaths as string[][]) : [];

export const seal = (properties: Bag): Bag =>
  mapSecrets(properties, pathsOf(properties), (value) =>
    hasUnknown(value) ? value : { ...SECRET_SIGNATURE, value },
  ) as Bag;

function stringsIn(value: unknown): string[] {
  if (typeof value === "string") return isUnknown(value) ? [] : [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(stringsIn) : [];
}

export const hideSecrets = (properties: Bag): void =>
  void mapSecrets(properties, pathsOf(properties), (secret) => stringsIn(secret).forEach(hide));

const leadsSomewhere = (value: unknown, [key, ...rest]: string[]): boolean =>
  value !== undefined && (key === undefined || !isBag(value) || leadsSomewhere(value[key], rest));

/** Merging moves and copies values. Wherever a secret of `raw` has ended up in `merged` becomes a secret path too. */
export function markCopies(raw: Bag, merged: Bag): Bag {
  const paths = pathsOf(merged).filter((path) => leadsSomewhere(merged, path));
  const secrets = pathsOf(raw)
    .flatMap((path) => stringsIn(valueAt(raw, path)))
    .map((secret) => secret.trim())
    .filter(Boolean);
  // A short one would be found everywhere, so it counts only as a whole value or a flag's.
  const holdsSecret = (text: string): boolean =>
    secrets.some(
      (secret) =>
        text.trim() === secret || text.endsWith(`=${secret}`) || (secret.length >= SHORTEST && text.includes(secret)),
    );
  const isMarked = (path: string[]): boolean =>
    paths.some((marked) => marked.every((key, index) => index >= path.length || path[index] === key));
  const copies = (value: unknown, path: string[]): string[][] => {
    if (isBag(value))
      return Object.keys(value)
        .sort()
        .flatMap((key) => copies(value[key], [...path, key]));
    return !isMarked(path) && stringsIn(value).some(holdsSecret) ? [path] : [];
  };
  const found = secrets.length > 0 ? copies(omit(merged, ["name", "resourceUrn", "secretPaths"]), []) : [];
  return { ...merged, secretPaths: [...paths, ...found].sort() };
}
