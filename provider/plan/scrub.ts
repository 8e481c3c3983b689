// Takes out of a bug report what may be secret, whether or not the program said that it is.
import { isBag, mapValues } from "../config/values/objects";

const MASK = "[secret]";

/** Under these keys of the state lies the user's own text, which may hold anything. */
const USERS_TEXT = [
  "content",
  "manifests",
  "run",
  "env",
  "upload",
  "containerdConfig",
  "corefile",
  "config",
  "proxyCommand",
  "credential",
  "annotations",
];

const NAMED_SECRET =
  "[\\w.-]*(?:password|passwd|passphrase|secret|token|credential|api[_-]?key|access[_-]?key|certificate[_-]?key|client-key-data)[\\w.-]*";

const PATTERNS: [RegExp, string][] = [
  // A JSON web token, PEM in base64, and a header.
  [/\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*/g, MASK],
  [/\bLS0tLS1CRUdJTi[\w+/=]*/g, MASK],
  [/\b(Bearer|Basic) [\w+/=.~-]{8,}/g, `$1 ${MASK}`],
  // A flag, a variable or a field with a telling name. A path or a switch is no secret, and helps the reader.
  [
    new RegExp(
      `(?<![\\w.-])(${NAMED_SECRET}\\\\?"?(?:=|: ?)\\\\?["']?)(?!/|true\\b|false\\b|\\[secret)[^\\s"',}\\\\]+`,
      "gi",
    ),
    `$1${MASK}`,
  ],
  // kubeadm prints the key of the uploaded certificates after a blank, or on a line of its own.
  [/(?<=certificate[- ]key:?\s+)[\da-f]{64}/g, MASK],
  // The query of a signed URL.
  [/(https?:\/\/[^\s"?]+\?)[^\s"]*(?:sig|key|token|auth)[^\s"]*/gi, `$1${MASK}`],
];

export const scrubText = (text: string): string =>
  PATTERNS.reduce((rest, [pattern, by]) => rest.replace(pattern, by), text);

const stringsIn = (value: unknown): string[] =>
  typeof value === "string"
    ? [value]
    : typeof value === "object" && value
      ? Object.values(value).flatMap(stringsIn)
      : [];

/** Masks the user's own text in a resource's state or a pod. `onHidden` is given each value of an `env`, which logs may repeat. */
export function withoutUsersText(value: unknown, onHidden: (text: string) => void): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutUsersText(item, onHidden));
  if (!isBag(value)) return value;
  return mapValues(value, (inner, key) => {
    if (!USERS_TEXT.includes(key)) return withoutUsersText(inner, onHidden);
    if (key === "env" && isBag(inner)) stringsIn(inner).forEach(onHidden);
    return MASK;
  });
}
