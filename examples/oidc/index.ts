import { Config } from "@pulumi/pulumi";
import { Cluster, CniConfig, ControlPlaneNode } from "pulumi-kubeadm";

const config = new Config();
const cluster = new Cluster("prod", {
  version: "1.37.2",
  ssh: { user: "ops", privateKey: config.requireSecret("sshKey") },
  oidc: [{ issuer: "https://login.example.com", audiences: ["kubernetes"], usernameClaim: "email" }],
});
new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11" });
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
