// Lists what an API server has stored, straight from etcd, with only the start of each value.
import { posix } from "node:path";
import { flagValueIn, hostPathOf } from "../config/render/static-pod";
import { RERUN } from "../errors";
import type { StoredObject } from "../plan/encryption";
import { onEach } from "../runtime/concurrency";
import type { Remote } from "../runtime/remote";
import { CURL, sh, stretched } from "../scripts/script";
import type { StaticPod } from "../stored/static-pod";

const PAGE = 500;
const base64 = (text: string): string => Buffer.from(text, "latin1").toString("base64");
const decoded = (text: string): string => Buffer.from(text, "base64").toString("latin1");

async function listFrom(
  remote: Remote,
  apiServer: StaticPod,
  servers: string[],
  folder: string,
): Promise<StoredObject[]> {
  const tls = Object.entries({ "--cacert": "etcd-cafile", "--cert": "etcd-certfile", "--key": "etcd-keyfile" }).flatMap(
    ([option, flag]) => {
      const path = flagValueIn(apiServer, flag);
      return path ? [option, hostPathOf(apiServer, path) ?? path] : [];
    },
  );
  const prefix = posix.join("/", flagValueIn(apiServer, "etcd-prefix") ?? "/registry", "/");
  const objects: StoredObject[] = [];
  for (let from = prefix + folder, hasMore = true; hasMore;) {
    const range = JSON.stringify({
      key: base64(from),
      range_end: base64(`${(prefix + folder).slice(0, -1)}0`),
      limit: PAGE,
    });
    const { stdout, stderr } = await remote.attempt(sh`for server in ${servers}; do
        ${CURL} -f -m ${stretched(60)} --connect-timeout 2 ${tls} "\${server%/}/v3/kv/range" -d ${range} && { echo ,whole; break; }
      done | tr , '\n' | sed -nE 's/.*("value":"[^"]{0,200}).*/\1"/; /"(key|value|more)"|^whole$/p'`);
    if (!stdout.endsWith("whole\n"))
      throw remote.error(
        "cannot tell whether stored data needs an encryption key that the edit drops",
        `etcd cannot be read: ${remote.usefulEnd(stderr)}`,
        `Keep the key until etcd answers at /v3/kv/range, ${RERUN}`,
      );
    for (const [, key = "", value = ""] of stdout.matchAll(/"key":"([^"]*)".*\n(?:"value":"([^"]*)")?/g)) {
      from = `${decoded(key)}\0`;
      objects.push({ path: decoded(key).slice(prefix.length), start: decoded(value) });
    }
    hasMore = stdout.includes('"more":true');
  }
  return objects;
}

/** `folder`, such as "secrets/", limits the list. */
export async function storedObjects(remote: Remote, apiServer: StaticPod, folder = ""): Promise<StoredObject[]> {
  const overrides = flagValueIn(apiServer, "etcd-servers-overrides")?.split(",") ?? [];
  const etcds = [
    flagValueIn(apiServer, "etcd-servers")!.split(","),
    ...overrides.map((override) => override.split("#")[1]!.split(";")),
  ];
  return (await onEach(etcds, (servers) => listFrom(remote, apiServer, servers, folder))).flat();
}
