// A relay to a lab host's sshd that holds every byte back. The lab's kernel may have no netem.
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import type { LabHost } from "../lab/host";
import { OUTER_ADDRESS } from "../lab/settings";

/** Returns the arguments of a node that is reached through it. */
export async function behindSlowLink({ address }: LabHost, roundTripMs: number) {
  const relay = (from: Socket, to: Socket) => {
    from.on("data", (chunk) => setTimeout(() => to.write(chunk), roundTripMs / 2));
    from.on("error", () => undefined).on("close", () => setTimeout(() => to.end(), roundTripMs / 2));
  };
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: address, port: 22, noDelay: true });
    relay(near, far);
    relay(far, near);
  });
  await once(server.listen(0, OUTER_ADDRESS).unref(), "listening");
  return { host: OUTER_ADDRESS, nodeIp: address, ssh: { port: (server.address() as AddressInfo).port } };
}
