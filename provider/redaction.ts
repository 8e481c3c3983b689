// Pulumi masks nothing that a provider prints, so every log line and error passes through here.
import { stripVTControlCharacters } from "node:util";

/** Shorter values, such as "true" or a user's name, would blot out ordinary words. */
export const SHORTEST = 6;
const PATTERNS = [
  /-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(-----END [A-Z ]*PRIVATE KEY-----|$)/g,
  /\b[a-z0-9]{6}\.[a-z0-9]{16}\b(?![.-])/g,
  /(?<=:\/\/)[^/\s:@]+:[^/\s@]+(?=@)/g,
];

/** The secrets that one run has seen. */
export class Secrets {
  private readonly known = new Set<string>();

  /** Keeps `secret` out of all later output, and returns it. A log may show one line of it, or a flag's value alone. */
  hide(secret: string): string {
    const parts = secret.split(/\r?\n/).flatMap((line) => [line, line.replace(/^\s*--[\w-]+=/, "")]);
    for (const part of parts) if (part.trim().length >= SHORTEST) this.known.add(part.trim());
    return secret;
  }

  /** Also takes out what could steer a terminal, since a message may quote a host. */
  redact(given: string): string {
    const text = stripVTControlCharacters(given).replace(/(?![\t\n\r])\p{Cc}/gu, " ");
    const longestFirst = [...this.known].sort((a, b) => b.length - a.length);
    return [...PATTERNS, ...longestFirst].reduce<string>((rest, secret) => rest.replaceAll(secret, "[secret]"), text);
  }
}
