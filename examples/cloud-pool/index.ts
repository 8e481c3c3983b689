// A pool that makes its own servers on Hetzner Cloud. Any provider will do.
// Nodes talk over a private network. From the internet, only SSH from your own range and the API's load balancer answer.
import * as hcloud from "@pulumi/hcloud";
import { Config, interpolate } from "@pulumi/pulumi";
import { Cluster, CniConfig, ControlPlaneNode, NodePool } from "pulumi-kubeadm";

interface Server {
  serverType: string;
  location: string;
}

const config = new Config();
const key = new hcloud.SshKey("ops", { publicKey: config.require("sshPublicKey") });
const small = { serverType: "cx23", location: "fsn1" };

const network = new hcloud.Network("nodes", { ipRange: "10.0.0.0/16" });
const subnet = new hcloud.NetworkSubnet("nodes", {
  networkId: network.id.apply(Number),
  type: "cloud",
  networkZone: "eu-central",
  ipRange: "10.0.0.0/22",
});
// It applies to the public interfaces only.
const firewall = new hcloud.Firewall("nodes", {
  rules: [{ direction: "in", protocol: "tcp", port: "22", sourceIps: [config.require("adminRange")] }],
});

function machine(name: string, spec: Server, role: string) {
  const server = new hcloud.Server(
    name,
    {
      ...spec,
      image: "debian-13",
      sshKeys: [key.id],
      labels: { role },
      firewallIds: [firewall.id.apply(Number)],
      networks: [{ networkId: subnet.networkId }],
    },
    { dependsOn: subnet },
  );
  return { host: server.ipv4Address, nodeIp: server.networks.apply((all) => all![0]!.ip), instanceId: server.id };
}

const balancer = new hcloud.LoadBalancer("api", { loadBalancerType: "lb11", location: small.location });
const loadBalancerId = balancer.id.apply(Number);
const inside = new hcloud.LoadBalancerNetwork("api", { loadBalancerId, subnetId: subnet.id });
const service = new hcloud.LoadBalancerService("api", {
  loadBalancerId: balancer.id,
  protocol: "tcp",
  listenPort: 6443,
  destinationPort: 6443,
});
const targets = new hcloud.LoadBalancerTarget(
  "api",
  { loadBalancerId, type: "label_selector", labelSelector: "role=control-plane", usePrivateIp: true },
  { dependsOn: inside },
);

const cluster = new Cluster(
  "cloud",
  {
    version: "1.37.2",
    ssh: { privateKey: config.requireSecret("sshKey") },
    endpoint: interpolate`${inside.ip}:6443`,
    kubeconfig: { server: interpolate`${balancer.ipv4}:6443` },
    nodeDefaults: { machineSpec: small },
  },
  { dependsOn: [service, targets] },
);
for (const name of ["cp-1", "cp-2", "cp-3"])
  new ControlPlaneNode(name, { cluster, ...machine(name, small, "control-plane") });
const web = new NodePool<Server>("web", {
  cluster,
  replicas: config.getNumber("replicas") ?? 3,
  maxUnavailable: "34%",
  machineSpec: { serverType: "cx43" },
  machine: ({ name, spec }) => machine(name, spec, "worker"),
});
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
export const readyReplicas = web.readyReplicas;
