import { Config, getStack } from "@pulumi/pulumi";
import { Cluster, type ClusterArgs, CniConfig, ControlPlaneNode, type NodeArgs, WorkerNode } from "pulumi-kubeadm";

type Nodes = Record<string, Omit<NodeArgs, "cluster">>;

const config = new Config();
const cluster = new Cluster(
  getStack(),
  { ...config.requireObject<ClusterArgs>("cluster"), ssh: { user: "ops", privateKey: config.requireSecret("sshKey") } },
  { protect: config.getBoolean("protect") },
);
for (const [name, node] of Object.entries(config.requireObject<Nodes>("controlPlanes"))) {
  new ControlPlaneNode(name, { cluster, ...node });
}
for (const [name, node] of Object.entries(config.getObject<Nodes>("workers") ?? {})) {
  new WorkerNode(name, { cluster, ...node });
}
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
