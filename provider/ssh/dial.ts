// A stream to a machine's SSH port, directly or through a bastion.
import { once } from "node:events";
import { connect } from "node:net";
import type { Duplex } from "node:stream";
import type { Client } from "ssh2";
import type { HostPort } from "../config/values/addresses";
import { isBag } from "../config/values/objects";
import { HostError, messageOf, RERUN, TransientError } from "../errors";
import { BastionSilentError } from "./transport";

const TIMEOUT_MS = 4000;
/** SSH's code for a channel that the server's policy forbids. */
const PROHIBITED = 1;

export const noAnswer = (where: string, cause: unknown): TransientError =>
  new TransientError(where, {
    problem: "cannot connect over SSH",
    because: messageOf(cause),
    next: `Check that the machine is running and that its address and port are right, ${RERUN}`,
  });

export async function dial(where: string, { host, port }: HostPort): Promise<Duplex> {
  const socket = connect({ host, port, noDelay: true });
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return socket;
  } catch (error) {
    socket.destroy();
    const { name, code } = isBag(error) ? error : {};
    throw noAnswer(where, name === "AbortError" ? `no answer on port ${port}` : messageOf(error) || code);
  }
}

/**
 * Whether the bastion still answers. Cancelling a forwarding that does not exist is a round trip that changes nothing.
 */
const answers = (bastion: Client): Promise<boolean> =>
  new Promise<boolean>((resolve) => {
    setTimeout(() => resolve(false), TIMEOUT_MS).unref();
    bastion.unforwardIn("localhost", 1, (error) => resolve(!error?.message.includes("No response")));
  }).catch(() => false);

export function dialThrough(where: string, bastion: Client, { host, port }: HostPort): Promise<Duplex> {
  let isLate = false;
  return new Promise<Duplex>((resolve, reject) => {
    setTimeout(() => {
      isLate = true;
      reject(new Error(`no answer on port ${port}, from its bastion`));
    }, TIMEOUT_MS).unref();
    bastion.forwardOut("127.0.0.1", 0, host, port, (error, channel) => {
      if (error) reject(error);
      else if (isLate) channel.resume().close();
      else resolve(channel);
    });
  }).catch(async (error: Error & { reason?: unknown }) => {
    const problem = "cannot connect over SSH";
    if (error.reason === PROHIBITED) {
      const next = `Check AllowTcpForwarding and PermitOpen in the bastion's sshd_config, ${RERUN}`;
      throw new HostError(where, { problem, because: "its bastion does not forward connections to it", next });
    }
    if (typeof error.reason === "number" || (await answers(bastion))) throw noAnswer(where, error);
    const next = `Check the bastion and the network, ${RERUN}`;
    throw new BastionSilentError(where, { problem, because: "its bastion has stopped answering", next });
  });
}
