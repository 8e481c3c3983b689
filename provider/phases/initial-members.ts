// The phases that let the control planes of a new cluster start together.
import { kubeadmWith } from "../clients/kubeadm";
import { hasEtcdMember, type NodeContext } from "../clients/node-context";
import { probeMembers } from "../clients/probe-members";
import { clocksAgree, reachEachOther } from "../components/reachability";
import type { Machine } from "../config/machine";
import { clusterConfiguration, localConfiguration } from "../config/render/kubeadm";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { ETCD_PORTS, httpsUrl } from "../config/values/addresses";
import type { Flags } from "../config/values/flags";
import { mayStartTogether } from "../plan/initial-members";
import { isUnclaimed, permitFor } from "../plan/reset";
import type { Access } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import { changeRecord, claimantOf, markIncomplete, readMachine } from "../runtime/machine-record";
import { readIfExists } from "../runtime/reads";
import { begin } from "../runtime/step";
import { writeFile } from "../scripts/files";
import { lines, type Script, sh } from "../scripts/script";
import { AUTHORITIES } from "../stored/archive";
import { PKI_DIR } from "../stored/paths";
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

/** With a closed port or a wrong clock, none starts with the first. A hook may yet fix that, or else a join reports it. */
export async function choosePeers(first: ControlPlane, candidates: ControlPlane[]): Promise<ControlPlane[]> {
  const { extraArgs } = first.cluster.apiServer;
  const peers = candidates.filter(({ settings }) => mayStartTogether(first.settings, settings, extraArgs));
  if (peers.length === 0) return [];
  const checks = await together(reachEachOther([first, ...peers]), clocksAgree([first, ...peers]));
  return checks.every(Boolean) ? peers : [];
}

/** The flag with which etcd starts with all its members. A single member needs none. */
export function initialClusterFlags(members: ControlPlane[]): Flags {
  const urls = members
    .filter(hasEtcdMember)
    .map(({ machine: { identity } }) => `${identity.nodeName}=${httpsUrl(identity.nodeIp, ETCD_PORTS.peer)}`);
  return urls.length > 1 ? [`--initial-cluster=${urls.join(",")}`] : [];
}

/**
 * Makes the CAs and the service account key on the first control plane, unless it has them. Returns a script that
 * writes them on a peer. They pass through this process's memory only.
 */
export async function makeAuthorities(first: ControlPlane): Promise<Script> {
  const { remote, machine, cluster } = first;
  const documents = [localConfiguration(machine.identity), clusterConfiguration(cluster)];
  const authorities = ["ca", "front-proxy-ca", ...(hasEtcdMember(first) ? ["etcd-ca"] : [])];
  await begin(remote, "make the cluster's CAs");
  await remote.run(
    "make the cluster's CAs",
    lines([
      markIncomplete,
      sh`pids=`,
      ...authorities.map((name) => sh`${kubeadmWith(documents, "init", "phase", "certs", name)} & pids="$pids $!"`),
      sh`kubeadm init phase certs sa; for pid in $pids; do wait "$pid"; done`,
    ]),
  );
  const names = AUTHORITIES.filter((name) => hasEtcdMember(first) || !name.startsWith("etcd/"));
  const writes = await onEach(names, async (name) => {
    const path = `${PKI_DIR}/${name}`;
    const content = await readIfExists(remote, path);
    if (!content) throw remote.error("cannot share the cluster's CAs", `it has no ${path}`);
    if (name.endsWith(".key")) remote.task.run.secrets.hide(content);
    return writeFile({ path, content, mode: name.endsWith(".crt") ? "644" : "600" });
  });
  return lines(writes);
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
