import type { LabHost } from "../lab/host";
import { ETCDCTL } from "./scenario";

export const ENCRYPTION_FILE = "/etc/kubernetes/encryption.yaml";

/** Each name stands for one key, and "identity" for none. The first is written with. */
export const encryptionConfig = (...names: string[]) =>
  JSON.stringify({
    apiVersion: "apiserver.config.k8s.io/v1",
    kind: "EncryptionConfiguration",
    resources: [
      {
        resources: ["secrets"],
        providers: names.map((name) =>
          name === "identity" ? { identity: {} } : { secretbox: { keys: [{ name, secret: btoa(name.padEnd(32)) }] } },
        ),
      },
    ],
  });

/** The cluster's arguments that encrypt Secrets with those keys. */
export const encryptedWith = (...names: string[]) => ({
  apiServer: { extraArgs: [`--encryption-provider-config=${ENCRYPTION_FILE}`] },
  controlPlane: { files: { [ENCRYPTION_FILE]: { content: encryptionConfig(...names), mountInto: ["apiServer"] } } },
});

/** The names of the keys that the Secrets in etcd are under, with "identity" for none. */
export async function keysInEtcd(host: LabHost): Promise<string[]> {
  const { kvs } = JSON.parse(await host.run(`${ETCDCTL} get --prefix /registry/secrets/ -w json`)) as {
    kvs: { value: string }[];
  };
  return [...new Set(kvs.map(({ value }) => /^k8s:enc:\w+:v1:([^:]+):/.exec(atob(value))?.[1] ?? "identity"))].sort();
}
