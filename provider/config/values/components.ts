/** The static pods of a control plane, in the order they are restarted: each needs those before it. */
export const POD_NAMES = {
  etcd: "etcd",
  apiServer: "kube-apiserver",
  controllerManager: "kube-controller-manager",
  scheduler: "kube-scheduler",
} as const;

export type PodComponent = keyof typeof POD_NAMES;
export const POD_COMPONENTS = Object.keys(POD_NAMES) as [PodComponent, ...PodComponent[]];

/** Whatever takes flags. */
export type Program = PodComponent | "kubelet";
