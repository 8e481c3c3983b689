import { clusterConfiguration, initConfiguration, type KubeadmSettings } from "../../config/render/kubeadm";
import { begin } from "../step";
import type { Api } from "./api";
import { kubeadmWith } from "./kubeadm";

/** Joins and upgrades read kubeadm's ConfigMap, so it must say what the program does. */
export async function uploadConfiguration(api: Api, settings: KubeadmSettings): Promise<void> {
  const { remote, machine } = await api.vantage();
  await begin(remote, "store kubeadm's configuration");
  const documents = [
    initConfiguration({ ...machine.identity, taints: [], kubelet: {} }),
    clusterConfiguration(settings),
  ];
  await remote.run(
    "store kubeadm's configuration",
    kubeadmWith(documents, "init", "phase", "upload-config", "kubeadm"),
  );
}
