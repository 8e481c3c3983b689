// An HTTP proxy that wants a login, and leads only to the lab's services. Names under .closed.test resolve nowhere else.
import { once } from "node:events";
import { createServer, type IncomingMessage, request } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { OUTER_ADDRESS, SERVICES_ADDRESS } from "../lab/settings";

/** `breaksOnce` is a URL whose first transfer it cuts short. */
export async function startProxy(password: string, breaksOnce: RegExp) {
  const seen: string[] = [];
  const admits = ({ url = "", headers }: IncomingMessage, host: string) =>
    headers["proxy-authorization"] === `Basic ${Buffer.from(`lab:${password}`).toString("base64")}` &&
    (host.endsWith(".closed.test") || host === SERVICES_ADDRESS) &&
    seen.push(url);
  const server = createServer((asked, response) => {
    const { hostname, port, pathname } = new URL(asked.url!);
    const breaks = breaksOnce.test(asked.url!) && !seen.includes(asked.url!);
    if (!admits(asked, hostname)) return void response.writeHead(407, { "proxy-authenticate": "Basic" }).end();
    const onward = request({ host: SERVICES_ADDRESS, port, path: pathname, method: asked.method }, (answer) => {
      response.writeHead(answer.statusCode!, answer.headers);
      if (breaks) answer.once("data", (chunk) => response.write(chunk, () => response.destroy()));
      else answer.pipe(response);
    });
    onward.on("error", () => response.destroy()).end();
  });
  server.on("connect", (asked: IncomingMessage, socket) => {
    const [host, port] = asked.url!.split(":") as [string, string];
    socket.on("error", () => undefined);
    if (!admits(asked, host)) return void socket.end("HTTP/1.1 407 Login\r\n\r\n");
    const onward = connect(Number(port), SERVICES_ADDRESS, () => socket.write("HTTP/1.1 200 OK\r\n\r\n"));
    socket.pipe(onward.on("error", () => socket.destroy())).pipe(socket);
  });
  await once(server.listen(0, OUTER_ADDRESS).unref(), "listening");
  const { port } = server.address() as AddressInfo;
  return { url: `http://lab:${encodeURIComponent(password)}@${OUTER_ADDRESS}:${port}`, seen };
}
