// Forwarded HTTPS connections, between an SSH server and an HTTPS server that both run in this process.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:https";
import { type AddressInfo, connect } from "node:net";
import { expect } from "chai";
import { Client, Server, utils } from "ssh2";
import { HostError } from "../../provider/errors";
import { Forwarding } from "../../provider/ssh/forwarding";
import type { HttpRequest, HttpsServer } from "../../provider/ssh/transport";
import { eventually } from "../lab/wait";

const host = "127.0.0.1";

/** A self-signed certificate with its key. */
const newPem = () =>
  execFileSync("sh", [
    "-c",
    `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=test -addext subjectAltName=IP:${host} 2>/dev/null`,
  ]).toString();

describe("requests through an SSH session", () => {
  const pem = newPem();
  const https = createServer({ key: pem, cert: pem, ca: pem, requestCert: true }, (request, response) => {
    if (request.url === "/stream") response.write("first");
    else if (request.url !== "/silent") request.pipe(response.writeHead(request.url === "/expired" ? 401 : 200));
  });
  let ssh: Server, client: Client, forwarding: Forwarding, server: HttpsServer;
  let seen: { asked: number; open: number; credentials: number };
  let isForbidden: boolean;
  const send = (path: string, more: Partial<HttpRequest> = {}) =>
    forwarding.request(server, { method: "POST", path, seconds: 60, ...more });

  before(async () => {
    ssh = new Server({ hostKeys: [utils.generateKeyPairSync("ecdsa", { bits: 256 }).private] }, (session) => {
      const counts = seen;
      session.on("authentication", (login) => login.accept()).on("error", () => undefined);
      session.on("tcpip", (accept, reject, { destPort }) => {
        counts.asked++;
        if (isForbidden) return reject();
        counts.open++;
        // As with sshd, each direction ends by itself.
        const [channel, socket] = [accept(), connect({ host, port: destPort, allowHalfOpen: true })];
        channel.pipe(socket.on("error", () => undefined)).on("close", () => counts.open--);
        socket.on("data", (data) => channel.write(data)).on("end", () => channel.eof());
      });
    });
    await Promise.all([once(ssh.listen(0, host), "listening"), once(https.listen(0, host), "listening")]);
  });

  beforeEach(async () => {
    [seen, isForbidden] = [{ asked: 0, open: 0, credentials: 0 }, false];
    client = new Client().connect({ host, port: (ssh.address() as AddressInfo).port, username: "test" });
    await once(client, "ready");
    forwarding = new Forwarding(client);
    const readCredential = () => (seen.credentials++, Promise.resolve({ ca: pem, client: pem }));
    server = { host, port: (https.address() as AddressInfo).port, owner: "test", readCredential };
  });
  afterEach(() => void client.end());
  after(() => void [ssh.close(), https.close().closeAllConnections()]);

  it("share one connection and one reading of the credential", async () => {
    for (const body of ["één", "two"]) expect(await send("/", { body })).to.include({ status: 200, text: body });
    expect(seen).to.include({ asked: 1, credentials: 1 });
  });

  it("open a new connection, with the credential read again, once the server has closed the last", async () => {
    await send("/");
    https.closeAllConnections();
    await eventually("the connection to close", () => Promise.resolve(seen.open === 0), 5);
    expect(await send("/")).to.include({ status: 200 });
    expect(seen).to.include({ asked: 2, credentials: 2 });
  });

  it("read the credential again after the server has refused it", async () => {
    expect(await send("/expired")).to.include({ status: 401 });
    await send("/");
    expect(seen.credentials).to.equal(2);
  });

  it("time out, and leave the next request unharmed", async () => {
    expect(await send("/silent", { seconds: 0.05 })).to.equal("timed out");
    expect(await send("/")).to.include({ status: 200 });
  });

  it("stream until they are aborted", async () => {
    const ended = new AbortController();
    expect(await send("/stream", { stream: { onData: () => ended.abort(), signal: ended.signal } })).to.equal(
      "unavailable",
    );
    await eventually("the connection to close", () => Promise.resolve(seen.open === 0), 5);
  });

  it("are left to curl where forwarding fails, or the server has another CA", async () => {
    server.readCredential = () => Promise.resolve({ ca: newPem(), client: pem });
    expect(await send("/")).to.equal("unavailable");
    isForbidden = true;
    expect(await send("/")).to.equal("unavailable");
  });

  it("are not sent through a machine that is not the intended one", async () => {
    const refusal = new HostError("h1", { problem: "is not a member of the cluster", next: "" });
    server.readCredential = () => Promise.reject(refusal);
    expect(await send("/").catch((error: unknown) => error)).to.equal(refusal);
    expect(seen.asked).to.equal(0);
  });
});
