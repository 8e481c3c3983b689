// `install.proxy`, for downloads and containerd. kubeadm is not given the proxy, which it would copy into the cluster's pods.
import type { HostSettings } from "../config/host";
import { differsOnlyInEndpoint, environmentFile, proxyVariables } from "../config/render/proxy";
import { unitFile } from "../config/render/units";
import { keeping, leaveAlone } from "../runtime/kept-settings";
import { managed } from "../runtime/managed";
import { look, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { lazily, type Step } from "../runtime/step";
import { sh, using } from "../scripts/script";
import { restartIfRunning, unitPath } from "../scripts/systemd";
import type { Identity } from "../stored/machine-record";
import { PROXY_FILE } from "../stored/paths";

const DROP_IN = `${unitPath("containerd")}.d/20-pulumi-kubeadm-proxy.conf`;

export const useProxy = sh`if [ -e ${PROXY_FILE} ]; then set -a; . ${PROXY_FILE}; set +a; fi`;

const activate = sh`systemctl daemon-reload; ${restartIfRunning("containerd")}`;

const name = "set the proxy";

export const configureProxy = (remote: Remote, host: HostSettings, node: Omit<Identity, "hostKey">): Step =>
  keeping(remote, { proxy: host.cluster.install.proxy }, (kept) =>
    kept.proxy ? leaveAlone(name) : setProxy(remote, host, node),
  );

function setProxy(remote: Remote, host: HostSettings, node: Omit<Identity, "hostKey">): Step {
  if (!host.cluster.install.proxy)
    return managed(remote, {
      name,
      files: [],
      checks: { "a proxy is set": sh`[ ! -e ${PROXY_FILE} ]` },
      activate: using("uninstall", sh`remove_proxy`),
    });
  return lazily(name, async () => {
    const own = await remote.run(
      "read its addresses",
      sh`for ip in ${[node.nodeIp, node.secondaryIp ?? []]}; do ip -o addr show to "$ip" | grep -Eo '[0-9a-f.:]+/[0-9]+'; done`,
    );
    const content = environmentFile(proxyVariables(host, node.nodeName, nonEmptyLines(own)));
    // containerd never calls the API, so a new endpoint is no reason to restart it.
    const isOnlyEndpoint = differsOnlyInEndpoint(
      await look(remote, sh`cat ${PROXY_FILE}`),
      content,
      host,
      node.nodeName,
    );
    return managed(remote, {
      name,
      files: [
        { path: PROXY_FILE, content, mode: "600" },
        { path: DROP_IN, content: unitFile({ Service: { EnvironmentFile: `-${PROXY_FILE}` } }) },
      ],
      activate: isOnlyEndpoint ? undefined : activate,
    });
  });
}
