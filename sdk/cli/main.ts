#!/usr/bin/env node
import { existsSync, readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { parse } from "../../provider/config/schema/parse";
import { sshSchema } from "../../provider/config/schema/ssh";
import { host as hostSchema } from "../../provider/config/schema/values";
import { splitLogin } from "../../provider/config/values/addresses";
import { messageOf } from "../../provider/errors";
import { discover } from "../../provider/operations/discover";
import { Secrets } from "../../provider/redaction";
import { Remote } from "../../provider/runtime/remote";
import { Run, SYSTEM_CLOCK } from "../../provider/runtime/run";
import { configPath } from "../../provider/ssh/config-file";
import { SshTransport } from "../../provider/ssh/ssh-transport";
import { printProgram } from "./print-program";

const HELP = `Usage: pulumi-kubeadm discover [options] [USER@]HOST[:PORT]

Reads a kubeadm cluster through one of its control planes, and prints a Pulumi program that adopts it.
It changes nothing. USER is root by default; any other needs sudo.

Options:
  -i, --identity FILE    A private key. By default, the SSH agent is used
  -p, --port PORT        22 by default
  -J, --bastion LOGIN    Connect through [USER@]HOST[:PORT]
  -F, --config FILE      An OpenSSH configuration, or "none". By default, ~/.ssh/config if it exists
  -n, --name NAME        The Cluster's name in the program; "main" by default
  -h, --help

It reads SSH_PASSPHRASE, SSH_PASSWORD and SUDO_PASSWORD from the environment, if they are set.
It exits with 0 after printing the program, 1 if the cluster cannot be read, and 2 on wrong usage.
`;
const OPTIONS = {
  identity: { type: "string", short: "i" },
  port: { type: "string", short: "p" },
  bastion: { type: "string", short: "J" },
  config: { type: "string", short: "F" },
  name: { type: "string", short: "n", default: "main" },
  help: { type: "boolean", short: "h" },
} as const;
const VARIABLES = { passphrase: "SSH_PASSPHRASE", password: "SSH_PASSWORD", sudoPassword: "SUDO_PASSWORD" };
const TIMEOUTS = { connect: "10s", retry: "10s", command: "1m" };

function parseLogin(login: string): ReturnType<typeof splitLogin> {
  const parts = splitLogin(login);
  return { ...parts, host: parse(hostSchema, parts.host, "The host") };
}

function configFileOf(given: string | undefined): string | true | undefined {
  if (given === undefined) return existsSync(configPath(true)) || undefined;
  return given === "none" ? undefined : given;
}

/** Parses the command line, and returns the command to run. Throws on wrong usage. */
function commandOf(run: Run, args: string[]): () => Promise<string> {
  const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
  if (values.help) return () => Promise.resolve(HELP);
  const [verb, login, ...rest] = positionals;
  if (verb !== "discover" || !login || rest.length > 0) throw new Error("Give the command discover, and one host.");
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
  const ssh = parse(sshSchema, given, "The login");
  const silently = (): Promise<void> => Promise.resolve();
  const task = { run, timeouts: TIMEOUTS, slowness: 1, hasChanged: false, report: silently, warn: silently };
  return async () =>
    printProgram(values.name, await discover(new Remote(task, "The host", { address: host, ssh })), host, ssh);
}

async function main(): Promise<number> {
  const secrets = new Secrets();
  const run = new Run({
    transport: new SshTransport(secrets),
    secrets,
    clock: SYSTEM_CLOCK,
    signal: new AbortController().signal,
  });
  let command: (() => Promise<string>) | undefined;
  try {
    command = commandOf(run, process.argv.slice(2));
    process.stdout.write(await command());
    return 0;
  } catch (error) {
    console.error(secrets.redact(messageOf(error)), command ? "" : "\nSee `pulumi-kubeadm --help`.");
    return command ? 1 : 2;
  } finally {
    await run.transport.close();
  }
}

void main().then((code) => (process.exitCode = code));
