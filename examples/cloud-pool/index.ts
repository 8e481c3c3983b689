// A pool that makes its own servers on Hetzner Cloud. Any provider will do.
import * as hcloud from "@pulumi/hcloud";
import { Config } from "@pulumi/pulumi";
import { Cluster, CniConfig, ControlPlaneNode, NodePool } from "pulumi-kubeadm";

interface Server {
  serverType: string;
  location: string;
}

const config = new Config();
const key = new hcloud.SshKey("ops", { publicKey: config.require("sshPublicKey") });

function machine(name: string, spec: Server) {
  const server = new hcloud.Server(name, { ...spec, image: "debian-13", sshKeys: [key.id] });
  return { host: server.ipv4Address, instanceId: server.id };
}

const small = { serverType: "cx23", location: "fsn1" };
const cluster = new Cluster("cloud", {
  version: "1.34.3",
  ssh: { privateKey: config.requireSecret("sshKey") },
  nodeDefaults: { machineSpec: small },
});
new ControlPlaneNode("cp-1", { cluster, ...machine("cp-1", small) });
const web = new NodePool<Server>("web", {
  cluster,
  replicas: config.getNumber("replicas") ?? 3,
  maxUnavailable: "34%",
  machineSpec: { serverType: "cx43" },
  machine: ({ name, spec }) => machine(name, spec),
});
new CniConfig("pods", { cluster, plugin: "bridge" });

export const kubeconfig = cluster.kubeconfig;
export const readyReplicas = web.readyReplicas;
