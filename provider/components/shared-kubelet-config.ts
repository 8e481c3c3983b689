// The ConfigMap kubelet-config, from which kubeadm writes every node's KubeletConfiguration.
import type { Api } from "../clients/kubernetes";
import { entryOf } from "../config/values/objects";
import { configMapSchema } from "../plan/objects";
import { perRun } from "../runtime/run";

const SHARED_KUBELET_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubelet-config";

/** kubeadm gives the kubelet this `resolvConf` on a machine that runs systemd-resolved. No other machine has the file. */
export const RESOLVED_RESOLV_CONF = "/run/systemd/resolve/resolv.conf";

export const readSharedKubeletConfig = async (api: Api): Promise<string> =>
  (await api.get(SHARED_KUBELET_CONFIG, configMapSchema))?.data?.kubelet ?? "";

export async function editSharedKubeletConfig(api: Api, edit: (yaml: string) => string): Promise<void> {
  const before = await readSharedKubeletConfig(api);
  const kubelet = edit(before);
  if (kubelet !== before)
    await api.request({ method: "PATCH", path: SHARED_KUBELET_CONFIG, body: { data: { kubelet } } });
}

const withoutResolvedResolvConf = (yaml: string): string =>
  yaml.replace(`\nresolvConf: ${RESOLVED_RESOLV_CONF}\n`, "\n");

/** By the cluster's name. */
const unshared = perRun(() => new Map<string, Promise<void>>());

/**
 * `kubeadm init` may store its own machine's `resolvConf` for every node. This takes it out, and must come before kubeadm
 * reads the ConfigMap. kubeadm puts the setting back on each machine that needs it.
 */
export function unshareResolvConf(api: Api): Promise<void> {
  const [known, name] = [unshared(api.task.run), api.controlPlanes.clusterName];
  return entryOf(known, name, () =>
    editSharedKubeletConfig(api, withoutResolvedResolvConf).catch((error: unknown) => {
      known.delete(name);
      throw error;
    }),
  );
}
