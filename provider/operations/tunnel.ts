// Serves a cluster's API on this machine's loopback, through SSH to whichever control plane is ready.
import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import { READYZ, requestOn } from "../clients/api-request";
import { ControlPlanes } from "../clients/control-planes";
import { apiPortOf } from "../config/values/addresses";
import { messageOf, orIfHostError } from "../errors";
import type { NodeHost } from "../runtime/access";

export const LOOPBACK = "127.0.0.1";

const RECHECK_MS = 3000;

export interface Tunnel {
  port: number;
  close(): void;
}

const connectThrough = ({ remote, machine }: NodeHost): Promise<Duplex> =>
  remote.forward({ host: machine.identity.nodeIp, port: apiPortOf(machine.identity) });

/** Port 0 takes a free one. Throws unless a connection can be made now. */
export async function openTunnel({ access, clusterName, machines }: ControlPlanes, port: number): Promise<Tunnel> {
  const { run, slowness } = access.task;
  let current: NodeHost | undefined;
  let checkedAt = 0;
  // An API server that is cut off from etcd still accepts connections.
  const reuse = async (controlPlane: NodeHost): Promise<Duplex | undefined> => {
    if (run.now() - checkedAt > RECHECK_MS) {
      if (!(await run.within(RECHECK_MS * slowness, () => requestOn(controlPlane, READYZ)))) return undefined;
      checkedAt = run.now();
    }
    return connectThrough(controlPlane);
  };
  const connect = async (): Promise<Duplex> => {
    const channel = current && (await reuse(current).catch(orIfHostError(undefined)));
    if (channel) return channel;
    const failedLast = machines.toSorted((a, b) => Number(a === current?.machine) - Number(b === current?.machine));
    return new ControlPlanes(access, clusterName, failedLast).any("reach the API", async (controlPlane) => {
      await requestOn(controlPlane, READYZ);
      return connectThrough((current = controlPlane));
    });
  };
  (await connect()).resume().end();

  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket);
    socket.on("error", () => undefined).on("close", () => sockets.delete(socket));
    connect().then(
      (channel) => pipeline(socket, channel, socket, () => undefined),
      (error: unknown) => access.task.warn(messageOf(error)).finally(() => socket.destroy()),
    );
  });
  await once(server.listen(port, LOOPBACK), "listening").catch((error: unknown) => {
    throw new Error(`Cannot listen on port ${port}: ${messageOf(error)}. Choose another with --port.`);
  });
  return {
    port: (server.address() as AddressInfo).port,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
