// In Kubespray's clusters, kube-proxy and the pod network reach the API on each node's own port 6443. A worker that we add needs one too.
import { Api, SYSTEM_PODS } from "../clients/kubernetes";
import type { MemberContext, NodeContext } from "../clients/node-context";
import { identitiesOf } from "../config/machine";
import { haproxyConfig } from "../config/render/endpoint";
import { DEFAULT_API_PORT } from "../config/values/addresses";
import { installPackages } from "../os/packages";
import { isLoopback } from "../plan/hazards/setup";
import { KUBESPRAY } from "../plan/kubespray";
import { isMirrorPod, podSchema } from "../plan/objects";
import type { NodeHost } from "../runtime/access";
import { together } from "../runtime/concurrency";
import { existingPaths, holds } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { converge, onlyIf, type Step } from "../runtime/step";
import { sh, using } from "../scripts/script";
import { CONFIG_DIR, ENDPOINT_MOVE_FILE, MANIFESTS_DIR } from "../stored/paths";
import { runHaproxy } from "./endpoint";
import { calicoServer, kubeProxyServer } from "./published-endpoint";

const FILE = `${CONFIG_DIR}/local-proxy.cfg`;

function localProxy({ remote, declared }: NodeContext): Step {
  const config = { path: FILE, content: haproxyConfig(identitiesOf(declared), DEFAULT_API_PORT, true) };
  return runHaproxy(remote, { name: "stand in for Kubespray's proxy", unit: "pulumi-kubeadm-local-proxy", config });
}

/** Whether kube-proxy or the pod network still counts on each node's own port 6443. */
async function isCountedOn(api: Api): Promise<boolean> {
  const [server, calico, proxies] = await together(
    kubeProxyServer(api),
    calicoServer(api),
    api.list(SYSTEM_PODS, podSchema, { labelSelector: "k8s-app in (kube-nginx,kube-haproxy)" }),
  );
  return (
    server === KUBESPRAY.server ||
    (calico?.port === DEFAULT_API_PORT && isLoopback(calico.host)) ||
    proxies.some(isMirrorPod)
  );
}

/** A move to one of our endpoints takes the proxies down as it ends. */
export async function addLocalProxy(context: MemberContext & { peer: NodeHost }): Promise<void> {
  const { api, remote, role, cluster, peer } = context;
  if (role !== "worker" || remote.task.run.declared.foundedClusters.has(context.clusterId)) return;
  const mayNeedOne =
    typeof cluster.endpoint === "string" || (await existingPaths(peer.remote, [ENDPOINT_MOVE_FILE])).length > 0;
  if (mayNeedOne && (await isCountedOn(api)))
    await converge(remote, [installPackages(remote, ["haproxy"]), localProxy(context)]);
}

export const keepLocalProxy = (context: NodeContext): Step | false =>
  context.role === "worker" && onlyIf(() => holds(context.remote, sh`[ -e ${FILE} ]`), localProxy(context));

/** Ours, or Kubespray's own. */
export const removeLocalProxy = (remote: Remote): Promise<unknown> =>
  remote.exclusively(() =>
    remote.run(
      "remove the proxy on its port 6443",
      using(
        "uninstall",
        sh`remove_local_proxy
        [ ! -e ${KUBESPRAY.kubeletConfig} ] || rm -f ${KUBESPRAY.proxyManifests.map((name) => `${MANIFESTS_DIR}/${name}`)}`,
      ),
    ),
  );
