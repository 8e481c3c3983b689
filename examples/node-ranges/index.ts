import { Config } from "@pulumi/pulumi";
import { Cluster, CniConfig, ControlPlaneNode, WorkerNode } from "pulumi-kubeadm";

const cluster = new Cluster("ranges", {
  version: "1.37.2",
  ssh: { user: "ops", privateKey: new Config().requireSecret("sshKey") },
  networking: { podSubnet: ["10.64.0.0/16", "2001:db8:64::/56"] },
});
new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11", podCidrs: ["10.64.11.0/24", "2001:db8:64:11::/80"] });
new WorkerNode("w-1", { cluster, host: "192.0.2.21", podCidrs: ["10.64.21.0/24", "2001:db8:64:21::/80"] });

new CniConfig("pods", {
  cluster,
  plugin: "custom",
  fileName: "10-pods.conflist",
  // Leave this out where the network itself delivers each range to its machine.
  routes: true,
  masquerade: true,
  config: ({ podCidrs }) => ({
    cniVersion: "1.0.0",
    name: "pods",
    plugins: [
      {
        type: "ptp",
        mtu: 1400,
        ipam: {
          type: "host-local",
          ranges: podCidrs.map((subnet) => [{ subnet }]),
          routes: [{ dst: "0.0.0.0/0" }, { dst: "::/0" }],
        },
      },
    ],
  }),
});

export const kubeconfig = cluster.kubeconfig;
