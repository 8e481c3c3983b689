// The parts of the settings that each resource keeps, so that an edit updates only those it concerns.
import { omit, pick } from "./objects";
import type { KubeadmSettings } from "./render/kubeadm";
import type { ClusterSettings, NodeSettings } from "./settings";

export type ClusterAccess = Pick<ClusterSettings, "ssh" | "timeouts"> & { name: string };
export type WorkerView = ClusterAccess & Pick<ClusterSettings, "version" | "endpoint"> & { isPreinstalled: boolean };
export type ControlPlaneView = WorkerView & KubeadmSettings;

export const clusterAccess = (name: string, settings: ClusterSettings): ClusterAccess => ({
  name,
  ...pick(settings, ["ssh", "timeouts"]),
});

export const workerView = (name: string, settings: ClusterSettings): WorkerView => ({
  ...clusterAccess(name, settings),
  ...pick(settings, ["version", "endpoint"]),
  isPreinstalled: settings.install.source === "preinstalled",
});

export const controlPlaneView = (name: string, settings: ClusterSettings): ControlPlaneView => ({
  ...omit(settings, ["install"]),
  ...workerView(name, settings),
  imageRepository: settings.install.imageRepository ?? settings.install,
});

/** Arguments of a node that are its Host's business. */
export const HOST_ARGUMENTS = ["host", "ssh", "nodeName", "nodeIp", "instanceId", "hostAliases"] as const;
export type MemberSettings = Omit<NodeSettings, (typeof HOST_ARGUMENTS)[number]>;
