// A stand-in for a lab host's API server, whose /readyz a test controls.
import { once } from "node:events";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { DEFAULT_API_PORT } from "../../provider/config/values/addresses";
import { bash } from "../lab/exec";
import type { LabHost } from "../lab/host";
import { OUTER_ADDRESS } from "../lab/settings";
import { eventually } from "../lab/wait";
import { NEW_CERTIFICATE } from "./certificates";

export interface Readyz {
  status: number;
  delayMs?: number;
}

/**
 * The server runs in this process. A relay on the host's port 6443 leads to it, and is what a test stops or freezes.
 * `/name` answers with the host's name. `/watch` does too, and then stays open.
 */
export class FakeApi {
  readyz: Readyz = { status: 200 };
  /** How often /readyz has been asked for. */
  checks = 0;

  constructor(readonly host: LabHost) {}

  /** The host must have HAProxy, which is the relay. */
  async create(): Promise<void> {
    const pem = await bash(
      `${NEW_CERTIFICATE}; dir=$(mktemp -d); cd "$dir"; new api; cat api.key api.crt; rm -r "$dir"`,
    );
    const server = createServer({ key: pem, cert: pem }, ({ url }, response) => {
      if (url === "/name") return void response.end(this.host.name);
      if (url === "/watch") return void response.write(this.host.name);
      if (url !== "/readyz") return void response.writeHead(403).end();
      const { status, delayMs = 0 } = this.readyz;
      this.checks++;
      setTimeout(() => response.writeHead(status).end(), delayMs).unref();
    });
    await once(server.listen(0, OUTER_ADDRESS).unref(), "listening");
    await this.host.write(
      "/root/relay.cfg",
      `global
  maxconn 500
listen relay
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
  bind :${DEFAULT_API_PORT}
  server fake ${OUTER_ADDRESS}:${(server.address() as AddressInfo).port}
`,
    );
    await this.host.write(
      "/etc/systemd/system/fake-api.service",
      "[Service]\nExecStart=/usr/sbin/haproxy -db -f /root/relay.cfg\n",
    );
    await this.host.run("systemctl daemon-reload");
    await this.recover();
  }

  /** Ends every fault. */
  async recover(): Promise<void> {
    this.readyz = { status: 200 };
    await this.host.reconnect();
    await this.host.run("systemctl start fake-api; systemctl kill -s CONT fake-api");
    await eventually(`the API server of ${this.host.name}`, () =>
      this.host.succeeds(`curl -fsk -m 2 https://127.0.0.1:${DEFAULT_API_PORT}/name`),
    );
  }

  async stop(): Promise<void> {
    await this.host.run("systemctl stop fake-api");
  }

  async freeze(): Promise<void> {
    await this.host.run("systemctl kill -s STOP fake-api");
  }
}
