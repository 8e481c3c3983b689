// One SSH handshake: the check of the host's key, and the login.
import type { Duplex } from "node:stream";
import type { Client } from "ssh2";
import { HostError, HostKeyError, messageOf, RERUN } from "../errors";
import { adviceOnHandshake, renewPassword } from "./advice";
import { allowCertificates } from "./certificate";
import { isRevoked } from "./config-file";
import type { Login } from "./credentials";
import { noAnswer } from "./dial";
import { algorithmsFor, fingerprint, formatHostKey } from "./host-key";
import { ssh2 } from "./library";
import type { Route } from "./route";
import { LoginRefusedError, type Pace } from "./transport";

const HANDSHAKE_MS = 30_000;
const KEEPALIVE_MS = 3000;

export interface Attempt {
  /** Names the host in errors. */
  where: string;
  /** What errors call the settings. */
  argument: "ssh" | "bastion";
  route: Route;
  /** The key that was pinned or given. Without one, known_hosts decides. */
  expected: string | undefined;
}

export function changedKey({ where, argument }: Attempt, expected: string, offered: string): HostError {
  const problem = "the host key has changed";
  const because = `expected ${fingerprint(expected)}, and was offered ${fingerprint(offered)}`;
  if (argument === "bastion")
    return new HostError(where, { problem, because, next: `Verify it, and set bastion.hostKey to "${offered}".` });
  const next = `If the machine was rebuilt, give the node a new instanceId. If only its key was replaced, verify it and set the node's ssh.hostKey to "${offered}".`;
  return new HostKeyError(where, { problem, because, next });
}

function keyRefusal(attempt: Attempt, offered: string): HostError | undefined {
  const { where, argument, route, expected } = attempt;
  const { trusted = [], revoked = [], isStrict = false } = route.knownHosts ?? {};
  const refusal = (because: string): HostError =>
    new HostError(where, {
      problem: `cannot trust the host key ${fingerprint(offered)}`,
      because,
      next: `Verify the machine's key. Correct known_hosts or set ${argument}.hostKey, ${RERUN}`,
    });
  if (revoked.includes(offered)) return refusal("known_hosts has revoked it");
  if (expected)
    return fingerprint(offered) === fingerprint(expected) ? undefined : changedKey(attempt, expected, offered);
  if (trusted.includes(offered)) return undefined;
  if (trusted.length > 0) return refusal("known_hosts has another key for it");
  return isStrict ? refusal("StrictHostKeyChecking is on, and known_hosts has no plain key for it") : undefined;
}

/** As with ssh, a list of revoked keys that cannot be read refuses every key. */
function revocation({ where, route: { revokedKeysFile: file } }: Attempt, offered: string): HostError | undefined {
  const refusal = (because: string, fix: string): HostError =>
    new HostError(where, {
      problem: `cannot trust the host key ${fingerprint(offered)}`,
      because,
      next: `${fix}, ${RERUN}`,
    });
  try {
    return file && isRevoked(file, offered)
      ? refusal(`RevokedHostKeys, in ${file}, has revoked it`, "Give the machine a new host key")
      : undefined;
  } catch (error) {
    return refusal(messageOf(error), "Correct RevokedHostKeys");
  }
}

/** A server with which no algorithm can be agreed is running, and trying again changes nothing. */
function handshakeFailure(where: string, error: Error): HostError {
  const fix = adviceOnHandshake(error.message);
  return fix
    ? new HostError(where, { problem: "cannot connect over SSH", because: error.message, next: `${fix}, ${RERUN}` })
    : noAnswer(where, error);
}

function loginRefusal(
  { where, argument, route }: Attempt,
  { doubt, hasExpiredPassword }: Login,
  isOverLimit: boolean,
): HostError {
  const refusal = (because: string, fix: string): HostError =>
    new LoginRefusedError(where, { problem: `cannot log in as ${route.user}`, because, next: `${fix}, ${RERUN}` });
  if (hasExpiredPassword) return refusal("its password has expired", renewPassword(route.user));
  if (doubt) return refusal(`the server accepted none of the keys, and ${doubt}`, "Get a new certificate");
  if (isOverLimit)
    return refusal(
      "the server's MaxAuthTries ran out before the right key was offered",
      `Set ${argument}.privateKey, which is tried first, or take other keys out of the agent`,
    );
  if (route.ssh.password)
    return refusal(
      "the server did not accept the password",
      `Check ${argument}.user, ${argument}.password and that sshd takes passwords`,
    );
  const trust = route.ssh.certificate ? "TrustedUserCAKeys has your CA" : "authorized_keys has your key";
  return refusal("the server accepted none of the keys", `Check ${argument}.user, and that its ${trust}`);
}

export function logIn(
  attempt: Attempt,
  login: Login,
  sock: Duplex,
  pace: Pace,
): Promise<{ client: Client; hostKey: string }> {
  const { where, route, expected } = attempt;
  const client = new (ssh2().Client)();
  let hostKey = "";
  const refusalOf = (offered: string): HostError | undefined =>
    revocation(attempt, offered) ?? keyRefusal(attempt, offered);
  return new Promise((resolve, reject) => {
    const fail = (error: Error & { level?: string }): void => {
      // After an agent's error, ssh2 goes on to the next method.
      if (error.level === "agent") return;
      client.destroy();
      const isOverLimit = /too many authentication/i.test(error.message);
      const isRefused = error.level === "client-authentication" || isOverLimit || login.hasExpiredPassword;
      const wrongKey = hostKey ? refusalOf(hostKey) : undefined;
      reject(wrongKey ?? (isRefused ? loginRefusal(attempt, login, isOverLimit) : handshakeFailure(where, error)));
    };
    client.on("ready", () => resolve({ client, hostKey })).on("error", fail);
    client.on("close", () => fail(new Error("the server closed the connection")));
    client.connect({
      sock,
      username: route.user,
      authHandler: login.methods,
      algorithms: { serverHostKey: algorithmsFor(expected ? [expected] : (route.knownHosts?.trusted ?? [])) },
      hostVerifier: (blob: Buffer): boolean => !refusalOf((hostKey = formatHostKey(blob))),
      readyTimeout: HANDSHAKE_MS * pace.slowness,
      keepaliveInterval: KEEPALIVE_MS * pace.slowness,
      keepaliveCountMax: 4,
    });
    allowCertificates(client);
  });
}
