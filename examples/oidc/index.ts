import { Config } from "@pulumi/pulumi";
import { Cluster, CniConfig, ControlPlaneNode } from "pulumi-kubeadm";

const config = new Config();
const path = "/etc/kubernetes/authentication.yaml";
const content = JSON.stringify({
  apiVersion: "apiserver.config.k8s.io/v1beta1",
  kind: "AuthenticationConfiguration",
  jwt: [
    {
      issuer: { url: "https://login.example.com", audiences: ["kubernetes"] },
      claimMappings: { username: { claim: "email", prefix: "" }, groups: { claim: "groups", prefix: "oidc:" } },
    },
  ],
});

const cluster = new Cluster("prod", {
  version: "1.37.2",
  ssh: { user: "ops", privateKey: config.requireSecret("sshKey") },
  apiServer: { extraArgs: { "authentication-config": path } },
});
new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11", files: { [path]: { content, mountInto: ["apiServer"] } } });
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
