// Where kube-proxy and CoreDNS get their images, and where kubeadm will in later joins and upgrades.
import { Api } from "../clients/kubernetes";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { DEFAULT_REPOSITORY } from "../config/settings";
import { valueAt } from "../config/values/objects";
import { awaitsOtherAddon, workloadSchema } from "../plan/workloads";
import { COREDNS } from "./core-dns";
import { KUBE_PROXY_DAEMON_SET, restartKubeProxy } from "./kube-proxy";
import { amendConfiguration, storedConfiguration } from "./kubeadm-config";
import { awaitRollOut } from "./manifests/roll-out";

export const tagOf = (image = ""): string | undefined => /:([^:/@]+)(@.*)?$/.exec(image)?.[1];

/** Keeps the image's tag. Returns whether the workload exists. */
async function setImage(api: Api, path: string, repository: string): Promise<boolean> {
  const [first, ...others] = (await api.get(path, workloadSchema))?.spec.template.spec?.containers ?? [];
  const tag = tagOf(first?.image);
  if (!first || !tag) return false;
  const containers = [{ ...first, image: `${repository}:${tag}` }, ...others];
  await api.request({ method: "PATCH", path, body: { spec: { template: { spec: { containers } } } } });
  return true;
}

/** With `isUpgrade`, the images are left to kubeadm: the new repository may have only the new release. */
export async function moveImages(
  api: Api,
  { imageRepository, kubeProxy }: ClusterForControlPlane,
  isUpgrade: boolean,
): Promise<void> {
  const stored = await storedConfiguration(api);
  api.task.hasChanged = true;
  // This comes first, so that a run which takes a failed edit back finds something that differs.
  await amendConfiguration(api, { imageRepository });
  if (isUpgrade) return;
  const hasOwnDns = ["disabled", "imageRepository"].some((key) => valueAt(stored, ["dns", key]));
  const dns = `${imageRepository}/${imageRepository === DEFAULT_REPOSITORY ? "coredns/" : ""}coredns`;
  if (kubeProxy && (await setImage(api, KUBE_PROXY_DAEMON_SET, `${imageRepository}/kube-proxy`)))
    await restartKubeProxy(api);
  if (!hasOwnDns && (await setImage(api, COREDNS, dns)))
    await awaitRollOut(api, [COREDNS], { problem: "CoreDNS did not roll out", isExcused: awaitsOtherAddon });
}
