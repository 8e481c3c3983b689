import { Config } from "@pulumi/pulumi";
import { Cluster, CniConfig, ControlPlaneNode, type NodeSettings, WorkerNode } from "pulumi-kubeadm";

// To replace a machine, dead or alive, change its address here.
const controlPlanes = { "cp-1": "192.0.2.11", "cp-2": "192.0.2.12", "cp-3": "192.0.2.13" };
const workers = { "w-1": "192.0.2.21", "w-2": "192.0.2.22" };

const cluster = new Cluster(
  "prod",
  {
    version: "1.37.2",
    ssh: { user: "ops", privateKey: new Config().requireSecret("sshKey") },
    endpoint: { virtualIp: "192.0.2.10" },
  },
  { protect: true },
);

const leaveGracefully: NodeSettings = {
  drain: { timeout: "15m", excludeFromLoadBalancers: true, loadBalancerDelay: "45s" },
  hooks: { beforeDrain: { announce: { run: 'logger "$NODE_NAME is leaving $CLUSTER_NAME"', on: "controlPlane" } } },
};

for (const [name, host] of Object.entries(controlPlanes)) new ControlPlaneNode(name, { cluster, host });
for (const [name, host] of Object.entries(workers)) new WorkerNode(name, { cluster, host, ...leaveGracefully });
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
