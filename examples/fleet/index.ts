import { Config, getStack } from "@pulumi/pulumi";
import {
  Cluster,
  type ClusterArgs,
  CniConfig,
  ControlPlaneNode,
  loadClusterClass,
  type NamedPool,
  NodePool,
  type PoolArgs,
} from "pulumi-kubeadm";

const config = new Config();
const cluster = new Cluster(getStack(), {
  clusterClass: [loadClusterClass("class.yaml"), { ssh: { privateKey: config.requireSecret("sshKey") } }],
  ...config.getObject<ClusterArgs>("cluster"),
});
for (const [name, host] of Object.entries(config.requireObject<Record<string, string>>("controlPlanes"))) {
  new ControlPlaneNode(name, { cluster, host });
}
const pools = Object.entries(config.requireObject<Record<string, Omit<PoolArgs, "cluster"> & NamedPool>>("pools")).map(
  ([name, pool]) => [name, new NodePool(name, { cluster, ...pool })] as const,
);
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
export const readyWorkers = Object.fromEntries(pools.map(([name, pool]) => [name, pool.readyReplicas]));
