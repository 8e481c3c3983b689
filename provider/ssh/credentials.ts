// The ways in which a login proves itself: keys, certificates, passwords and the agent.
import { existsSync, readFileSync } from "node:fs";
import type { AnyAuthMethod, ParsedKey } from "ssh2";
import { entryOf } from "../config/values/objects";
import { HostError, messageOf, RERUN } from "../errors";
import type { Secrets } from "../redaction";
import { EXPIRED_PASSWORD } from "./advice";
import { agentAt } from "./agent";
import { type Certificate, certified, doubtAbout, isSameKey, readCertificate } from "./certificate";
import { ssh2 } from "./library";
import { readPrivateKey } from "./private-key";
import { reveal, revealPassword } from "./reveal";
import type { Route } from "./route";

export interface Login {
  /** In the order to try them. A key or password goes before the agent, since servers allow few tries. */
  methods: AnyAuthMethod[];
  /** Why the server may refuse a certificate that is offered. */
  doubt?: string;
  /** Set once the server has asked for a new password. */
  hasExpiredPassword?: boolean;
}

/** As OpenSSH does, passes over a file that is missing or cannot be used, such as a locked key that the agent has. */
function readUsable<T>(paths: string[], read: (text: string) => T): T[] {
  return paths.filter(existsSync).flatMap((path) => {
    try {
      return [read(readFileSync(path, "utf8"))];
    } catch {
      return [];
    }
  });
}

function readPublicKey(text: string): ParsedKey {
  const key = ssh2().utils.parseKey(text);
  if (key instanceof Error) throw key;
  return key;
}

/** A server that asks for a new password is given none, since that would change it. */
const passwordMethods = (username: string, password: string, onExpiry: () => void): AnyAuthMethod[] => [
  { type: "password", username, password },
  {
    type: "keyboard-interactive",
    username,
    prompt(_name, instructions, _language, prompts, answer) {
      const hasExpired = EXPIRED_PASSWORD.test([instructions, ...prompts.map(({ prompt }) => prompt)].join("\n"));
      if (hasExpired) onExpiry();
      answer(prompts.map(({ echo }) => (echo || hasExpired ? "" : password)));
    },
  },
];

export class Logins {
  /** Decrypting a key is slow on purpose, and every host may share one. */
  private readonly keys = new Map<string, ParsedKey>();

  constructor(readonly secrets: Secrets) {}

  /** `argument` is what errors call the settings: "ssh" or "bastion". */
  loginOf(where: string, argument: string, route: Route): Login {
    const { ssh, user: username } = route;
    const keys = this.keysOf(where, argument, route);
    const certificates = this.certificatesOf(where, argument, route, keys);
    const offered = keys.flatMap((key) => [
      ...certificates.filter((one) => isSameKey(one.key, key)).map((one) => certified(key, one)),
      key,
    ]);
    const password = revealPassword(this.secrets, where, `${argument}.password`, ssh.password);
    const ofKeys = offered.map((key): AnyAuthMethod => ({ type: "publickey", username, key }));
    const login: Login = { methods: [], doubt: certificates[0] && doubtAbout(certificates[0], username) };
    const ofPassword = password ? passwordMethods(username, password, () => (login.hasExpiredPassword = true)) : [];
    const methods = ssh.privateKey ? [...ofKeys, ...ofPassword] : [...ofPassword, ...ofKeys];
    const usesAgent = ssh.agent ?? methods.length === 0;
    const socket = usesAgent === true ? process.env.SSH_AUTH_SOCK : usesAgent;
    if (socket) {
      const publicFiles = route.keyFiles.flatMap((path) => [path, `${path}.pub`]);
      const onlyKeys = route.isIdentitiesOnly ? [...keys, ...readUsable(publicFiles, readPublicKey)] : undefined;
      methods.push({ type: "agent", username, agent: agentAt(socket, { user: username, certificates, onlyKeys }) });
    }
    if (methods.length > 0) return Object.assign(login, { methods });
    const files = ssh.configFile ? ", no IdentityFile that is unlocked" : "";
    throw new HostError(where, {
      problem: "cannot log in",
      because: `there is no ${argument}.privateKey or password${files}, and no SSH agent`,
      next: `Set one, or start an agent so that SSH_AUTH_SOCK is set, ${RERUN}`,
    });
  }

  private keysOf(where: string, argument: string, { ssh, keyFiles }: Route): ParsedKey[] {
    const given = reveal(this.secrets, where, `${argument}.privateKey`, ssh.privateKey);
    if (given === undefined && keyFiles.length === 0) return [];
    const passphrase = revealPassword(this.secrets, where, `${argument}.passphrase`, ssh.passphrase);
    const read = (text: string): ParsedKey =>
      entryOf(this.keys, JSON.stringify([text, passphrase]), () => readPrivateKey(text, passphrase));
    try {
      return [...(given === undefined ? [] : [read(given)]), ...readUsable(keyFiles, read)];
    } catch (error) {
      throw new HostError(where, {
        problem: `cannot use ${argument}.privateKey`,
        because: messageOf(error),
        next: `Check its text, and ${argument}.passphrase if it is encrypted.`,
      });
    }
  }

  private certificatesOf(where: string, argument: string, route: Route, keys: ParsedKey[]): Certificate[] {
    const { certificate: given, privateKey } = route.ssh;
    const text = reveal(this.secrets, where, `${argument}.certificate`, given);
    if (text === undefined) return readUsable(route.certificateFiles, readCertificate);
    try {
      const certificate = readCertificate(text);
      if (privateKey && !keys.some((key) => isSameKey(key, certificate.key)))
        throw new Error(`it certifies another key than ${argument}.privateKey`);
      return [certificate];
    } catch (error) {
      const next = `Give the certificate that was issued for your key, ${RERUN}`;
      throw new HostError(where, { problem: `cannot use ${argument}.certificate`, because: messageOf(error), next });
    }
  }
}
