import type { dynamic } from "@pulumi/pulumi";
import { adapt } from "./pulumi/adapter";
import { cluster } from "./resources/cluster";
import { cniConfig } from "./resources/cni";
import { host } from "./resources/host";
import { kubeconfig } from "./resources/kubeconfig";
import { node } from "./resources/node";

const PROVIDERS = {
  Host: adapt("Host", host),
  Cluster: adapt("Cluster", cluster),
  ControlPlaneNode: adapt("ControlPlaneNode", node("controlPlane")),
  WorkerNode: adapt("WorkerNode", node("worker")),
  CniConfig: adapt("CniConfig", cniConfig),
  Kubeconfig: adapt("Kubeconfig", kubeconfig),
};

export type Kind = keyof typeof PROVIDERS;

/** Every stack's state calls this by name, with these kinds: neither can ever change. */
export const providerFor = (kind: Kind): dynamic.ResourceProvider => PROVIDERS[kind];
