// This example is only type-checked: none of its three add-ons has been run. First fetch, and commit, their manifests:
//   curl -fsSLo metrics-server.yaml https://github.com/kubernetes-sigs/metrics-server/releases/download/v0.8.0/components.yaml
//   curl -fsSLo network-policies.yaml https://raw.githubusercontent.com/kubernetes-sigs/kube-network-policies/main/install.yaml
import { readFileSync } from "node:fs";
import * as kubernetes from "@pulumi/kubernetes";
import { Config } from "@pulumi/pulumi";
import { Addon, Cluster, CniConfig, ControlPlaneNode, WorkerNode } from "pulumi-kubeadm";

const cluster = new Cluster("addons", {
  version: "1.37.2",
  ssh: { user: "ops", privateKey: new Config().requireSecret("sshKey") },
  // With this, metrics-server can verify the kubelets.
  certificates: { kubeletServing: true },
});
new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11" });
new WorkerNode("w-1", { cluster, host: "192.0.2.21" });
new CniConfig("pods", { cluster, plugin: "bridge" });

// Addons go over SSH.
new Addon("metrics-server", { cluster, manifests: [readFileSync("metrics-server.yaml", "utf8")] });
const policies = new Addon("network-policies", { cluster, manifests: [readFileSync("network-policies.yaml", "utf8")] });

// Helm needs a route to the API.
const provider = new kubernetes.Provider("addons", { kubeconfig: cluster.kubeconfig, clusterIdentifier: cluster.id });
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
  { provider, dependsOn: policies },
);

export const kubeconfig = cluster.kubeconfig;
