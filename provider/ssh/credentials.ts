import type { AnyAuthMethod, ParsedKey } from "ssh2";
import type { Ssh } from "../config/schema/ssh";
import { reveal, revealPassword } from "../credential";
import { HostError, messageOf, RERUN } from "../errors";
import { readPrivateKey } from "./private-key";

/** Decrypting a key is slow on purpose, and every host may share one. */
const keys = new Map<string, ParsedKey>();

function keyOf(where: string, argument: string, ssh: Ssh): ParsedKey | undefined {
  const text = reveal(where, `${argument}.privateKey`, ssh.privateKey);
  if (text === undefined) return undefined;
  const passphrase = revealPassword(where, `${argument}.passphrase`, ssh.passphrase);
  const id = JSON.stringify([text, passphrase]);
  try {
    if (!keys.has(id)) keys.set(id, readPrivateKey(text, passphrase));
    return keys.get(id);
  } catch (error) {
    throw new HostError(where, {
      problem: `cannot use ${argument}.privateKey`,
      because: messageOf(error),
      next: `Check its text, and ${argument}.passphrase if it is encrypted.`,
    });
  }
}

/** In the order to try them. What was given goes before the agent, as servers allow few tries. */
export function loginMethods(where: string, argument: string, username: string, ssh: Ssh): AnyAuthMethod[] {
  const methods: AnyAuthMethod[] = [];
  const key = keyOf(where, argument, ssh);
  if (key) methods.push({ type: "publickey", username, key });
  const password = revealPassword(where, `${argument}.password`, ssh.password);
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
