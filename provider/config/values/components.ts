import { keysOf } from "./objects";

/** A control plane's static pods, in restart order: each depends on those before it. */
export const POD_NAMES = {
  etcd: "etcd",
  apiServer: "kube-apiserver",
  controllerManager: "kube-controller-manager",
  scheduler: "kube-scheduler",
} as const;

export type PodComponent = keyof typeof POD_NAMES;
export const POD_COMPONENTS = keysOf(POD_NAMES);

/** A Kubernetes component that takes command-line flags. */
export type Program = PodComponent | "kubelet";
