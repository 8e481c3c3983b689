// kubeadm upgrades kube-proxy and CoreDNS only if the mirror pods of all API servers have one image, and succeeds either way.
import lt from "semver/functions/lt";
import { type Api, podPath, SYSTEM_PODS } from "../../clients/kubernetes";
import { tagOf } from "../../components/addon-images";
import { KUBE_PROXY_DAEMON_SET } from "../../components/kube-proxy";
import { storedConfiguration } from "../../components/kubeadm-config";
import { imageVersionOf } from "../../components/static-pods";
import type { ClusterInputs } from "../../config/cluster-inputs";
import { POD_NAMES } from "../../config/values/components";
import { valueAt } from "../../config/values/objects";
import { versionIn } from "../../config/values/versions";
import { HostError, RERUN } from "../../errors";
import { podSchema } from "../../plan/objects";
import { workloadSchema } from "../../plan/workloads";
import { pollUntil } from "../../runtime/waiting";
import { mirrorPodSeconds, type UpgradeTarget } from "./static-pods";

const imageVersion = (image?: string): string | undefined => versionIn(tagOf(image) ?? "");

/** A restore brings back the mirror pods of the backup's release, and each kubelet takes a while to replace its own. */
export async function awaitMirrorPods({ api, targets }: { api: Api; targets: UpgradeTarget[] }): Promise<void> {
  const because = await pollUntil(api.task, 1000 * mirrorPodSeconds(api.task), async () => {
    const pods = await api.list(SYSTEM_PODS, podSchema, { labelSelector: `component=${POD_NAMES.apiServer}` });
    const stale = targets.flatMap(({ remote, machine, live }) => {
      const mirror = pods.find(({ spec }) => spec.nodeName === machine.identity.nodeName);
      const [shown, running] = [imageVersion(mirror?.spec.containers[0]?.image), imageVersionOf(live.apiServer)];
      return shown && shown !== running ? `${remote.label} runs ${running}, and its kubelet reports ${shown}` : [];
    });
    return stale.join("\n") || undefined;
  });
  if (because)
    throw new HostError(api.controlPlanes.label, {
      problem: "cannot be upgraded while an API server's mirror pod is out of date",
      because,
      next: `See \`journalctl -u kubelet\` there, ${RERUN}`,
    });
}

/** The release of a kube-proxy that kubeadm manages, if that is older than the cluster's. */
export async function outdatedKubeProxy(
  api: Api,
  { kubeProxy, version }: Pick<ClusterInputs, "kubeProxy" | "version">,
): Promise<string | undefined> {
  if (!kubeProxy) return undefined;
  const daemonSet = await api.get(KUBE_PROXY_DAEMON_SET, workloadSchema);
  const running = imageVersion(daemonSet?.spec.template.spec?.containers[0]?.image);
  if (!running || !lt(running, version)) return undefined;
  return valueAt(await storedConfiguration(api), ["proxy", "disabled"]) ? undefined : running;
}

/**
 * kubeadm also counts the mirror pod of a control plane that has just been removed. The controller manager deletes that
 * only after a minute without a restart, so this does. If another stays old, kubeadm's result shows that.
 */
async function settleMirrorPods(api: Api, version: string): Promise<void> {
  await pollUntil(api.task, 1000 * mirrorPodSeconds(api.task), async () => {
    const pods = await api.list(SYSTEM_PODS, podSchema, { labelSelector: `component=${POD_NAMES.apiServer}` });
    const old = pods.filter(({ spec }) => (imageVersion(spec.containers[0]?.image) ?? version) !== version);
    for (const pod of old) {
      if (!pod.spec.nodeName || (await api.node(pod.spec.nodeName))) continue;
      await api.task.report(`delete the API server's mirror pod of ${pod.spec.nodeName}, whose Node is gone`);
      const body = { preconditions: { uid: pod.metadata.uid }, gracePeriodSeconds: 0 };
      await api.request({ method: "DELETE", path: podPath(pod), body, expects: [404, 409] });
    }
    return old[0]?.metadata.name;
  });
}

/** A backup from the middle of an upgrade has kubeadm's ConfigMap of the new release, and the add-ons of the old one. */
export async function upgradeAddonsLeftBehind(
  api: Api,
  cluster: ClusterInputs,
  runKubeadm: () => Promise<unknown>,
): Promise<void> {
  if (!(await outdatedKubeProxy(api, cluster))) return;
  await settleMirrorPods(api, cluster.version);
  await runKubeadm();
  const left = await outdatedKubeProxy(api, cluster);
  if (left)
    throw new HostError(api.controlPlanes.label, {
      problem: `kubeadm has left kube-proxy at ${left}`,
      because: "it upgrades the add-ons only once the pods of all API servers have the same image",
      next: `Compare those with \`kubectl -n kube-system describe pods -l component=${POD_NAMES.apiServer}\`, ${RERUN}`,
    });
}
