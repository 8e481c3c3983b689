// Secrets reach a dynamic provider as unmarked text. The SDK says where they are, and they are marked again on the way out.
import { type Bag, isBag, mapValues } from "../config/objects";
import { hasUnknown } from "../config/unknown";
import { hide } from "../redaction";

const SECRET_SIGNATURE = { "4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270" };
/** Secret even if the user forgot to say so. */
const CREDENTIAL_KEYS = ["privateKey", "passphrase", "password", "sudoPassword", "clientKey"];
const URL_WITH_PASSWORD = /^\w+:\/\/[^/\s:@]+:[^/\s@]+@/;

function mapSecrets(value: unknown, paths: string[][], change: (secret: unknown) => unknown, key = ""): unknown {
  const isCredential = typeof value === "string" && (CREDENTIAL_KEYS.includes(key) || URL_WITH_PASSWORD.test(value));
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

function hideStrings(value: unknown): void {
  if (typeof value === "string") hide(value);
  else if (typeof value === "object" && value !== null) Object.values(value).forEach(hideStrings);
}

export const hideSecrets = (properties: Bag): void => void mapSecrets(properties, pathsOf(properties), hideStrings);
