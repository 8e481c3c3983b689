// Deletes a Host resource: resets and releases its machine, if `mayReset` allows that.
import { apiOf } from "../clients/kubernetes";
import { readRemovalSettings } from "../components/removal-settings";
import type { HostSettings } from "../config/host";
import type { Machine } from "../config/machine";
import { nodeSettings } from "../config/node-settings";
import { memberSettings } from "../config/resource-inputs";
import { entryOf } from "../config/values/objects";
import { causeOf, type Explanation, HostError, HostKeyError, UnreachableError } from "../errors";
import { removeLogins } from "../os/containerd";
import { fateSeenFrom } from "../phases/cluster-deletion";
import { deletionsOf } from "../phases/deletions";
import { forgetsUnreachable, letGo, release, unreachableError } from "../phases/release";
import { belongsTo, hasClaim, isInOtherCluster, type MachineState } from "../plan/ownership";
import { type ClusterFate, mayReset, type Refusal } from "../plan/reset";
import { oneAtATime } from "../runtime/concurrency";
import type { DeclaredCluster } from "../runtime/declarations";
import { claimantOf, readMachine, writeRecord } from "../runtime/machine-record";
import type { Remote } from "../runtime/remote";
import type { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import type { MachineRecord } from "../stored/machine-record";
import { MACHINE_ANNOTATION } from "../stored/names";
import { CLEAN_FILE } from "../stored/paths";
import { leaveCluster, reachLeavingNode } from "./delete-node";

const REMOVE_ALONE = "Put the node back and run `pulumi up`. Then remove it in an edit of its own.";

/** A Host as its state has it. */
export interface DeletedHost extends HostSettings {
  name: string;
  clusterName: string;
  machine: Machine;
}

const idOfCluster = (run: Run, name: string): string | undefined =>
  run.declared.clusterNamed(name)?.[0] ??
  [...deletionsOf(run).clusters].find(([, deleted]) => deleted.name === name)?.[0];

/**
 * Removes a node that no node resource removes. Pulumi skips that deletion if the Cluster is renamed or replaced in the
 * same edit, or a run was killed during its join. `state` is unset if the machine cannot be read.
 */
async function leaveWithoutNode(
  remote: Remote,
  host: DeletedHost,
  clusterId: string,
  { inputs: cluster }: DeclaredCluster,
  state?: MachineState,
): Promise<void> {
  const { role, name, machine, kubeletVersion } = host;

  const stored = await readRemovalSettings(apiOf(remote.task, { clusterId, cluster }), machine, REMOVE_ALONE);
  // A member whose record has no cluster id has no stored `drain` and `hooks` either.
  if (!stored && state?.membership === "member" && !state.isJoinUnfinished && !state.record?.clusterId)
    throw remote.error(
      "cannot be removed in the edit that renames or replaces its Cluster",
      "an earlier release joined it, so its drain and hooks are not known",
      REMOVE_ALONE,
    );
  const settings = { ...memberSettings(nodeSettings(role, name, { host: host.host }), kubeletVersion), ...stored };
  await leaveCluster(remote, { role, machine, settings, cluster, clusterId, controlPlanes: [] });
}

/**
 * Removes the Node of a machine that is down, rebuilt or in another cluster. Returns whether a declared cluster still
 * had that Node.
 */
async function leaveWithoutMachine(remote: Remote, host: DeletedHost): Promise<boolean> {
  const { nodeName, token } = host.machine.identity;
  const { declared } = remote.task.run;
  for (const [id, cluster] of declared.clusters) {
    if (declared.listingOf(host.machine, id) !== "unlisted") continue;
    const node = await apiOf(remote.task, { clusterId: id, cluster: cluster.inputs }).node(nodeName);
    if (node?.metadata.annotations?.[MACHINE_ANNOTATION] !== token) continue;
    await leaveWithoutNode(remote, host, id, cluster);
    return true;
  }
  return false;
}

/**
 * For a machine that SSH cannot reach. In an `up` it has left the cluster, so a warning is enough. In a destroy it may
 * still hold the cluster's data and keys.
 */
async function forgetUnreachable(remote: Remote, host: DeletedHost, failure: HostError): Promise<void> {
  const isGone = failure instanceof UnreachableError || failure instanceof HostKeyError;
  if (isGone && (await leaveWithoutMachine(remote, host))) return;

  if (!forgetsUnreachable() && !(isGone && remote.task.run.declared.clusterNames.has(host.clusterName)))
    throw unreachableError(remote, failure);
  await remote.task.warn(
    `${remote.label} was not reset: ${causeOf(failure)}. To clean it, run \`sudo sh ${CLEAN_FILE}\` there.`,
  );
}

async function fateOf(
  remote: Remote,
  { role }: DeletedHost,
  state: MachineState,
  clusterId: string,
): Promise<ClusterFate> {
  const deletedClusters = deletionsOf(remote.task.run).clusters;
  const isServed = role === "worker" && state.membership !== "none" && !deletedClusters.has(clusterId);
  const seen = isServed ? await fateSeenFrom(remote) : "running";
  return deletedClusters.get(clusterId)?.fate ?? seen;
}

/** Pulumi may delete a worker's Host ahead of the Cluster, and does not say whether the Cluster will follow. */
function awaitClusterDeletion(
  remote: Remote,
  host: DeletedHost,
  clusterId: string,
  { next }: Explanation,
): Promise<void> {
  const { task, label } = remote;
  entryOf(deletionsOf(task.run).waitingWorkers, clusterId, () => []).push(() => releaseReachedHost(remote, host));
  return task.warn(
    `${label} is reset only if this run goes on to delete its cluster. If not, it keeps running. ${next}`,
  );
}

async function keep(
  remote: Remote,
  host: DeletedHost,
  record: MachineRecord,
  refusal: Refusal,
  clusterId: string,
): Promise<void> {
  const { reason, explanation } = refusal;
  const { hostId } = host.machine;
  const dropClaim = (): Promise<void> =>
    writeRecord(remote, { ...record, claims: record.claims.filter((claim) => claim.hostId !== hostId) });
  if (reason === "in doubt") throw new HostError(remote.label, explanation);
  if (reason === "listed") return hasClaim(record, hostId) && !record.adoption ? dropClaim() : undefined;
  const adoption = reason === "adoption" && (record.adoption ?? record.adoptedFrom);
  if (adoption)
    return hasClaim(record, hostId) && !hasClaim(adoption.previous, hostId)
      ? letGo(remote, adoption.previous)
      : undefined;
  if (reason === "cluster stays" && host.role === "worker")
    return awaitClusterDeletion(remote, host, clusterId, explanation);
  if (reason === "other claim") await dropClaim();
  const next = reason === "other cluster" ? "It is forgotten." : explanation.next;
  await remote.task.warn(`${remote.label} was not reset, since ${explanation.because}. ${next}`);
}

async function releaseIfProven(remote: Remote, host: DeletedHost): Promise<void> {
  const { run } = remote.task;
  const claimant = claimantOf(host.machine);
  let machine = await readMachine(remote);
  const expectedId = machine.record?.clusterId ?? idOfCluster(run, host.clusterName);
  const isLost = machine.record?.token !== claimant.token || isInOtherCluster(machine, expectedId);
  if (isLost && (await leaveWithoutMachine(remote, host))) return;
  if (!belongsTo(machine.record, claimant)) return;
  const clusterId = expectedId ?? machine.clusterId ?? "";
  const [listing, cluster] = [run.declared.listingOf(host.machine, clusterId), run.declared.clusters.get(clusterId)];
  const isStillInCluster = cluster && listing === "unlisted" && machine.membership !== "none";
  if (isStillInCluster && mayReset({ action: "remove node", machine, claimant, clusterId, listing }).isAllowed) {
    await leaveWithoutNode(remote, host, clusterId, cluster, machine);
    machine = await readMachine(remote);
  }
  if (!machine.record) return;
  const fate = listing === "listed" ? "running" : await fateOf(remote, host, machine, clusterId);
  const verdict = mayReset({ action: "release machine", machine, claimant, clusterId: expectedId, listing, fate });
  if (!verdict.isAllowed) return keep(remote, host, machine.record, verdict, clusterId);
  await removeLogins(remote, host.cluster);
  await release(remote, machine.record, verdict);
}

async function releaseReachedHost(remote: Remote, host: DeletedHost): Promise<void> {
  const { run } = remote.task;
  const failure = await remote.probe();
  if (failure) return run.declared.isWanted(host.machine) ? undefined : forgetUnreachable(remote, host, failure);
  // After a half-finished rename, two Hosts of one run may refer to the same machine.
  await oneAtATime(run, host.machine.identity.token, () => remote.exclusively(() => releaseIfProven(remote, host)));
}

export async function releaseHost(task: Task, host: DeletedHost): Promise<void> {
  if (deletionsOf(task.run).absentMachines.has(host.machine.identity.token)) return;
  await releaseReachedHost(await reachLeavingNode(task, host.machine, host.cluster.ssh, host.clusterName), host);
}
