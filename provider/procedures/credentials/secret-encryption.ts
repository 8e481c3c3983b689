// The key of `encryptSecrets`, and the rewriting of Secrets with it.
import { randomBytes } from "node:crypto";
import { Api } from "../../clients/kubernetes";
import { storedObjects } from "../../clients/stored-objects";
import { sharedFile } from "../../components/credential-record";
import { readPods } from "../../components/static-pod-rendering";
import { HostError, RERUN } from "../../errors";
import { type EncryptionRules, encryptionText, IDENTITY, type Key, type StoredObject } from "../../plan/encryption";
import { onEach } from "../../runtime/concurrency";
import { Remote } from "../../runtime/remote";
import type { HostFile } from "../../scripts/files";
import { sh } from "../../scripts/script";
import { ENCRYPTION_FILE } from "../../stored/credentials";
import { isStoredWith, newSecretKey } from "./secret-keys";

const REWRITES_AT_ONCE = 10;
/** A Secret that is written meanwhile gets the right key by itself, so a second pass should find none. */
const MOST_PASSES = 3;

export async function makeSecretKey(remote: Remote, rotationId?: string): Promise<Key> {
  const secret = (await remote.run("make an encryption key", sh`head -c 32 /dev/urandom | base64`)).trim();
  return newSecretKey(remote.task.run.secrets.hide(secret), randomBytes(3).toString("hex"), rotationId);
}

export const encryptionFile = (rules: EncryptionRules): HostFile => sharedFile(ENCRYPTION_FILE, encryptionText(rules));

async function staleSecrets(api: Api, key: Key): Promise<StoredObject[]> {
  const { remote } = await api.readyControlPlane();
  const { apiServer } = (await readPods(remote)).live;
  if (!apiServer) throw remote.error("cannot look at the stored Secrets", "its API server's manifest is missing");
  return (await storedObjects(remote, apiServer, "secrets/")).filter((stored) => !isStoredWith(stored, key));
}

/** An empty patch changes nothing, and has the API server store the Secret again if its key is not the first. */
async function rewrite(api: Api, secret: string): Promise<void> {
  await api.request({
    method: "PATCH",
    path: `/api/v1/namespaces/${secret.replace("/", "/secrets/")}`,
    body: {},
    expects: [404],
  });
}

/** Returns once etcd itself shows every Secret under `key`. `beforePlain` is called before a plain one is rewritten. */
export async function rewriteSecrets(api: Api, key: Key, beforePlain: () => Promise<unknown>): Promise<void> {
  const { label } = api.controlPlanes;
  for (let pass = 0; ; pass++) {
    const stored = await staleSecrets(api, key);
    const stale = stored.map(({ path }) => path.slice("secrets/".length));
    if (stale.length === 0) return;
    if (pass === MOST_PASSES)
      throw new HostError(label, {
        problem: "cannot rewrite every Secret",
        because: `${stale[0]}, of ${stale.length} in all, is still stored as it was`,
        next: `No key was dropped. Edit or delete that Secret, ${RERUN}`,
      });
    api.task.hasChanged = true;
    if (stored.some((one) => isStoredWith(one, IDENTITY))) await beforePlain();
    while (stale.length > 0) {
      await api.task.report(`${label}: rewrite ${stale.length} Secrets`);
      await onEach(stale.splice(0, REWRITES_AT_ONCE), (secret) => rewrite(api, secret));
    }
  }
}
