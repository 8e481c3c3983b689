import { type Credential, isOneLine, withoutLineEnd } from "../config/values/credentials";
import { HostError, RERUN } from "../errors";
import type { Secrets } from "../redaction";

const unusable = (where: string, argument: string, because: string): HostError =>
  new HostError(where, { problem: `cannot use ${argument}`, because, next: `Set it, ${RERUN}` });

/**
 * Returns a credential's text. An environment variable is read at each use, so that a rotated credential also works in
 * a refresh or destroy, where the program does not run.
 */
export function reveal(
  secrets: Secrets,
  where: string,
  argument: string,
  credential: Credential | undefined,
): string | undefined {
  if (typeof credential !== "object") return credential;
  const value = process.env[credential.env];
  if (value) return secrets.hide(value);
  throw unusable(where, argument, `the environment variable ${credential.env} is empty`);
}

export function revealPassword(
  secrets: Secrets,
  where: string,
  argument: string,
  credential?: Credential,
): string | undefined {
  const password = reveal(secrets, where, argument, credential);
  if (password === undefined || isOneLine(password)) return password && withoutLineEnd(password);
  throw unusable(where, argument, "its environment variable holds more than one line");
}
