// Lab hosts behind a small HTTP API, for programs that make their own machines.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { LabHost } from "../lab/host";

/** Returns JavaScript that defines `vm(name, { number, … })`, a resource with the output `address`. */
export async function startCloud(beforeDelete: (host: LabHost) => Promise<unknown>): Promise<string> {
  const server = createServer((request, response) => {
    const host = new LabHost(Number(request.url!.slice(1)));
    const work = request.method === "POST" ? host.create() : beforeDelete(host).then(() => host.destroy());
    work.then(
      () => response.end(host.address),
      (error: Error) => response.writeHead(500).end(error.message),
    );
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
  return `
    const call = async (method, number) => {
      const response = await globalThis.fetch("${url}" + number, { method });
      if (!response.ok) throw new Error(await response.text());
      return response.text();
    };
    const cloud = {
      create: async (inputs) => ({ id: "vm-" + inputs.number, outs: { ...inputs, address: await call("POST", inputs.number) } }),
      delete: async (_, state) => void (await call("DELETE", state.number)),
      diff: async (_, olds, news) => (olds.number === news.number ? { changes: false } : { changes: true, replaces: ["number"] }),
    };
    const vm = (name, inputs) => new pulumi.dynamic.Resource(cloud, name, { ...inputs, address: undefined });`;
}
