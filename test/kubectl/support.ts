// The real kubectl, with no cluster: it reads text, or asks a stand-in that only serves the objects it is given.
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { kubernetesPrograms } from "../lab/build/mirror";
import { attempt, type Finished } from "../lab/exec";
import { KUBERNETES } from "../lab/releases";

async function kubectl(args: string[], input?: string): Promise<Finished> {
  const program = join(await kubernetesPrograms(KUBERNETES), "kubectl");
  return attempt([program, "--kubeconfig", "/dev/null", ...args], { input, env: {} });
}

/** Undefined if kubectl refuses the text. */
export async function objectsByKubectl(text: string): Promise<unknown[] | undefined> {
  const { code, stdout } = await kubectl(
    ["patch", "--local", "-f", "-", "--type=json", "-p", "[]", "-o", 'jsonpath={@}{"\\n"}'],
    text,
  );
  const lines = stdout.split("\n").filter((line) => line.startsWith("{"));
  return code === 0 ? lines.map((line): unknown => JSON.parse(line)) : undefined;
}

const resources = (groupVersion: string, ...kinds: string[]) => ({
  groupVersion,
  resources: kinds.map((kind) => ({
    name: `${kind.toLowerCase()}s`,
    kind,
    namespaced: kind !== "Node",
    verbs: ["get"],
  })),
});
const APPS = { groupVersion: "apps/v1", version: "v1" };
const DISCOVERY = {
  "/api": { versions: ["v1"] },
  "/apis": { groups: [{ name: "apps", versions: [APPS], preferredVersion: APPS }] },
  "/api/v1": resources("v1", "Node", "Pod"),
  "/apis/apps/v1": resources("apps/v1", "Deployment", "DaemonSet", "StatefulSet"),
};

/** `answers` are by path. A watch stays open, and shows nothing. */
export async function kubectlAgainst(answers: Record<string, object>, args: string[]): Promise<Finished> {
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url!, "http://api");
    const answer = { ...DISCOVERY, ...answers }[pathname] as object | undefined;
    if (searchParams.has("sendInitialEvents")) return void response.writeHead(400).end();
    response.writeHead(answer ? 200 : 404, { "content-type": "application/json" });
    if (searchParams.has("watch")) response.flushHeaders();
    else response.end(JSON.stringify(answer ?? {}));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cache = mkdtempSync(join(tmpdir(), "kubectl-"));
  try {
    const { port } = server.address() as AddressInfo;
    return await kubectl(["--server", `http://127.0.0.1:${port}`, "--cache-dir", cache, ...args]);
  } finally {
    server.close().closeAllConnections();
    rmSync(cache, { recursive: true });
  }
}
