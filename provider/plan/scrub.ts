// Takes out of a bug report what may be secret, whether or not the program said that it is.
import { isBag, mapValues } from "../config/values/objects";
import { MASK } from "../redaction";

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

const TELLING_NAME = String.raw`(?:password|passwd|passphrase|secret|token|credential|(?:api|access|certificate)[_-]?key|client-key-data)[\w-]{0,40}`;
const QUOTED = String.raw`\\?"[^"\n]*"|'[^'\n]*'`;
/** A switch, a duration or a file in a system folder is no secret, and helps the reader. */
const HARMLESS = String.raw`["']?(?:true\b|false\b|\[secret|/(?:etc|var|run)/|\d+[hms]\b)`;

const masked = (before: string, value: string): [RegExp, string] => [
  new RegExp(`(${before})(?!${HARMLESS})(?:${value})`, "gim"),
  `$1${MASK}`,
];

const PATTERNS: [RegExp, string][] = [
  // A JSON web token, and PEM in base64.
  [/\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|\bLS0tLS1CRUdJTi[\w+/=]*/g, MASK],
  [/\b(Bearer|Basic) [\w+/=.~-]{16,}/g, `$1 ${MASK}`],
  // A kubelet that cannot start a container may log its whole environment.
  [/(EnvVar\{Name:[^,]*,Value:).*?(?=,ValueFrom:|$)/gm, `$1${MASK}`],
  masked(`${TELLING_NAME} ?= ?`, String.raw`${QUOTED}|[^\s"']+`),
  // After a colon, more words are a message's cause.
  masked(String.raw`${TELLING_NAME}(?:\\?")?: ?`, String.raw`${QUOTED}|[^\s"']+$`),
  masked(String.raw`--[\w-]{0,40}${TELLING_NAME} `, String.raw`[^\s-]\S*`),
  // kubeadm prints the key of the uploaded certificates on a line of its own.
  [/(certificate key:\s{1,8})[\da-f]{64}/g, `$1${MASK}`],
  // A URL's login, and the query of a signed URL.
  [/(https?:\/\/)[^\s/]+(?=@)/g, `$1${MASK}`],
  [/(https?:\/\/[^\s"?]{1,500}\?)(?=[^\s"]{0,500}(?:sig|key|token|auth))[^\s"]+/gi, `$1${MASK}`],
];

export const scrubText = (text: string): string =>
  PATTERNS.reduce((rest, [pattern, by]) => rest.replace(pattern, by), text);

/** Masks the user's own text in a resource's state or a pod. `onSecret` is given the values in an `env` that logs must not repeat. */
export function withoutUsersText(value: unknown, onSecret: (text: string) => void = () => undefined): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutUsersText(item, onSecret));
  if (!isBag(value)) return value;
  return mapValues(value, (inner, key) => {
    if (!USERS_TEXT.includes(key)) return withoutUsersText(inner, onSecret);
    if (key === "env" && isBag(inner))
      for (const [name, text] of Object.entries(inner))
        if (new RegExp(TELLING_NAME, "i").test(name)) onSecret(String(text));
    return MASK;
  });
}
