// Installs, reconfigures and removes kube-proxy.
import { parseAllDocuments, parseDocument } from "yaml";
import { z } from "zod";
import { kubeadmWith, validate } from "../clients/kubeadm";
import { type Api, lastWordsOf, podPath, SYSTEM_PODS } from "../clients/kubernetes";
import { surplus, unnamed } from "../config/inheritance";
import { clusterConfiguration, kubeProxyConfiguration, localConfiguration } from "../config/render/kubeadm";
import { readConfig } from "../config/render/yaml";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { milliseconds } from "../config/values/duration";
import { parseConfigFile } from "../config/values/kubernetes-yaml";
import { meaningOf } from "../config/values/meaning";
import { type Bag, isBag } from "../config/values/objects";
import { HostError, RERUN } from "../errors";
import { mismatchOf } from "../plan/adoption";
import { changedPaths, touches } from "../plan/changes";
import { type ConfigMap, configMapSchema, isReady, isSilent, type Pod, podSchema } from "../plan/objects";
import { onEach } from "../runtime/concurrency";
import { UndoneError } from "../runtime/transaction";
import { pollUntil } from "../runtime/waiting";

export const KUBE_PROXY_CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/kube-proxy";
export const KUBE_PROXY_DAEMON_SET = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
const CONFIG = "config.conf";
const BATCH = 10;
/** kube-proxy has no readiness probe. A pod that rejects its settings has exited within this time. */
const STEADY_MS = 3000;

async function addon(api: Api, cluster: ClusterForControlPlane, ...flags: string[]): Promise<string> {
  const { remote, machine } = await api.readyControlPlane();
  const documents = [
    localConfiguration(machine.identity),
    clusterConfiguration(cluster),
    kubeProxyConfiguration(cluster.kubeProxy || {}),
  ];
  await validate(remote, documents);
  return remote.run("configure kube-proxy", kubeadmWith(documents, "init", "phase", "addon", "kube-proxy", ...flags));
}

const printedConfigMap = z.object({ kind: z.literal("ConfigMap"), data: z.object({ [CONFIG]: z.string() }) });

async function renderConfig(api: Api, cluster: ClusterForControlPlane): Promise<string> {
  const documents = parseAllDocuments(await addon(api, cluster, "--print-manifest"));
  const [config] = documents.flatMap(
    (document) => printedConfigMap.safeParse(document.toJS()).data?.data[CONFIG] ?? [],
  );
  if (config !== undefined) return config;
  throw new HostError(api.controlPlanes.label, {
    problem: "cannot configure kube-proxy",
    because: "kubeadm printed no ConfigMap for it",
    next: `Check that the control planes have an unmodified kubeadm, ${RERUN}`,
  });
}

/** Whether its DaemonSet exists, and its ConfigMap. */
const readKubeProxy = (api: Api): Promise<[boolean, ConfigMap | undefined]> =>
  Promise.all([api.has(KUBE_PROXY_DAEMON_SET), api.get(KUBE_PROXY_CONFIG_MAP, configMapSchema)]);

const proxyPods = (api: Api): Promise<Pod[]> =>
  api.list(SYSTEM_PODS, podSchema, { labelSelector: "k8s-app=kube-proxy" });

/** Deletes a kube-proxy pod. Returns why its replacement does not run, or undefined if it runs. */
async function replacePod(api: Api, old: Pod): Promise<string | undefined> {
  const successor = async (): Promise<Pod | undefined> =>
    (await proxyPods(api)).find(
      ({ spec, metadata }) => spec.nodeName === old.spec.nodeName && metadata.uid !== old.metadata.uid,
    );
  const hasCrashed = (pod: Pod | undefined): boolean =>
    !!pod?.status.containerStatuses?.some(({ restartCount, state }) => restartCount > 0 || state?.terminated);
  await api.delete(podPath(old), old.metadata.uid);
  const late = await pollUntil(api.task, milliseconds(api.task.timeouts.retry), async () => {
    const pod = await successor();
    return pod && (isReady(pod) || hasCrashed(pod))
      ? undefined
      : `its pod on ${old.spec.nodeName} did not start in time`;
  });
  if (late) return late;
  await api.task.run.sleep(STEADY_MS * api.task.slowness);
  const pod = await successor();
  if (!pod || !hasCrashed(pod)) return undefined;
  return lastWordsOf(api, pod);
}

/**
 * Restarts one pod first, then the rest in batches. A rolling update of the DaemonSet would stall on a node that is
 * down.
 */
async function roll(api: Api, only?: string[]): Promise<{ touched: string[]; failure?: string }> {
  const up = (await api.nodes()).filter((node) => !isSilent(node)).map(({ metadata }) => metadata.name);
  const queue = (await proxyPods(api)).filter(({ spec }) => (only ?? up).includes(spec.nodeName ?? ""));
  const touched: string[] = [];
  while (queue.length > 0) {
    const batch = queue.splice(0, touched.length === 0 ? 1 : BATCH);
    touched.push(...batch.map(({ spec }) => spec.nodeName ?? ""));
    await api.task.report(`${only ? "ROLL BACK" : "restart"} kube-proxy on ${touched.slice(-batch.length).join(", ")}`);
    const failure = (await onEach(batch, (pod) => replacePod(api, pod))).find(Boolean);
    if (failure) return { touched, failure };
  }
  return { touched };
}

/** The kube-proxy settings of an adopted cluster that the program does not name. */
export async function inheritedKubeProxy(api: Api, cluster: ClusterForControlPlane): Promise<Bag> {
  const [daemonSet, live] = await readKubeProxy(api);
  if (!cluster.kubeProxy) return {};
  // Installing kube-proxy could break a CNI plugin that replaces it.
  if (!daemonSet || !live) throw new HostError(api.controlPlanes.label, mismatchOf(["kubeProxy is false"]));
  const text = live.data?.[CONFIG] ?? "";
  // Taken for empty, the settings would be lost at the next edit of kubeProxy.
  if (parseConfigFile(text) === undefined)
    throw new HostError(api.controlPlanes.label, {
      problem: "cannot adopt kube-proxy's settings",
      because: `${CONFIG} in the ConfigMap kube-system/kube-proxy is not valid YAML`,
      next: `Correct it, ${RERUN}`,
    });
  return unnamed(surplus(readConfig(text), readConfig(await renderConfig(api, cluster))), cluster.kubeProxy);
}

/** Only settings that the program names count, since an upgrade brings new defaults. */
export async function kubeProxyDrift(api: Api, cluster: ClusterForControlPlane): Promise<string[]> {
  const [daemonSet, live] = await readKubeProxy(api);
  if (cluster.kubeProxy === false) return daemonSet ? ["kube-proxy is installed"] : [];
  if (!daemonSet || !live) return ["kube-proxy is missing"];
  const leaves = (value: unknown, path: string): string[] =>
    typeof value === "object" && value !== null && !Array.isArray(value)
      ? Object.entries(value).flatMap(([key, inner]) => leaves(inner, path ? `${path}.${key}` : key))
      : [path];
  const named = leaves(cluster.kubeProxy, "");
  const [found, wanted] = [live.data?.[CONFIG] ?? "", await renderConfig(api, cluster)].map((text) =>
    meaningOf(readConfig(text)),
  );
  const changed = changedPaths(found, wanted);
  return changed.filter((path) => touches([path], ...named)).map((path) => `kube-proxy's ${path} differs`);
}

const store = (api: Api, config: string | undefined): Promise<unknown> =>
  api.request({ method: "PATCH", path: KUBE_PROXY_CONFIG_MAP, body: { data: { [CONFIG]: config } } });

const gatesIn = (settings: unknown): Bag =>
  isBag(settings) && isBag(settings.featureGates) ? settings.featureGates : {};

/**
 * An upgrade restarts kube-proxy with the stored settings, and the new release may refuse a gate that the same edit changes
 * or removes. So those are stored first. New gates, which the running release may refuse, follow the upgrade.
 */
export async function storeChangedGates(api: Api, before: unknown, after: unknown): Promise<void> {
  const [olds, news] = [gatesIn(before), gatesIn(after)];
  const changed = Object.keys({ ...olds, ...news }).filter((name) => olds[name] !== news[name]);
  const text = changed.length > 0 && (await api.get(KUBE_PROXY_CONFIG_MAP, configMapSchema))?.data?.[CONFIG];
  if (!text) return;
  const config = parseDocument(text);
  const stored = changed.filter((name) => config.hasIn(["featureGates", name]));
  if (stored.length === 0) return;
  for (const name of stored)
    if (typeof news[name] === "boolean") config.setIn(["featureGates", name], news[name]);
    else config.deleteIn(["featureGates", name]);
  api.task.hasChanged = true;
  await store(api, config.toString());
}

export async function configureKubeProxy(api: Api, cluster: ClusterForControlPlane): Promise<void> {
  const { label, access } = api.controlPlanes;
  const [daemonSet, live] = await readKubeProxy(api);
  const wanted = cluster.kubeProxy && (await renderConfig(api, cluster));
  access.task.hasChanged = true;
  if (wanted === false) {
    for (const path of [KUBE_PROXY_DAEMON_SET, KUBE_PROXY_CONFIG_MAP]) await api.delete(path);
    return;
  }
  if (!daemonSet || !live) return void (await addon(api, cluster));
  await store(api, wanted);
  const { touched, failure } = await roll(api);
  if (!failure) return;
  await store(api, live.data?.[CONFIG]);
  const isBack = !(await roll(api, touched)).failure;
  const because = `${failure}\nWhat it had before is back, and ${isBack ? "running" : "did not come up either"}.`;
  throw new (isBack ? UndoneError : HostError)(label, {
    problem: "kube-proxy does not start",
    because,
    next: `Correct or revert kubeProxy, ${RERUN}`,
  });
}

/** Restarts kube-proxy on each node that is up. A failure is only a warning, since the settings have not changed. */
export async function restartKubeProxy(api: Api): Promise<void> {
  const { failure } = await roll(api);
  if (failure) await api.task.warn(`${api.controlPlanes.label}: kube-proxy did not come back: ${failure}`);
}
