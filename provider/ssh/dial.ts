// TCP streams: to a machine's SSH port, directly or through a bastion, and onward from a machine.
import { once } from "node:events";
import { connect } from "node:net";
import type { Duplex } from "node:stream";
import type { Client } from "ssh2";
import type { HostPort } from "../config/values/addresses";
import { isBag } from "../config/values/objects";
import { HostError, messageOf, RERUN, TransientError } from "../errors";
import type { Route } from "./route";
import { BastionSilentError, type Pace } from "./transport";

const TIMEOUT_MS = 4000;
/** SSH's code for a channel that the server's policy forbids. */
const PROHIBITED = 1;

export const noAnswer = (
  where: string,
  cause: unknown,
  fix = "Check that the machine is running and that its address and port are right",
): TransientError =>
  new TransientError(where, {
    problem: "cannot connect over SSH",
    because: messageOf(cause),
    next: `${fix}, ${RERUN}`,
  });

export async function dial(
  where: string,
  { end: { host, port }, socket: options }: Pick<Route, "end" | "socket">,
  { slowness }: Pace,
): Promise<Duplex> {
  const socket = connect({ host, port, noDelay: true, ...options });
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(TIMEOUT_MS * slowness) });
    return socket;
  } catch (error) {
    socket.destroy();
    const { name, code } = isBag(error) ? error : {};
    const because = name === "AbortError" ? `no answer on port ${port}` : messageOf(error) || code;
    throw noAnswer(
      where,
      because,
      /^(ENOTFOUND|EAI_)/.test(String(code)) ? `Check the name ${host}, and this machine's DNS` : undefined,
    );
  }
}

/**
 * Whether the bastion still answers. Cancelling a forwarding that does not exist is a round trip that changes nothing.
 */
const answers = (bastion: Client, limitMs: number): Promise<boolean> =>
  new Promise<boolean>((resolve) => {
    setTimeout(() => resolve(false), limitMs).unref();
    bastion.unforwardIn("localhost", 1, (error) => resolve(!error?.message.includes("No response")));
  }).catch(() => false);

export class LateError extends Error {}

export const isProhibited = (error: unknown): boolean =>
  error instanceof Error && "reason" in error && error.reason === PROHIBITED;

/** A TCP connection from the machine that `client` is logged in to. */
export function forward(client: Client, { host, port }: HostPort, limitMs: number): Promise<Duplex> {
  let isLate = false;
  return new Promise<Duplex>((resolve, reject) => {
    setTimeout(() => {
      isLate = true;
      reject(new LateError(`no answer on port ${port}`));
    }, limitMs).unref();
    client.forwardOut("127.0.0.1", 0, host, port, (error, channel) => {
      if (error) reject(error);
      else if (isLate) channel.resume().close();
      else resolve(channel);
    });
  });
}

export function dialThrough(where: string, bastion: Client, end: HostPort, { slowness }: Pace): Promise<Duplex> {
  const limitMs = TIMEOUT_MS * slowness;
  return forward(bastion, end, limitMs).catch(async (error: Error & { reason?: unknown }) => {
    const problem = "cannot connect over SSH";
    if (isProhibited(error)) {
      const next = `Check AllowTcpForwarding and PermitOpen in the bastion's sshd_config, ${RERUN}`;
      throw new HostError(where, { problem, because: "its bastion does not forward connections to it", next });
    }
    if (typeof error.reason === "number" || (await answers(bastion, limitMs)))
      throw noAnswer(where, error instanceof LateError ? `${error.message}, from its bastion` : error);
    const next = `Check the bastion and the network, ${RERUN}`;
    throw new BastionSilentError(where, { problem, because: "its bastion has stopped answering", next });
  });
}

/** A connection to a service, from the machine that `client` is logged in to. */
export const dialFrom = (where: string, client: Client, end: HostPort, { slowness }: Pace): Promise<Duplex> =>
  forward(client, end, TIMEOUT_MS * slowness).catch((error: unknown) => {
    const problem = `cannot forward a connection to port ${end.port}`;
    throw isProhibited(error)
      ? new HostError(where, {
          problem,
          because: "sshd forbids it",
          next: `Set AllowTcpForwarding in its sshd_config, ${RERUN}`,
        })
      : new TransientError(where, {
          problem,
          because: messageOf(error),
          next: `Start what should listen there, ${RERUN}`,
        });
  });
