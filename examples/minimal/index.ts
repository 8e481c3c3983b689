import { Config } from "@pulumi/pulumi";
import { Cluster, CniConfig, ControlPlaneNode, WorkerNode } from "pulumi-kubeadm";

const ssh = { user: "ops", privateKey: new Config().requireSecret("sshKey") };
const cluster = new Cluster("dev", { version: "1.37.2", ssh });
new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11" });
new WorkerNode("w-1", { cluster, host: "192.0.2.21" });
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
