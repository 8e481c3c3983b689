import type { AnyAuthMethod, ParsedKey } from "ssh2";
import type { Ssh } from "../config/schema/ssh";
import { reveal, revealPassword } from "./reveal";
import { HostError, messageOf, RERUN } from "../errors";
import type { Secrets } from "../redaction";
import { readPrivateKey } from "./private-key";

export class Logins {
  /** Decrypting a key is slow on purpose, and every host may share one. */
  private readonly keys = new Map<string, ParsedKey>();

  constructor(readonly secrets: Secrets) {}

  /**
   * The authentication methods, in the order to try them. A key or password goes before the agent, since servers allow
   * few tries.
   */
  methods(where: string, argument: string, username: string, ssh: Ssh): AnyAuthMethod[] {
    const methods: AnyAuthMethod[] = [];
    const key = this.keyOf(where, argument, ssh);
    if (key) methods.push({ type: "publickey", username, key });
    const password = revealPassword(this.secrets, where, `${argument}.password`, ssh.password);
    if (password) {
      methods.push(
        { type: "password", username, password },
        {
          type: "keyboard-interactive",
          username,
          prompt: (_name, _instructions, _language, prompts, answer) =>
            answer(prompts.map(({ echo }) => (echo ? "" : password))),
        },
      );
    }
    const usesAgent = ssh.agent ?? methods.length === 0;
    const agent = usesAgent === true ? process.env.SSH_AUTH_SOCK : usesAgent;
    if (agent) methods.push({ type: "agent", username, agent });
    if (methods.length > 0) return methods;
    throw new HostError(where, {
      problem: "cannot log in",
      because: `there is no ${argument}.privateKey or password, and no SSH agent`,
      next: `Set one, or start an agent so that SSH_AUTH_SOCK is set, ${RERUN}`,
    });
  }

  private keyOf(where: string, argument: string, ssh: Ssh): ParsedKey | undefined {
    const text = reveal(this.secrets, where, `${argument}.privateKey`, ssh.privateKey);
    if (text === undefined) return undefined;
    const passphrase = revealPassword(this.secrets, where, `${argument}.passphrase`, ssh.passphrase);
    const id = JSON.stringify([text, passphrase]);
    try {
      if (!this.keys.has(id)) this.keys.set(id, readPrivateKey(text, passphrase));
      return this.keys.get(id);
    } catch (error) {
      throw new HostError(where, {
        problem: `cannot use ${argument}.privateKey`,
        because: messageOf(error),
        next: `Check its text, and ${argument}.passphrase if it is encrypted.`,
      });
    }
  }
}
