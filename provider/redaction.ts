// Pulumi masks nothing that a provider prints, so every log line and error passes through here.
import { stripVTControlCharacters } from "node:util";

/** Shorter secrets, such as "true" or a user name, are not masked, since that would also mask ordinary words. */
export const SHORTEST = 6;
export const MASK = "[secret]";

const PATTERNS = [
  /-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(-----END [A-Z ]*PRIVATE KEY-----|$)/g,
  /AGE-SECRET-KEY-\S+/g,
  /\b[a-z0-9]{6}\.[a-z0-9]{16}\b(?![.-])/g,
  /(?<=:\/\/)[^/\s:@]+:[^/\s]+(?=@)/g,
];

/** The secrets that one run has seen. */
export class Secrets {
  private readonly known = new Set<string>();

  /**
   * Masks `secret` in all later output, and returns it. Each of its lines and flag values is masked too, since a log
   * may show only that part.
   */
  hide(secret: string): string {
    const parts = secret.split(/\r?\n/).flatMap((line) => [line, line.replace(/^\s*--[\w-]+=/, "")]);
    for (const part of parts) if (part.trim().length >= SHORTEST) this.known.add(part.trim());
    return secret;
  }

  /** Masks secrets. Also strips terminal control characters, since a message may quote a host's output. */
  redact(given: string): string {
    const text = stripVTControlCharacters(given).replace(/(?![\t\n\r])\p{Cc}/gu, " ");
    const longestFirst = [...this.known].filter((secret) => text.includes(secret)).sort((a, b) => b.length - a.length);
    return [...PATTERNS, ...longestFirst].reduce<string>((rest, secret) => rest.replaceAll(secret, MASK), text);
  }
}
