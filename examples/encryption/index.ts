import { Config, jsonStringify } from "@pulumi/pulumi";
import { Cluster, CniConfig, ControlPlaneNode } from "pulumi-kubeadm";

const config = new Config();
const path = "/etc/kubernetes/encryption.yaml";
// head -c 32 /dev/urandom | base64 | pulumi config set --secret encryptionKey
const key = { name: "one", secret: config.requireSecret("encryptionKey") };
// `identity` reads the Secrets that were stored before encryption was turned on.
const providers = [{ secretbox: { keys: [key] } }, { identity: {} }];
const content = jsonStringify({
  apiVersion: "apiserver.config.k8s.io/v1",
  kind: "EncryptionConfiguration",
  resources: [{ resources: ["secrets"], providers }],
});

const cluster = new Cluster("prod", {
  version: "1.37.2",
  ssh: { user: "ops", privateKey: config.requireSecret("sshKey") },
  apiServer: { extraArgs: { "encryption-provider-config": path } },
});
new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11", files: { [path]: { content, mountInto: ["apiServer"] } } });
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
