// Reads a whole cluster from one of its control planes.
import { API_PORT, httpsUrl } from "../../config/addresses";
import { CONFIG_DIR } from "../../config/paths";
import { flagValueIn } from "../../config/render/static-pod";
import type { Discovery } from "../../plan/discovery";
import type { ConfigMap, KubeNode } from "../../plan/objects";
import { gather } from "../../ssh/files";
import type { Remote } from "../../ssh/remote";
import { sh } from "../../ssh/script";
import { readPods } from "../change/pod-record";
import { adminRequest, parseResponse, type Status } from "../cluster/api";
import { configurationIn, KUBEADM_CONFIG } from "../cluster/configuration";
import { KUBE_PROXY_DAEMON_SET } from "../cluster/kube-proxy";
import { readNote } from "../cluster/notes";
import { readMachine } from "../record";
import { kubeletServer } from "./examine";

export async function discover(remote: Remote): Promise<Discovery> {
  await remote.connect();
  const [{ live }, { record }, seen] = await Promise.all([
    readPods(remote),
    readMachine(remote),
    gather(remote, { server: kubeletServer, keepalived: sh`cat ${CONFIG_DIR}/keepalived.conf` }),
  ]);
  const address = live.apiServer && flagValueIn(live.apiServer, "advertise-address");
  if (!address) throw remote.error("is no control plane of a kubeadm cluster", undefined, "Name one that is.");
  const server = httpsUrl(address, Number(flagValueIn(live.apiServer!, "secure-port") ?? API_PORT));
  const get = async <T>(path: string): Promise<T | undefined> => {
    const { code, stdout, stderr } = await remote.attempt(adminRequest(server, { method: "GET", path }));
    const response = code === 0 ? parseResponse<T & Status>(stdout) : undefined;
    if (response && [200, 404].includes(response.status)) return response.status === 200 ? response.body : undefined;
    const next = "It needs curl, a valid /etc/kubernetes/admin.conf and a working API server.";
    throw remote.error(`cannot read ${path}`, response?.body.message ?? stderr.trim(), next);
  };
  const [stored, nodes, kubeProxy] = await Promise.all([
    get<ConfigMap>(KUBEADM_CONFIG),
    get<{ items: KubeNode[] }>("/api/v1/nodes"),
    get(KUBE_PROXY_DAEMON_SET),
  ]);
  if (!stored)
    throw remote.error(
      "has no ConfigMap kubeadm-config",
      undefined,
      "Put it back with `kubeadm init phase upload-config`.",
    );
  return {
    configuration: configurationIn(stored),
    server: seen.server.trim(),
    address,
    pods: live,
    nodes: nodes!.items,
    hasKubeProxy: !!kubeProxy,
    isOurs: !!record && !record.builtElsewhere,
    keepalived: seen.keepalived,
    network: (await readNote({ get }, "network"))?.plugin,
  };
}
