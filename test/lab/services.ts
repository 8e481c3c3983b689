// The file mirror, apt repository and image registry, in one container on the lab's network.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { RUNC, startContainer } from "./container";
import { exec } from "./exec";
import { plugIn } from "./network";
import { MIRROR_DIR, MIRROR_URL, PARTS_ROOT, REGISTRY, REGISTRY_DIR, RUN_DIR, SERVICES_ADDRESS } from "./settings";
import { eventually } from "./wait";

const NAME = "services";
/** Seen as /srv in the container. */
export const SERVICES_DIR = join(RUN_DIR, NAME);

export async function startServices(): Promise<void> {
  for (const dir of [SERVICES_DIR, REGISTRY_DIR]) mkdirSync(dir, { recursive: true });
  writeFileSync(
    join(SERVICES_DIR, "registry.yaml"),
    stringify({ version: "0.1", storage: { filesystem: { rootdirectory: "/registry" } }, http: { addr: REGISTRY } }),
  );
  await plugIn(NAME, SERVICES_ADDRESS);
  await startContainer({
    name: NAME,
    bundle: SERVICES_DIR,
    root: PARTS_ROOT,
    args: ["sh", "-c", "busybox httpd -h /mirror && exec docker-registry serve /srv/registry.yaml"],
    binds: { "/srv": SERVICES_DIR, "/mirror": MIRROR_DIR, "/registry": REGISTRY_DIR },
  });
  for (const url of [`${MIRROR_URL}/apt/Release`, `http://${REGISTRY}/v2/`]) {
    await eventually(url, async () => (await fetch(url, { signal: AbortSignal.timeout(2000) })).ok, 30);
  }
}

/** Starts one more server there, such as a load balancer or an etcd. It ends with the lab. */
export async function startService(command: string): Promise<void> {
  await exec([...RUNC, "exec", "--detach", NAME, "sh", "-c", `exec ${command} >>/srv/extra.log 2>&1`], {
    stdio: "ignore",
  });
}

export const runBesideServices = (script: string): Promise<string> =>
  exec([...RUNC, "exec", NAME, "sh", "-ec", script]);
