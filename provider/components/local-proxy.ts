// In Kubespray's clusters, kube-proxy reaches the API on each node's own port 6443. A worker that we add needs one too.
import type { MemberContext, NodeContext } from "../clients/node-context";
import { nodeIps } from "../config/machine";
import { haproxyConfig } from "../config/render/endpoint";
import { API_PORT } from "../config/values/addresses";
import { installPackages } from "../os/packages";
import { KUBESPRAY } from "../plan/kubespray";
import { holds } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { converge, onlyIf, type Step } from "../runtime/step";
import { sh, using } from "../scripts/script";
import { CONFIG_DIR, MANIFESTS_DIR } from "../stored/paths";
import { runHaproxy } from "./endpoint";
import { kubeProxyServer } from "./published-endpoint";

const FILE = `${CONFIG_DIR}/local-proxy.cfg`;

function localProxy({ remote, declared }: NodeContext): Step {
  const config = { path: FILE, content: haproxyConfig(nodeIps(declared), API_PORT) };
  return runHaproxy(remote, { name: "stand in for Kubespray's proxy", unit: "pulumi-kubeadm-local-proxy", config });
}

/** Such a cluster still has an endpoint of the user's own, since a move takes kube-proxy along. */
const mayNeedOne = ({ role, cluster }: NodeContext): boolean =>
  role === "worker" && typeof cluster.endpoint === "string";

export async function addLocalProxy(context: MemberContext): Promise<void> {
  if (mayNeedOne(context) && (await kubeProxyServer(context.api)) === KUBESPRAY.server)
    await converge(context.remote, [installPackages(context.remote, ["haproxy"]), localProxy(context)]);
}

export const keepLocalProxy = (context: NodeContext): Step | false =>
  mayNeedOne(context) && onlyIf(() => holds(context.remote, sh`[ -e ${FILE} ]`), localProxy(context));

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
