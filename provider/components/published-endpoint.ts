// The places in the cluster that say where its API is.
import { isDeepStrictEqual } from "node:util";
import { Api } from "../clients/kubernetes";
import { deleteStateConfigMap } from "../clients/state-config-maps";
import { type HostPort, httpsUrl, joinHostPort, splitHostPort } from "../config/values/addresses";
import { textAt } from "../config/values/objects";
import { isLoopback } from "../plan/hazards/setup";
import { configMapSchema } from "../plan/objects";
import { KUBE_PROXY_CONFIG_MAP, restartKubeProxy } from "./kube-proxy";
import { amendConfiguration, storedConfiguration } from "./kubeadm-config";
import { awaitRollOut } from "./manifests/roll-out";
import { CLUSTER_INFO } from "./published-cas";

export const serverIn = (kubeconfig: string | undefined): string | undefined =>
  /^ *server: *(\S+)/m.exec(kubeconfig ?? "")?.[1];

async function serverAt(api: Api, path: string, key: string): Promise<string | undefined> {
  return serverIn((await api.get(path, configMapSchema))?.data?.[key]);
}

/** Returns whether the ConfigMap exists. */
async function point(api: Api, path: string, key: string, server: string): Promise<boolean> {
  const before = (await api.get(path, configMapSchema))?.data?.[key];
  if (before && serverIn(before) !== server)
    await api.request({
      method: "PATCH",
      path,
      body: { data: { [key]: before.replace(/(?<=^ *server: *)\S+/m, server) } },
    });
  return !!before;
}

export const kubeProxyServer = (api: Api): Promise<string | undefined> =>
  serverAt(api, KUBE_PROXY_CONFIG_MAP, "kubeconfig.conf");

/** Its pods restart even if the ConfigMap is right, since an earlier run may have stopped in between. */
export async function pointKubeProxy(api: Api, server: string): Promise<void> {
  if (await point(api, KUBE_PROXY_CONFIG_MAP, "kubeconfig.conf", server)) await restartKubeProxy(api);
}

/** As "host:port". An adopted cluster may have no controlPlaneEndpoint. */
export async function publishedEndpoint(api: Api): Promise<string | undefined> {
  const given =
    textAt(await storedConfiguration(api), ["controlPlaneEndpoint"]) ||
    (await serverAt(api, CLUSTER_INFO, "kubeconfig"));
  const parsed = given && splitHostPort(given);
  return parsed ? joinHostPort(parsed) : undefined;
}

/** What joins and upgrades read. */
export async function publishEndpoint(api: Api, endpoint: HostPort): Promise<void> {
  await point(api, CLUSTER_INFO, "kubeconfig", httpsUrl(endpoint.host, endpoint.port));
  await deleteStateConfigMap(api, "kube-proxy-server");
  await amendConfiguration(api, { controlPlaneEndpoint: joinHostPort(endpoint) });
}

const CALICO_SERVER = "/api/v1/namespaces/kube-system/configmaps/kubernetes-services-endpoint";
const CALICO_NODE = "/apis/apps/v1/namespaces/kube-system/daemonsets/calico-node";

/** Unset if Calico goes through the Service, or is not there. */
export async function calicoServer(api: Api): Promise<HostPort | undefined> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } =
    (await api.get(CALICO_SERVER, configMapSchema))?.data ?? {};
  return host ? { host, port: Number(port) } : undefined;
}

/** Only a Calico that uses each node's own proxy, as Kubespray's does, since that proxy is about to go. */
export async function pointCalico(api: Api, { host, port }: HostPort): Promise<void> {
  const now = await calicoServer(api);
  if (!now || !(isLoopback(now.host) || isDeepStrictEqual(now, { host, port }))) return;
  const data = { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: String(port) };
  const template = { metadata: { annotations: { "pulumi-kubeadm/endpoint": joinHostPort({ host, port }) } } };
  await api.request({ method: "PATCH", path: CALICO_SERVER, body: { data } });
  const { status } = await api.request({
    method: "PATCH",
    path: CALICO_NODE,
    body: { spec: { template } },
    expects: [404],
  });
  if (status !== 404) await awaitRollOut(api, [CALICO_NODE], { problem: "calico-node did not take the new endpoint" });
}
