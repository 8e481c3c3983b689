// HTTPS through an SSH session's port forwarding, with connections that stay open between requests.
import { once } from "node:events";
import { Agent, type ClientRequestArgs, request as httpRequest } from "node:http";
import type { Duplex } from "node:stream";
import { connect, createSecureContext, type SecureContext } from "node:tls";
import type { Client } from "ssh2";
import { entryOf } from "../config/values/objects";
import { HostError } from "../errors";
import { forward, isProhibited, LateError } from "./dial";
import { OUTPUT_LIMIT } from "./shell";
import type { Forwarded, HttpRequest, HttpsServer } from "./transport";

const CONNECT_MS = 2000;
const HANDSHAKE_MS = 4000;
const SILENT_SERVER_MS = 30_000;

/** The connections to one server. */
class Pool extends Agent {
  /** As the latest request gave it. */
  server!: HttpsServer;
  private credential: Promise<SecureContext> | undefined;
  private connections = 0;

  constructor(private readonly openChannel: (server: HttpsServer) => Promise<Duplex>) {
    super({ keepAlive: true });
  }

  override createConnection(_: ClientRequestArgs, done: (error: Error | null, socket: Duplex) => void): undefined {
    this.connections++;
    this.open().then(
      (socket) =>
        done(
          null,
          socket.once("close", () => this.countDown()),
        ),
      (error: Error) => {
        this.countDown();
        (done as (error: Error) => void)(error);
      },
    );
  }

  private countDown(): void {
    if (--this.connections === 0) this.credential = undefined;
  }

  /** Connections that are open keep the old certificate, until the server refuses each. */
  forgetCredential(): void {
    this.credential = undefined;
  }

  private async open(): Promise<Duplex> {
    const { server } = this;
    const secureContext = await (this.credential ??= server.readCredential().then((found) => {
      if (!found) throw new Error("The host has no credential.");
      return createSecureContext({ ca: found.ca, cert: found.client, key: found.client });
    }));
    const channel = await this.openChannel(server);
    const socket = connect({ socket: channel, host: server.host, secureContext, rejectUnauthorized: true });
    // Each request listens for its own errors. One that comes between requests only closes the connection.
    socket.on("error", () => undefined);
    // An SSH channel stays half open after the server has closed its end, and the next request would get no answer.
    socket.once("end", () => setImmediate(() => socket.destroy()));
    try {
      await once(socket, "secureConnect", { signal: AbortSignal.timeout(HANDSHAKE_MS) });
      return socket;
    } catch (error) {
      socket.destroy();
      throw error;
    }
  }
}

function exchange(pool: Pool, { method, path, headers, body, seconds, stream }: HttpRequest): Promise<Forwarded> {
  const { host, port } = pool.server;
  let timer: NodeJS.Timeout;
  return new Promise<Forwarded>((resolve, reject) => {
    const length = body === undefined ? {} : { "Content-Length": Buffer.byteLength(body) };
    const options = { host, port, method, path, headers: { ...headers, ...length }, signal: stream?.signal };
    const sent = httpRequest({ ...options, agent: pool }, (response) => {
      const { statusCode: status = 0, socket } = response;
      let text = "";
      response.setEncoding("utf8").on("error", reject);
      response.on("data", (part: string) => {
        if (stream) return stream.onData();
        text += part;
        if (text.length > OUTPUT_LIMIT) sent.destroy(new Error("The answer is too long."));
      });
      response.on("end", () => {
        // The certificate may have expired, and been renewed, since the connection was opened.
        if (status === 401) {
          pool.forgetCredential();
          socket.destroy();
        }
        resolve({ status, headers: response.headers, text });
      });
    });
    sent.on("error", reject).on("socket", () => {
      timer = setTimeout(() => {
        resolve("timed out");
        sent.destroy();
      }, seconds * 1000).unref();
    });
    sent.end(body);
  }).finally(() => clearTimeout(timer));
}

/** The forwarded connections of one SSH session. */
export class Forwarding {
  private readonly pools = new Map<string, Pool>();
  /** Until when each pool is not tried, so that curl is not kept waiting each time. */
  private readonly skippedUntil = new Map<Pool, number>();

  constructor(private readonly client: Client) {}

  async request(server: HttpsServer, request: HttpRequest): Promise<Forwarded> {
    const key = `${server.owner} ${server.host} ${server.port}`;
    const pool = entryOf(this.pools, key, () => new Pool((to) => forward(this.client, to, CONNECT_MS)));
    if (Date.now() < (this.skippedUntil.get(pool) ?? 0)) return "unavailable";
    pool.server = server;
    try {
      return await exchange(pool, request);
    } catch (error) {
      if (error instanceof HostError) throw error;
      if (isProhibited(error)) this.skippedUntil.set(pool, Infinity);
      if (error instanceof LateError) this.skippedUntil.set(pool, Date.now() + SILENT_SERVER_MS);
      return "unavailable";
    }
  }
}
