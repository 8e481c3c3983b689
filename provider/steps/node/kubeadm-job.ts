// What `kubeadm init` and `kubeadm join` share.
import { type Machine, nodeIps } from "../../config/machine";
import { EXTERNAL_ETCD_FILES, RECORD_DIR } from "../../config/paths";
import { kubeletConfiguration, type Registration } from "../../config/render/kubeadm";
import { toYaml } from "../../config/render/yaml";
import { HostError, RERUN } from "../../errors";
import { runJob } from "../../ssh/jobs";
import { lines, type Script, sh } from "../../ssh/script";
import { kubeadmWith } from "../cluster/kubeadm";
import { managed } from "../managed";
import { INCOMPLETE_MARKER, markIncomplete } from "../record";
import type { Step, Steps } from "../step";
import { isControlPlane, type NodeContext } from "./context";
import { diagnosis } from "./diagnose";
import { haproxy, isApiReady, keepalived } from "./endpoint";
import { configureKubelet, KUBELET_CERTIFICATE, linkBinaries } from "./kubelet";

/** There from a join until its afterJoin hooks have all run. */
export const AFTER_JOIN_MARKER = `${RECORD_DIR}/after-join`;

export const registration = ({ machine, settings }: NodeContext): Registration => ({
  ...machine.identity,
  ...settings,
});

function externalEtcdFiles(context: NodeContext): Step | undefined {
  const external = isControlPlane(context) ? context.cluster.etcd.external : undefined;
  if (!external) return undefined;
  const files = [
    { path: EXTERNAL_ETCD_FILES.caFile, content: external.caCert },
    { path: EXTERNAL_ETCD_FILES.certFile, content: external.clientCert },
    { path: EXTERNAL_ETCD_FILES.keyFile, content: external.clientKey, mode: "600" },
  ];
  return managed(context.remote, { name: "write the credentials for etcd", files });
}

/** What a node stands on, before and after it joins. A joiner also needs `members` that are about to leave. */
export function foundations(context: NodeContext, members: Machine[] = []): Steps {
  const { remote, cluster, machine, declared } = context;
  const ips = nodeIps([...declared, ...members]);
  return [
    linkBinaries(context),
    configureKubelet(context),
    externalEtcdFiles(context),
    haproxy(remote, cluster.endpoint, ips),
    // Peers are only added here. One that is leaving must hear from the others until it has gone.
    isControlPlane(context) &&
      keepalived(remote, cluster.endpoint, machine.identity.nodeIp, (current) => [...current, ...ips]),
  ];
}

/** A joining control plane's kubelet asks its own API server, and backs off for seconds while that starts. */
const hurryKubelet = (nodeIp: string): Script => sh`(
  until ${isApiReady(nodeIp)}; do sleep 0.3; done
  [ -e ${KUBELET_CERTIFICATE} ] || systemctl restart kubelet
) &
helper=$!; trap 'kill $helper 2>/dev/null || true; rm -rf "$PRIVATE"' EXIT`;

export async function runKubeadm(
  context: NodeContext,
  verb: "init" | "join",
  documents: object[],
  flags = sh``,
): Promise<void> {
  const { remote, settings, machine } = context;
  // kubeadm only warns of a misspelt setting as it joins, and drops it.
  await remote
    .run(
      "accept the configuration",
      sh`${kubeadmWith([...documents, kubeletConfiguration(settings.kubelet)], "config", "validate")} >&2`,
    )
    .catch((error: unknown) => {
      throw error instanceof HostError
        ? new HostError(error.where, { ...error.explanation, next: `Correct the program, ${RERUN}` })
        : error;
    });
  const diagnose = await diagnosis(context, verb);
  const script = lines([
    markIncomplete,
    sh`: >${AFTER_JOIN_MARKER}; printf %s ${toYaml(...documents)} >"$PRIVATE/kubeadm.yaml"`,
    verb === "join" && isControlPlane(context) && hurryKubelet(machine.identity.nodeIp),
    sh`kubeadm ${verb} --config "$PRIVATE/kubeadm.yaml" ${flags}`,
    // The files must be on disk before the marker is gone from it.
    sh`sync -f /etc/kubernetes /var/lib/kubelet; rm ${INCOMPLETE_MARKER}; sync ${RECORD_DIR}`,
  ]);
  await runJob(remote, {
    name: verb,
    purpose: verb === "init" ? "start the cluster" : "join the cluster",
    script,
    watch: diagnose,
  });
}
