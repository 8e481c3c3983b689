// The options with which a command logs in to machines that no stack knows.
import { existsSync, readFileSync } from "node:fs";
import { parse } from "../../provider/config/schema/parse";
import { type Ssh, sshSchema } from "../../provider/config/schema/ssh";
import { host as hostSchema } from "../../provider/config/schema/values";
import { splitLogin } from "../../provider/config/values/addresses";
import { USER_CONFIG, withHome } from "../../provider/ssh/config-file";
import { asUsage } from "./command";

export const LOGIN_OPTIONS = {
  identity: { type: "string", short: "i" },
  port: { type: "string", short: "p" },
  bastion: { type: "string", short: "J" },
  config: { type: "string", short: "F" },
} as const;

export const LOGIN_HELP = `  -i, --identity FILE    A private key. By default, the SSH agent is used
  -p, --port PORT        22 by default
  -J, --bastion LOGIN    Connect through [USER@]HOST[:PORT]
  -F, --config FILE      An OpenSSH configuration, or "none". By default, ~/.ssh/config if it exists`;

export const LOGIN_NOTES = `USER is root by default; any other needs sudo.
It reads SSH_PASSPHRASE, SSH_PASSWORD and SUDO_PASSWORD from the environment, if they are set.`;

export const LOGIN_TIMEOUTS = { connect: "10s", retry: "10s", command: "1m" };

const VARIABLES = { passphrase: "SSH_PASSPHRASE", password: "SSH_PASSWORD", sudoPassword: "SUDO_PASSWORD" };

function parseLogin(login: string): ReturnType<typeof splitLogin> {
  const parts = splitLogin(login);
  return { ...parts, host: parse(hostSchema, parts.host, "The host") };
}

function configFileOf(given: string | undefined): string | true | undefined {
  if (given === undefined) return existsSync(withHome(USER_CONFIG)) || undefined;
  return given === "none" ? undefined : given;
}

export const targetOf = (
  login: string,
  values: Partial<Record<keyof typeof LOGIN_OPTIONS, string>>,
): { address: string; ssh: Ssh } =>
  asUsage(() => {
    const { user, host, port } = parseLogin(login);
    const given = {
      user,
      port: values.port ?? port,
      privateKey: values.identity && readFileSync(values.identity, "utf8"),
      configFile: configFileOf(values.config),
      bastion: values.bastion && parseLogin(values.bastion),
      ...Object.fromEntries(
        Object.entries(VARIABLES).flatMap(([key, env]) => (process.env[env] ? [[key, { env }]] : [])),
      ),
    };
    return { address: host, ssh: parse(sshSchema, given, "The login") };
  });
