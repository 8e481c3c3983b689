import * as kubernetes from "@pulumi/kubernetes";
import { Config } from "@pulumi/pulumi";
import { Cluster, ClusterReady, ControlPlaneNode, WorkerNode } from "pulumi-kubeadm";

const ssh = { user: "ops", privateKey: new Config().requireSecret("sshKey") };
const cluster = new Cluster("cilium", { version: "1.37.2", ssh, kubeProxy: false });
new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11" });
new WorkerNode("w-1", { cluster, host: "192.0.2.21" });

// With no CniConfig, the kubeconfig does not wait for Ready nodes.
const provider = new kubernetes.Provider("cilium", cluster.providerArgs);
const cilium = new kubernetes.helm.v3.Release(
  "cilium",
  {
    chart: "cilium",
    version: "1.18.4",
    repositoryOpts: { repo: "https://helm.cilium.io" },
    namespace: "kube-system",
    values: {
      ipam: { mode: "kubernetes" },
      kubeProxyReplacement: true,
      k8sServiceHost: cluster.internalEndpoint.host,
      k8sServicePort: cluster.internalEndpoint.port,
    },
  },
  { provider },
);
const ready = new ClusterReady("cilium", { cluster }, { dependsOn: cilium });

new kubernetes.core.v1.Namespace("apps", {}, { provider, dependsOn: ready });

export const kubeconfig = cluster.kubeconfig;
