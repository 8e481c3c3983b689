import { Config } from "@pulumi/pulumi";
import { Cluster, type ClusterArgs, CniConfig, ControlPlaneNode, WorkerNode } from "pulumi-kubeadm";

// `npm run demo` sets the configuration: the lab's hosts, and its mirror and registry.
const config = new Config();
const [first, ...others] = config.requireObject<[string, ...string[]]>("hosts");

const cluster = new Cluster("demo", {
  ...config.requireObject<ClusterArgs>("cluster"),
  ssh: { user: "ops", privateKey: config.requireSecret("sshKey") },
});
new ControlPlaneNode("cp-1", { cluster, host: first });
others.forEach((host, index) => new WorkerNode(`w-${index + 1}`, { cluster, host }));
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
