import { Config } from "@pulumi/pulumi";
import { Cluster, CniConfig, ControlPlaneNode } from "pulumi-kubeadm";

const config = new Config();
const path = "/etc/kubernetes/audit-policy.yaml";
const content = JSON.stringify({
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  omitStages: ["RequestReceived"],
  rules: [{ level: "Metadata" }],
});

const cluster = new Cluster("prod", {
  version: "1.37.2",
  ssh: { user: "ops", privateKey: config.requireSecret("sshKey") },
  apiServer: {
    extraArgs: { "audit-policy-file": path, "audit-log-path": "/var/log/audit/api.log", "audit-log-maxage": "30" },
    extraVolumes: [
      { name: "audit", hostPath: "/var/log/kubernetes", mountPath: "/var/log/audit", pathType: "DirectoryOrCreate" },
    ],
  },
});
new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11", files: { [path]: { content, mountInto: ["apiServer"] } } });
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
