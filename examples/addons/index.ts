// This example is only type-checked. First save the manifest of your storage driver as storage.yaml.
import { readFileSync } from "node:fs";
import * as kubernetes from "@pulumi/kubernetes";
import { Config } from "@pulumi/pulumi";
import { Addon, Cluster, CniConfig, ControlPlaneNode, WorkerNode } from "pulumi-kubeadm";

const cluster = new Cluster("addons", {
  version: "1.37.2",
  ssh: { user: "ops", privateKey: new Config().requireSecret("sshKey") },
  metrics: true,
});
new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11" });
new WorkerNode("w-1", { cluster, host: "192.0.2.21" });
new CniConfig("pods", { cluster, plugin: "bridge" });

// Addons go over SSH.
const storage = new Addon("storage", { cluster, manifests: [readFileSync("storage.yaml", "utf8")] });

// Helm needs a route to the API.
const provider = new kubernetes.Provider("addons", cluster.providerArgs);
new kubernetes.helm.v3.Release(
  "cert-manager",
  {
    chart: "cert-manager",
    version: "v1.18.2",
    repositoryOpts: { repo: "https://charts.jetstack.io" },
    namespace: "cert-manager",
    createNamespace: true,
    values: { crds: { enabled: true } },
  },
  { provider, dependsOn: storage },
);

export const kubeconfig = cluster.kubeconfig;
