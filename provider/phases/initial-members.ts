// The phases that let the control planes of a new cluster start together.
import { generateKeyPair } from "node:crypto";
import { promisify } from "node:util";
import { kubeadmWith } from "../clients/kubeadm";
import type { NodeContext } from "../clients/node-context";
import { probeMembers } from "../clients/probe-members";
import { canHoldVirtualIp } from "../components/endpoint";
import { clocksAgree, reachEachOther } from "../components/reachability";
import type { RenderedPod } from "../components/static-pod-rendering";
import type { Machine } from "../config/machine";
import { dataDirOf } from "../config/render/etcd-data";
import { clusterConfiguration, localConfiguration } from "../config/render/kubeadm";
import { containerOf } from "../config/render/static-pod";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { ETCD_PORTS, httpsUrl } from "../config/values/addresses";
import type { Flags } from "../config/values/flags";
import { qualifiedImage } from "../os/images";
import { startingTogether } from "../plan/initial-members";
import { isUnclaimed, permitFor } from "../plan/reset";
import type { Access, NodeHost } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import { changeRecord, claimantOf, markIncomplete, readMachine } from "../runtime/machine-record";
import { readIfExists } from "../runtime/reads";
import { begin } from "../runtime/step";
import { writeChanged } from "../scripts/files";
import { lines, type Script, sh, using } from "../scripts/script";
import { AUTHORITIES } from "../stored/archive";
import { ETCD_DATA_DIR, PKI_DIR } from "../stored/paths";
import { resetMember } from "./reset";

type ControlPlane = NodeContext<ClusterForControlPlane>;

/**
 * Erases what an earlier try has left on the other control planes. Their API servers would answer at the endpoint, with
 * another CA. Returns the names of the machines that are blank now.
 */
export async function undoPeers(access: Access, others: Machine[]): Promise<string[]> {
  const blank = await onEach(await probeMembers(access, others), async ({ remote, machine, membership, record }) => {
    if (membership === "none") return [machine.name];
    if (membership !== "incomplete" || !record || !isUnclaimed(record)) return [];
    await remote.exclusively(async () => {
      const state = await readMachine(remote);
      const isOwnInit = !!state.record && isUnclaimed(state.record);
      const request = { action: "retry init", machine: state, claimant: claimantOf(machine), isOwnInit } as const;
      await resetMember(remote, "controlPlane", permitFor(remote.label, request));
    });
    return [machine.name];
  });
  return blank.flat();
}

/**
 * The candidates that start together with `first`. With a closed port, a wrong clock or no link for the virtual IP, none
 * does: a hook may yet fix that, or else that node's join reports it.
 */
export async function choosePeers(first: ControlPlane, candidates: ControlPlane[]): Promise<ControlPlane[]> {
  const peers = startingTogether(first, candidates, first.cluster);
  if (peers.length === 0) return [];
  const all = [first, ...peers];
  const checks = await together(reachEachOther(all), clocksAgree(all), ...peers.map(canHoldVirtualIp));
  return checks.every(Boolean) ? peers : [];
}

const peerUrlOf = ({ machine }: NodeHost): string => httpsUrl(machine.identity.nodeIp, ETCD_PORTS.peer);

const initialCluster = (members: NodeHost[]): string =>
  members.map((member) => `${member.machine.identity.nodeName}=${peerUrlOf(member)}`).join(",");

/** The flags that a join would give etcd. They suit a member that starts with the others because of `bootstrapEtcd`. */
export const initialClusterFlags = (members: NodeHost[]): Flags => [
  `--initial-cluster=${initialCluster(members)}`,
  "--initial-cluster-state=existing",
];

export function bootstrapEtcd(member: NodeHost & { pods: RenderedPod[] }, members: NodeHost[]): Script {
  const { pod } = member.pods.find(({ component }) => component === "etcd")!;
  const { nodeName } = member.machine.identity;
  return using(
    "etcd-bootstrap",
    sh`bootstrap_etcd ${qualifiedImage(containerOf(pod).image)} ${nodeName} ${peerUrlOf(member)} ${initialCluster(members)} ${dataDirOf(pod) ?? ETCD_DATA_DIR}`,
  );
}

/** As kubeadm makes it. kubeadm's own phase takes no configuration, and so asks the internet for a version. */
async function serviceAccountKey(): Promise<Record<string, string>> {
  const { privateKey, publicKey } = await promisify(generateKeyPair)("rsa", { modulusLength: 2048 });
  return {
    "sa.key": privateKey.export({ type: "pkcs1", format: "pem" }).toString(),
    "sa.pub": publicKey.export({ type: "spki", format: "pem" }).toString(),
  };
}

/**
 * Makes the CAs and the service account key, unless the first control plane has them. Returns a script that writes
 * them on a control plane. They pass through this process's memory only.
 */
export async function makeAuthorities({ remote, machine, cluster }: ControlPlane): Promise<Script> {
  const documents = [localConfiguration(machine.identity), clusterConfiguration(cluster)];
  const makeCas = ["ca", "front-proxy-ca", "etcd-ca"].map(
    (name) => sh`${kubeadmWith(documents, "init", "phase", "certs", name)} & pids="$pids $!"`,
  );
  await begin(remote, "make the cluster's CAs");
  const [made] = await together(
    serviceAccountKey(),
    remote.run(
      "make the cluster's CAs",
      lines([markIncomplete, sh`pids=`, ...makeCas, sh`for pid in $pids; do wait "$pid"; done`]),
    ),
  );
  const found = new Map(
    await onEach(AUTHORITIES, async (name) => [name, await readIfExists(remote, `${PKI_DIR}/${name}`)] as const),
  );
  const files = AUTHORITIES.map((name) => {
    const path = `${PKI_DIR}/${name}`;
    const content = (found.get("sa.key") ? undefined : made[name]) ?? found.get(name);
    if (!content) throw remote.error("cannot share the cluster's CAs", `it has no ${path}`);
    if (name.endsWith(".key")) remote.task.run.secrets.hide(content);
    return { path, content, mode: name.endsWith(".crt") ? "644" : "600" };
  });
  return writeChanged(files);
}

/**
 * Records the cluster on control planes that started together, and that no node resource has claimed yet. From now on
 * etcd counts on each, so none may be taken for an abandoned init.
 */
export async function recordCluster(access: Access, machines: Machine[], id: string): Promise<void> {
  await onEach(await probeMembers(access, machines), async ({ remote, machine, record, clusterId }) => {
    if (clusterId === id && record && isUnclaimed(record) && !record.adoption)
      await changeRecord(remote, machine, { clusterId });
  });
}
