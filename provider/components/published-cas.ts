// The copies of the CAs that the cluster itself holds.
import { Api } from "../clients/kubernetes";
import { configMapSchema } from "../plan/objects";
import { together } from "../runtime/concurrency";
import { sh } from "../scripts/script";
import { PKI_DIR } from "../stored/paths";
import { KUBE_PROXY_CONFIG_MAP } from "./kube-proxy";

export const CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
const EXTENSION_AUTHENTICATION = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

export const withEmbeddedCa = (kubeconfig: string, ca: string): string =>
  kubeconfig.replace(/(certificate-authority-data: *)\S+/g, `$1${Buffer.from(ca).toString("base64")}`);

async function embed(api: Api, path: string, key: string, ca: string): Promise<void> {
  const before = (await api.get(path, configMapSchema))?.data?.[key];
  const after = before && withEmbeddedCa(before, ca);
  if (after !== before) await api.request({ method: "PATCH", path, body: { data: { [key]: after } } });
}

/**
 * Makes them what a control plane has, once all have the same. A join by hand reads cluster-info. Aggregated API servers read the
 * other ConfigMap, from which an API server never takes a CA away by itself.
 */
export async function publishCas(api: Api): Promise<void> {
  const { remote } = await api.readyControlPlane();
  const read = (name: string): Promise<string> => remote.run("read the cluster's CAs", sh`cat ${PKI_DIR}/${name}`);
  const [ca, frontProxyCa] = await together(read("ca.crt"), read("front-proxy-ca.crt"));
  const data = { "client-ca-file": ca, "requestheader-client-ca-file": frontProxyCa };
  await together(
    embed(api, CLUSTER_INFO, "kubeconfig", ca),
    embed(api, KUBE_PROXY_CONFIG_MAP, "kubeconfig.conf", ca),
    api.request({ method: "PATCH", path: EXTENSION_AUTHENTICATION, body: { data }, expects: [404] }),
  );
}
