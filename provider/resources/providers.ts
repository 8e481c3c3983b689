import type { dynamic } from "@pulumi/pulumi";
import type { Bag } from "../config/values/objects";
import { adapt } from "../pulumi/adapter";
import type { Engine } from "../pulumi/engine";
import type { Run } from "../runtime/run";
import type { Kind } from "../stored/state";
import { addon } from "./addon";
import { cluster } from "./cluster";
import { clusterReady } from "./cluster-ready";
import { clusterUser } from "./cluster-user";
import { cniConfig } from "./cni";
import { fleet } from "./fleet";
import { host } from "./host";
import { kubeconfig } from "./kubeconfig";
import { node } from "./node";
import { poolStatus } from "./pool-status";

export const providersOf = (run: Run, engine: Engine): Record<Kind, dynamic.ResourceProvider<Bag, Bag>> => ({
  Host: adapt(run, engine, "Host", host(run)),
  Cluster: adapt(run, engine, "Cluster", cluster(run)),
  ControlPlaneNode: adapt(run, engine, "ControlPlaneNode", node(run, "controlPlane")),
  WorkerNode: adapt(run, engine, "WorkerNode", node(run, "worker")),
  CniConfig: adapt(run, engine, "CniConfig", cniConfig(run)),
  Kubeconfig: adapt(run, engine, "Kubeconfig", kubeconfig(run)),
  ClusterUser: adapt(run, engine, "ClusterUser", clusterUser(run)),
  Addon: adapt(run, engine, "Addon", addon(run)),
  ClusterReady: adapt(run, engine, "ClusterReady", clusterReady(run)),
  PoolStatus: adapt(run, engine, "PoolStatus", poolStatus(run)),
  Fleet: adapt(run, engine, "Fleet", fleet(run)),
});
