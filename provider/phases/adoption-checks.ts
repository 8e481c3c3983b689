// Reads a machine of a running cluster, and refuses it untouched unless the program describes that cluster.
import gt from "semver/functions/gt";
import { X509Certificate } from "node:crypto";
import { posix } from "node:path";
import { askAsKubelet, kubeletCredential, kubeletServer } from "../clients/kubelet-api";
import { runsHostEtcd } from "../components/host-etcd";
import { configurationIn, KUBEADM_CONFIG } from "../components/kubeadm-config";
import { kubeletFlagsIn, printKubeletCommand } from "../components/kubelet";
import { manifestPath, type PodState, readPods } from "../components/static-pod-rendering";
import type { HostSettings } from "../config/host";
import { flagValueIn } from "../config/render/static-pod";
import { NODE_CLASS } from "../config/settings";
import { apiPortOf, DEFAULT_API_PORT } from "../config/values/addresses";
import { parseConfigFile } from "../config/values/kubernetes-yaml";
import { unique } from "../config/values/objects";
import { versionIn } from "../config/values/versions";
import { HostError, listed, RERUN } from "../errors";
import {
  endpointMismatch,
  fixedSettingsIn,
  mismatches,
  mismatchOf,
  movedKubeletPaths,
  unsupported,
  unsupportedPods,
} from "../plan/adoption";
import { etcdSettingsIn, hostEtcdProblems, KUBESPRAY } from "../plan/kubespray";
import { configMapSchema, internalIps, nodeSchema } from "../plan/objects";
import { gather, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { sh, stretched } from "../scripts/script";
import type { MachineRecord } from "../stored/machine-record";
import { CRI_SOCKET, DROP_IN, KUBELET_CONFIG, PKI_DIR } from "../stored/paths";

type AdoptedIdentity = Pick<MachineRecord, "nodeName" | "nodeIp" | "secondaryIp" | "builtElsewhere">;

/**
 * `record` is set if an earlier stack managed the machine. Such a machine need not reach the API, since the Cluster
 * checks the same settings.
 */
export async function examine(remote: Remote, host: HostSettings, record?: MachineRecord): Promise<AdoptedIdentity> {
  const [seen, { live }, stored] = await Promise.all([
    gather(remote, {
      certificate: sh`${kubeletCredential} | sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p'`,
      server: kubeletServer,
      kubelet: sh`kubelet --version`,
      swap: sh`tail -n +2 /proc/swaps`,
      containerd: sh`timeout ${stretched(20)} ctr version`,
      otherRuntime: sh`grep -Ehos 'unix://[^" ]+' /var/lib/kubelet/kubeadm-flags.env /var/lib/kubelet/*.yaml | grep -vxE 'unix://(/var)?/run/containerd/containerd.sock'`,
      command: printKubeletCommand,
      config: sh`cat ${KUBELET_CONFIG}`,
      manifests: sh`ls ${manifestPath("apiServer")}`,
      dropIns: sh`paths=$(systemctl show kubelet -p DropInPaths --value); grep -l '^ *ExecStart=' $paths /dev/null`,
      caKey: sh`ls ${PKI_DIR}/ca.key`,
      pkiTarget: sh`readlink -f ${PKI_DIR}`,
      hostEtcd: sh`${runsHostEtcd} && cat ${KUBESPRAY.etcdEnvironment}`,
      eventsEtcd: sh`systemctl -q is-active etcd-events && echo yes`,
      kubesprayConfig: sh`cat ${KUBESPRAY.kubeletConfig}`,
    }),
    readPods(remote),
    askAsKubelet(remote, KUBEADM_CONFIG, configMapSchema),
  ]);
  if (stored instanceof HostError && !record) throw stored;
  const configuration = stored instanceof HostError ? undefined : configurationIn(stored);
  const role = record?.role ?? (seen.manifests ? "controlPlane" : "worker");
  const kubelet = versionIn(seen.kubelet) ?? host.kubeletVersion;
  const { cluster } = host;
  const securePort = live.apiServer && flagValueIn(live.apiServer, "secure-port");
  if (configuration) {
    const found = fixedSettingsIn(configuration, seen.server.trim(), cluster.adopt?.apiPort);
    const wanted = {
      ...cluster,
      endpoint: undefined,
      ...cluster.adopt,
      imageRepository: cluster.install.imageRepository,
    };
    const differing = unique([
      ...mismatches(found, wanted, cluster.adopt!.allocatesRanges),
      ...(!record || record.builtElsewhere ? endpointMismatch(found, wanted) : []),
    ]);
    if (differing.length > 0) throw new HostError(remote.label, mismatchOf(differing));
  }
  const problems = [
    role !== host.role && `It is a ${NODE_CLASS[role]}. Declare it as one.`,
    gt(kubelet, host.kubeletVersion) &&
      `Its kubelet is ${kubelet}, which is ahead of version. Set that, or install ${host.kubeletVersion}.`,
    (!seen.containerd.includes("Server") || !!seen.otherRuntime) &&
      `It does not run its pods with containerd, at ${CRI_SOCKET}. Switch it to that.`,
    ...movedKubeletPaths(kubeletFlagsIn(seen.command)),
    parseConfigFile(seen.config) === undefined && `${KUBELET_CONFIG} is not YAML. Correct it.`,
    ...unsupportedPods(live),
    ...nonEmptyLines(seen.dropIns)
      .filter((path) => posix.basename(path) > posix.basename(DROP_IN))
      .map((path) => `${path} would keep the old kubelet running after an upgrade. Start its name with 15-.`),
    !!securePort &&
      Number(securePort) !== apiPortOf(host) &&
      `Its API server is on port ${securePort}. Set apiPort to that.`,
    !!seen.kubesprayConfig &&
      host.apiPort !== undefined &&
      `Kubespray's proxies are only known on port ${DEFAULT_API_PORT}. Have Kubespray move the API there.`,
    role === "controlPlane" && !seen.caKey && `It lacks ${PKI_DIR}/ca.key. Put the CA's key there.`,
    ...unsupported(configuration ?? {}, seen.pkiTarget.trim()),
    parseConfigFile(seen.kubesprayConfig) === undefined && `${KUBESPRAY.kubeletConfig} is not YAML. Correct it.`,
    ...(role === "controlPlane" ? etcdProblems(host, seen, live) : []),
  ].filter((problem) => problem !== false);
  if (problems.length > 0)
    throw remote.error("cannot be adopted", listed(problems), `Nothing was changed. Fix that, ${RERUN}`);
  if (record) return record;

  const nodeName = /CN=system:node:(.*)/.exec(new X509Certificate(seen.certificate).subject)?.[1] ?? "";
  const node = await askAsKubelet(remote, `/api/v1/nodes/${nodeName}`, nodeSchema);
  if (node instanceof HostError) throw node;
  // A control plane is known to etcd and to its peers by the address that it advertises.
  const [first, secondaryIp] = internalIps(node);
  const nodeIp = (live.apiServer && flagValueIn(live.apiServer, "advertise-address")) ?? first ?? host.nodeIp?.[0];
  if (!nodeIp) throw remote.error("cannot be adopted", "its Node has no address", `Set nodeIp, ${RERUN}`);
  const isDualStack = cluster.networking.podSubnet.length > 1;
  return {
    nodeName,
    nodeIp,
    secondaryIp: isDualStack ? secondaryIp : undefined,
    builtElsewhere: { hasSwap: seen.swap !== "" },
  };
}

/** An etcd on a control plane that we took for an external one would lose a member with each removal, unchecked. */
function etcdProblems(
  { cluster }: HostSettings,
  seen: Record<"hostEtcd" | "eventsEtcd" | "kubesprayConfig", string>,
  live: PodState["live"],
): string[] {
  if (!cluster.hasHostEtcd)
    return seen.hostEtcd && seen.kubesprayConfig
      ? ["It runs etcd.service. Set etcd.hostService to true, in place of etcd.external."]
      : [];
  if (!seen.hostEtcd)
    return [
      `It has no etcd.service with ${KUBESPRAY.etcdEnvironment}, which etcd.hostService needs on every control plane.`,
    ];
  const address = (live.apiServer && flagValueIn(live.apiServer, "advertise-address")) ?? "";
  return [
    ...hostEtcdProblems(etcdSettingsIn(seen.hostEtcd), address),
    ...(seen.eventsEtcd
      ? ["It runs etcd-events.service. Have Kubespray turn etcd_events_cluster_enabled off, and stop that."]
      : []),
  ];
}
