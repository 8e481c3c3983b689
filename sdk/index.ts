/**
 * Run Kubernetes on machines you already have.
 * @packageDocumentation
 */
export type * from "./args/addon";
export type * from "./args/backup";
export type * from "./args/cluster";
export type * from "./args/cni";
export type * from "./args/common";
export type * from "./args/install";
export type * from "./args/node";
export type * from "./args/pool";
export type * from "./args/security";
export { Addon } from "./addon";
export { type Artifacts, type ArtifactsArgs, listArtifacts } from "./artifacts";
export { loadClusterClass } from "./class-file";
export { Cluster } from "./cluster";
export { ClusterUser } from "./cluster-user";
export { ClusterReady, CniConfig } from "./cni";
export { ControlPlaneNode, WorkerNode } from "./node";
export { NodePool } from "./pool";
