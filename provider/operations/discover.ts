// Reads a whole cluster from one of its control planes.
import { z } from "zod";
import { adminRequest, bodyOf, parseResponse } from "../clients/api-request";
import { kubeletServer } from "../clients/kubelet-api";
import { readStateConfigMap } from "../clients/state-config-maps";
import { hasForeignDns } from "../components/core-dns";
import { readCredentialRecord } from "../components/credential-record";
import { runsHostEtcd } from "../components/host-etcd";
import { KUBE_PROXY_DAEMON_SET } from "../components/kube-proxy";
import { configurationIn, KUBEADM_CONFIG } from "../components/kubeadm-config";
import { hasRenewalTimer } from "../components/renewal-timer";
import { readPods } from "../components/static-pod-rendering";
import { flagValueIn } from "../config/render/static-pod";
import { execWordsIn } from "../config/render/units";
import { readConfig } from "../config/render/yaml";
import { DEFAULT_API_PORT, httpsUrl } from "../config/values/addresses";
import { byName } from "../config/values/flags";
import { parseConfigFile } from "../config/values/kubernetes-yaml";
import { omit, pick, valueAt } from "../config/values/objects";
import { readInstalled } from "../phases/installed-settings";
import type { Discovery, ManagedSettings } from "../plan/discovery";
import { configMapSchema, listSchema, nodeSchema, servedObject } from "../plan/objects";
import { readMachine } from "../runtime/machine-record";
import { gather, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { sh } from "../scripts/script";
import { CONFIG_DIR, DROP_IN, KUBELET_CONFIG, KUBELET_PATCH_FILE, RECORD_DIR, SOFTWARE_DIR } from "../stored/paths";

async function readManaged(remote: Remote): Promise<ManagedSettings> {
  const [installed, credentials, renews, seen] = await Promise.all([
    readInstalled(remote),
    readCredentialRecord(remote),
    hasRenewalTimer(remote),
    gather(remote, {
      staged: sh`ls ${SOFTWARE_DIR}/v*/bin/kubeadm`,
      files: sh`cut -d ' ' -f 2- ${RECORD_DIR}/files/*.entry`,
      kubelet: sh`cat ${KUBELET_PATCH_FILE}`,
      dropIn: sh`cat ${DROP_IN}`,
    }),
  ]);
  return {
    installed,
    credentials: pick(credentials, ["isEncrypting", "verifiesKubelets"]),
    hasRenewalTimer: renews,
    // With any other source, kubeadm is staged in our own folder.
    isPreinstalled: !seen.staged,
    files: nonEmptyLines(seen.files).sort(),
    kubelet: Object.keys(omit(readConfig(seen.kubelet), ["apiVersion", "kind"])),
    kubeletFlags: [...byName(execWordsIn(seen.dropIn)).keys()],
  };
}

export async function discover(remote: Remote): Promise<Discovery> {
  await remote.connect();
  const [{ live }, { record }, seen] = await Promise.all([
    readPods(remote),
    readMachine(remote),
    gather(remote, {
      server: kubeletServer,
      keepalived: sh`cat ${CONFIG_DIR}/keepalived.conf`,
      links: sh`ip -o -4 addr show`,
      hostEtcd: sh`${runsHostEtcd} && echo yes`,
      kubelet: sh`cat ${KUBELET_CONFIG}`,
    }),
  ]);
  const address = live.apiServer && flagValueIn(live.apiServer, "advertise-address");
  if (!live.apiServer || !address)
    throw remote.error("is no control plane of a kubeadm cluster", undefined, "Name one that is.");
  const server = httpsUrl(address, Number(flagValueIn(live.apiServer, "secure-port") ?? DEFAULT_API_PORT));
  const get = async <T>(path: string, schema: z.ZodType<T>): Promise<T | undefined> => {
    const { code, stdout, stderr } = await remote.attempt(adminRequest(server, { method: "GET", path }));
    const response = code === 0 ? parseResponse(stdout) : undefined;
    if (response && [200, 404].includes(response.status))
      return response.status === 200 ? bodyOf(remote.label, path, response, schema) : undefined;
    const next = "It needs curl, a valid /etc/kubernetes/admin.conf and a working API server.";
    throw remote.error(`cannot read ${path}`, response?.message ?? stderr.trim(), next);
  };
  const [stored, nodes, kubeProxy] = await Promise.all([
    get(KUBEADM_CONFIG, configMapSchema),
    get("/api/v1/nodes", listSchema(nodeSchema)),
    get(KUBE_PROXY_DAEMON_SET, servedObject),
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
    nodes: nodes?.items ?? [],
    hasKubeProxy: !!kubeProxy,
    hasForeignDns: await hasForeignDns({ get }),
    hasHostEtcd: !live.etcd && !!seen.hostEtcd,
    allowsCgroupV1: valueAt(parseConfigFile(seen.kubelet), ["failCgroupV1"]) === false,
    isOurs: !!record && !record.builtElsewhere,
    keepalived: seen.keepalived,
    network: (await readStateConfigMap({ get }, "network"))?.plugin,
    links: seen.links,
    managed: record && (await readManaged(remote)),
  };
}
