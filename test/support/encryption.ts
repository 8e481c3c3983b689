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
