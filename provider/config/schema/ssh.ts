import { z } from "zod";
import { object, reject } from "./builders";
import { credential, flag, integer, word } from "./values";

/** A line of a .pub or known_hosts file becomes "type base64"; a fingerprint stays one. */
const hostKey = word.transform((given, context) => {
  const found = /(?:^|\s)((?:ssh|ecdsa)-[\w-]+)\s+(AAAA[\w+/]+=*)/.exec(given);
  if (found) return `${found[1]} ${found[2]}`;
  return (
    /SHA256:[\w+/]{43}/.exec(given)?.[0] ??
    reject(context, 'is not a host key. Give a line such as "ssh-ed25519 AAAA…", or a "SHA256:…" fingerprint.')
  );
});

export const sshSchema = object({
  user: word,
  port: integer(1, 65535),
  agent: z.union([flag, word], { error: "must be true, false or the path of the agent's socket." }),
  privateKey: credential,
  passphrase: credential,
  hostKey,
});
export type Ssh = z.output<typeof sshSchema>;
export type Credential = z.output<typeof credential>;
