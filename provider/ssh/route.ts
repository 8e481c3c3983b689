// The way to a host's sshd: what the program says, filled in from `ssh.configFile`.
import { createHash } from "node:crypto";
import { homedir, hostname, userInfo } from "node:os";
import type { Bastion, Ssh } from "../config/schema/ssh";
import { type Family, type HostPort, splitLogin } from "../config/values/addresses";
import { mapValues, pick } from "../config/values/objects";
import { HostError, messageOf, RERUN } from "../errors";
import { sh } from "../scripts/script";
import { type HostOptions, type KnownKeys, knownKeys, optionsFor, printedBy, withHome } from "./config-file";
import type { Target } from "./transport";

const MOST_BASTIONS = 8;

export interface Route {
  end: HostPort;
  user: string;
  /** The login. Its `proxyCommand` has no tokens left. */
  ssh: Ssh;
  bastion?: Target;
  /** These may not exist. */
  keyFiles: string[];
  certificateFiles: string[];
  /** The agent may offer only the keys of `keyFiles`. */
  isIdentitiesOnly: boolean;
  /** Unset if any key is accepted at first contact. With `isStrict`, a host with no known key is refused too. */
  knownHosts?: KnownKeys & { isStrict: boolean };
  revokedKeysFile?: string;
  /** From AddressFamily and BindAddress. */
  socket?: { family?: Family; localAddress?: string };
}

export const endOf = ({ address, ssh }: Target): HostPort => ({ host: address, port: ssh.port ?? 22 });

/** A bastion with no login of its own takes the machine's user, key and agent, but never its password. */
function bastionTarget({ ssh, bastionKeys, hop = 0 }: Target, { host, ...own }: Bastion): Target {
  const hasLogin = (own.privateKey ?? own.password ?? own.agent) !== undefined;
  const login = hasLogin ? {} : pick(ssh, ["privateKey", "passphrase", "certificate", "agent"]);
  const inherited = { ...pick(ssh, ["user", "configFile"]), ...login };
  return { address: host, ssh: { ...inherited, ...own }, bastionKeys, hop: hop + 1 };
}

/** ProxyJump lists its hosts from the first to the last, as [user@]host[:port]. */
export function jumpHosts(list: string): Bastion | undefined {
  return list.split(",").reduce<Bastion | undefined>((before, jump) => {
    const { user, host, port } = splitLogin(jump);
    return { host: host.replace(/^\[(.*)\]$/, "$1"), user, port: port ? Number(port) : undefined, bastion: before };
  }, undefined);
}

/** Fills in OpenSSH's tokens. A value that a shell would take for more than a word is refused, as OpenSSH does. */
export function expand(text: string, tokens: Record<string, string>, isCommand = false): string {
  return text.replace(/%(.?)/g, (token, letter: string) => {
    const value = letter === "%" ? "%" : tokens[letter];
    if (value === undefined) throw new Error(`${token} is not one of its tokens. Write %% for a percent sign`);
    if (isCommand && !/^[\w.:@%+=-]+$/.test(value))
      throw new Error(`${token} would be "${value}", which is no plain word`);
    return value;
  });
}

const tokensOf = ({ address }: Target, { end, user }: Pick<Route, "end" | "user">): Record<string, string> => ({
  h: end.host,
  p: String(end.port),
  r: user,
  n: address,
});

/** The further tokens that a path may have. */
function localTokens({ end, user }: Pick<Route, "end" | "user">): Record<string, string> {
  const [{ username, uid }, name] = [userInfo(), hostname()];
  const C = createHash("sha1").update(`${name}${end.host}${end.port}${user}`).digest("hex");
  return { d: homedir(), u: username, i: String(uid), l: name, L: name.replace(/\..*/, ""), C };
}

async function knownHostsOf(
  options: HostOptions,
  { host, port }: HostPort,
  tokens: Record<string, string>,
): Promise<Route["knownHosts"]> {
  const [checking] = options.get("stricthostkeychecking") ?? [];
  if (checking === "false") return undefined;
  const lists = ["userknownhostsfile", "globalknownhostsfile"].flatMap((name) => options.get(name) ?? []);
  const name = options.get("hostkeyalias")?.[0] ?? (port === 22 ? host : `[${host}]:${port}`);
  const command = options.get("knownhostscommand")?.find((value) => value !== "none");
  // This is how ssh asks the command before it has seen a key.
  const lookUp = { ...tokens, H: name, I: "ORDER", f: "NONE", K: "NONE", t: "NONE" };
  const quoted = mapValues(lookUp, (value) => sh`${value}`.text);
  const moreLines = command && (await printedBy(expand(command, quoted)));
  return { ...(await knownKeys(lists, name, moreLines)), isStrict: checking === "true" };
}

/** As the program alone gives it. */
export const givenRoute = (target: Target): Route => ({
  end: endOf(target),
  user: target.ssh.user ?? "root",
  ssh: target.ssh,
  bastion: target.ssh.bastion && bastionTarget(target, target.ssh.bastion),
  keyFiles: [],
  certificateFiles: [],
  isIdentitiesOnly: false,
});

async function configuredRoute(target: Target, configFile: string | true): Promise<Route> {
  const { ssh } = target;
  const options = await optionsFor(configFile, target.address, ssh);
  const option = (name: string): string | undefined => options.get(name)?.find((value) => value !== "none");
  const found = { end: { host: option("hostname")!, port: Number(option("port")) }, user: option("user")! };
  const tokens = { ...tokensOf(target, found), ...localTokens(found), k: option("hostkeyalias") ?? target.address };
  const paths = (name: string): string[] =>
    (options.get(name) ?? []).map((given) =>
      withHome(expand(given, tokens)).replace(
        /\$\{(\w+)\}|^\$(\w+)$/g,
        (_, a?: string, b?: string) => process.env[a ?? b ?? ""] ?? "",
      ),
    );
  const hasOwnWay = !!ssh.bastion || !!ssh.proxyCommand;
  const jumps = hasOwnWay ? undefined : option("proxyjump");
  const jump = jumps && jumpHosts(expand(jumps, tokens));
  const [socket] = paths("identityagent");
  // A bastion may only have inherited its key, which must not displace its own from the file.
  const hasOwnLogin = !target.hop && (ssh.privateKey ?? ssh.password) !== undefined;
  const agent = socket === "none" ? false : socket === "SSH_AUTH_SOCK" || (socket ?? true);
  const keyFiles = ssh.privateKey === undefined || target.hop ? paths("identityfile") : [];
  return {
    ...found,
    ssh: {
      ...ssh,
      agent: ssh.agent ?? (!hasOwnLogin && agent),
      proxyCommand: hasOwnWay ? ssh.proxyCommand : option("proxycommand"),
    },
    bastion: jump ? bastionTarget(target, jump) : givenRoute(target).bastion,
    keyFiles,
    certificateFiles: [...paths("certificatefile"), ...keyFiles.map((file) => `${file}-cert.pub`)],
    isIdentitiesOnly: option("identitiesonly") === "yes",
    knownHosts: await knownHostsOf(options, found.end, tokens),
    revokedKeysFile: option("revokedhostkeys") && paths("revokedhostkeys")[0],
    socket: {
      family: ({ inet: 4, inet6: 6 } as const)[option("addressfamily") ?? ""],
      localAddress: option("bindaddress"),
    },
  };
}

export async function routeOf(where: string, target: Target): Promise<Route> {
  const { configFile, bastion, proxyCommand } = target.ssh;
  const refusal = (problem: string, because: string, fix: string): HostError =>
    new HostError(where, { problem, because, next: `${fix}, ${RERUN}` });
  if (bastion && proxyCommand)
    throw refusal("cannot connect over SSH", "it has both a bastion and a proxyCommand", "Set one of them to null");
  if ((target.hop ?? 0) > MOST_BASTIONS)
    throw refusal(
      "cannot connect over SSH",
      `over ${MOST_BASTIONS} bastions are on the way`,
      "Look for a loop of ProxyJump",
    );
  const route = configFile
    ? await configuredRoute(target, configFile).catch((error: unknown) => {
        throw refusal("cannot use ssh.configFile", messageOf(error), "Correct that");
      })
    : givenRoute(target);
  try {
    const { proxyCommand: command } = route.ssh;
    return { ...route, ssh: { ...route.ssh, proxyCommand: command && expand(command, tokensOf(target, route), true) } };
  } catch (error) {
    throw refusal("cannot use its proxy command", messageOf(error), "Correct that");
  }
}
