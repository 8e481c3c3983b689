// `install.proxy`, for downloads and containerd. kubeadm never sees it, since it would copy it into the cluster's pods.
import type { HostSettings } from "../../config/host";
import type { Identity } from "../../config/machine";
import { CONFIG_DIR } from "../../config/paths";
import { environmentFile, proxyVariables } from "../../config/render/proxy";
import { unitFile } from "../../config/render/units";
import { nonEmptyLines } from "../../ssh/files";
import type { Remote } from "../../ssh/remote";
import { sh } from "../../ssh/script";
import { managed, restartIfRunning, unitPath } from "../managed";
import { lazily, type Step } from "../step";

/** Apart from the unit, whose variables anyone can read. */
const VARIABLES = `${CONFIG_DIR}/proxy.env`;
const DROP_IN = `${unitPath("containerd")}.d/20-pulumi-kubeadm-proxy.conf`;

export const useProxy = sh`if [ -e ${VARIABLES} ]; then set -a; . ${VARIABLES}; set +a; fi`;

const activate = sh`systemctl daemon-reload; ${restartIfRunning("containerd")}`;
export const removeProxy = sh`if [ -e ${VARIABLES} ] || [ -e ${DROP_IN} ]; then rm -f ${DROP_IN} ${VARIABLES}; ${activate}; fi`;

export function configureProxy(remote: Remote, host: HostSettings, node: Omit<Identity, "hostKey">): Step {
  const name = "set the proxy";
  if (!host.cluster.install.proxy)
    return managed(remote, {
      name,
      files: [],
      checks: { "a proxy is set": sh`[ ! -e ${VARIABLES} ]` },
      activate: removeProxy,
    });
  return lazily(name, async () => {
    const own = await remote.run(
      "read its addresses",
      sh`for ip in ${[node.nodeIp, node.secondaryIp ?? []]}; do ip -o addr show to "$ip" | grep -Eo '[0-9a-f.:]+/[0-9]+'; done`,
    );
    const content = environmentFile(proxyVariables(host, node.nodeName, nonEmptyLines(own)));
    return managed(remote, {
      name,
      files: [
        { path: VARIABLES, content, mode: "600" },
        { path: DROP_IN, content: unitFile({ Service: { EnvironmentFile: `-${VARIABLES}` } }) },
      ],
      activate,
    });
  });
}
