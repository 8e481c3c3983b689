import { type AnyAuthMethod, utils } from "ssh2";
import type { Credential, Ssh } from "../config/schema/ssh";
import { HostError, RERUN } from "../errors";

function resolve(where: string, argument: string, credential: Credential | undefined): string | undefined {
  if (typeof credential !== "object") return credential;
  const value = process.env[credential.env];
  if (value) return value;
  throw new HostError(where, {
    problem: "cannot log in",
    because: `${argument} names the environment variable ${credential.env}, which is empty`,
    next: `Set it, ${RERUN}`,
  });
}

/** The ways to log in, in the order to try them. A given key goes first, as servers allow few tries. */
export function loginMethods(where: string, username: string, ssh: Ssh): AnyAuthMethod[] {
  const methods: AnyAuthMethod[] = [];
  const privateKey = resolve(where, "ssh.privateKey", ssh.privateKey);
  if (privateKey !== undefined) {
    const key = utils.parseKey(
      `${privateKey.replaceAll("\r\n", "\n").trim()}\n`,
      resolve(where, "ssh.passphrase", ssh.passphrase),
    );
    if (key instanceof Error || !key.isPrivateKey()) {
      throw new HostError(where, {
        problem: "cannot use ssh.privateKey",
        because: key instanceof Error ? key.message : "it is a public key",
        next: "Give the text of the private key file, and ssh.passphrase if it is encrypted.",
      });
    }
    methods.push({ type: "publickey", username, key });
  }
  const usesAgent = ssh.agent ?? privateKey === undefined;
  const agent = usesAgent === true ? process.env.SSH_AUTH_SOCK : usesAgent;
  if (agent) methods.push({ type: "agent", username, agent });
  if (methods.length > 0) return methods;
  throw new HostError(where, {
    problem: "cannot log in",
    because: "there is no ssh.privateKey, and no SSH agent",
    next: `Set ssh.privateKey, or start an agent so that SSH_AUTH_SOCK is set, ${RERUN}`,
  });
}
