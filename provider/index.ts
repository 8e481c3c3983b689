import type { dynamic } from "@pulumi/pulumi";
import { adapt } from "./pulumi/adapter";
import { cluster } from "./resources/cluster";
import { clusterReady } from "./resources/cluster-ready";
import { cniConfig } from "./resources/cni";
import { fleet } from "./resources/fleet";
import { host } from "./resources/host";
import { kubeconfig } from "./resources/kubeconfig";
import { node } from "./resources/node";
import { poolStatus } from "./resources/pool-status";

const PROVIDERS = {
  Host: adapt("Host", host),
  Cluster: adapt("Cluster", cluster),
  ControlPlaneNode: adapt("ControlPlaneNode", node("controlPlane")),
  WorkerNode: adapt("WorkerNode", node("worker")),
  CniConfig: adapt("CniConfig", cniConfig),
  Kubeconfig: adapt("Kubeconfig", kubeconfig),
  ClusterReady: adapt("ClusterReady", clusterReady),
  PoolStatus: adapt("PoolStatus", poolStatus),
  Fleet: adapt("Fleet", fleet),
};

export type Kind = keyof typeof PROVIDERS;

/** Every stack's state calls this by name, with these kinds: neither can ever change. */
export const providerFor = (kind: Kind): dynamic.ResourceProvider => PROVIDERS[kind];
