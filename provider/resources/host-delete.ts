// What the deletion of a Host does with its machine.
import type { HostSettings } from "../config/host";
import type { Machine } from "../config/machine";
import { nodeSettings } from "../config/node-settings";
import { CLEAN_FILE } from "../stored/paths";
import { memberSettings } from "../config/resource-inputs";
import { causeOf, HostError, HostKeyError, UnreachableError } from "../errors";
import { MACHINE_ANNOTATION } from "../plan/objects";
import { belongsTo, hasClaim, isInOtherCluster, type MachineRecord, type MachineState } from "../plan/ownership";
import { type ClusterFate, mayReset, type Refusal } from "../plan/reset";
import type { Remote } from "../runtime/remote";
import { fateSeenFrom } from "../operations/delete-cluster";
import { removeLogins } from "../os/containerd";
import { forgetsUnreachable, letGo, release, unreachableError } from "../phases/release";
import { readRemovalSettings } from "../components/removal-settings";
import { claimantOf, readMachine, writeRecord } from "../runtime/machine-record";
import { apiOf } from "./inputs";
import { leaveCluster } from "./leave";
import {
  declaredClusters,
  deletedClusters,
  isWanted,
  listingOf,
  liveClusters,
  oneAtATime,
  waitingWorkers,
} from "./this-run";

/** A Host as its state has it. */
export interface DeletedHost extends HostSettings {
  name: string;
  clusterName: string;
  machine: Machine;
}

const idOfCluster = (name: string): string | undefined =>
  [...liveClusters].find(([, { view }]) => view.name === name)?.[0] ??
  [...deletedClusters].find(([, deleted]) => deleted.name === name)?.[0];

/**
 * No node resource stands for the machine: Pulumi skips its deletion if the Cluster is renamed or replaced in the same
 * edit, or a run was killed during its join. `state` is unset if the machine cannot be read.
 */
async function leaveWithoutNode(
  remote: Remote,
  host: DeletedHost,
  clusterId: string,
  state?: MachineState,
): Promise<void> {
  const { role, name, machine, kubeletVersion } = host;
  const { view } = liveClusters.get(clusterId)!;
  const stored = await readRemovalSettings(apiOf(remote.task, clusterId, view, []), machine);
  // The release that first stored them also began to record the cluster's id.
  if (!stored && state?.membership === "member" && !state.isJoinUnfinished && !state.record?.clusterId)
    throw remote.error(
      "cannot be removed in the edit that renames or replaces its Cluster",
      "an earlier release joined it, so its drain and hooks are not known",
      "Put the node back and run `pulumi up`. Then remove it in an edit of its own.",
    );
  const settings = { ...memberSettings(nodeSettings(role, name, { host: host.host }), kubeletVersion), ...stored };
  await leaveCluster(remote, { role, machine, settings, cluster: view, clusterId, controlPlanes: [] });
}

/** For a machine that is down, rebuilt or in another cluster. Returns whether a cluster that stays still had its Node. */
async function leaveWithoutMachine(remote: Remote, host: DeletedHost): Promise<boolean> {
  const { nodeName, token } = host.machine.identity;
  for (const [id, { view }] of liveClusters) {
    if (listingOf(host.machine, id) !== "unlisted") continue;
    const node = await apiOf(remote.task, id, view, []).node(nodeName);
    if (node?.metadata.annotations?.[MACHINE_ANNOTATION] !== token) continue;
    await leaveWithoutNode(remote, host, id);
    return true;
  }
  return false;
}

/** In an `up`, the cluster has let the machine go. In a destroy, it may still hold the cluster's data and keys. */
async function giveUp(remote: Remote, host: DeletedHost, failure: HostError): Promise<void> {
  const isGone = failure instanceof UnreachableError || failure instanceof HostKeyError;
  if (isGone && (await leaveWithoutMachine(remote, host))) return;

  if (!forgetsUnreachable() && !(isGone && declaredClusters.has(host.clusterName)))
    throw unreachableError(remote, failure);
  await remote.task.warn(
    `${remote.label} was not reset: ${causeOf(failure)}. To clean it, run \`sudo sh ${CLEAN_FILE}\` there.`,
  );
}

async function fateOf(
  remote: Remote,
  { role }: DeletedHost,
  state: MachineState,
  clusterId = "",
): Promise<ClusterFate> {
  const isServed = role === "worker" && state.membership !== "none" && !deletedClusters.has(clusterId);
  const seen = isServed ? await fateSeenFrom(remote) : "running";
  return deletedClusters.get(clusterId)?.fate ?? seen;
}

async function keep(
  remote: Remote,
  host: DeletedHost,
  record: MachineRecord,
  refusal: Refusal,
  clusterId = "",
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
    waitingWorkers.set(clusterId, [...(waitingWorkers.get(clusterId) ?? []), () => deleteHost(remote, host)]);
  if (reason === "other claim") await dropClaim();
  const next = reason === "other cluster" ? "It is forgotten." : explanation.next;
  await remote.task.warn(`${remote.label} was not reset, since ${explanation.because}. ${next}`);
}

async function releaseIfProven(remote: Remote, host: DeletedHost): Promise<void> {
  const claimant = claimantOf(host.machine);
  let machine = await readMachine(remote);
  const expectedId = machine.record?.clusterId ?? idOfCluster(host.clusterName);
  const isLost = machine.record?.token !== claimant.token || isInOtherCluster(machine, expectedId);
  if (isLost && (await leaveWithoutMachine(remote, host))) return;
  if (!belongsTo(machine.record, claimant)) return;
  const clusterId = expectedId ?? machine.clusterId;
  const listing = listingOf(host.machine, clusterId);
  const removal = { action: "remove node", machine, claimant, clusterId: clusterId!, listing } as const;
  if (listing === "unlisted" && machine.membership !== "none" && mayReset(removal).isAllowed) {
    await leaveWithoutNode(remote, host, clusterId!, machine);
    machine = await readMachine(remote);
  }
  const fate = listing === "listed" ? "running" : await fateOf(remote, host, machine, clusterId);
  const verdict = mayReset({ action: "release machine", machine, claimant, clusterId: expectedId, listing, fate });
  if (!verdict.isAllowed) return keep(remote, host, machine.record!, verdict, clusterId);
  await removeLogins(remote, host.cluster);
  await release(remote, machine.record!, verdict);
}

export async function deleteHost(remote: Remote, host: DeletedHost): Promise<void> {
  const failure = await remote.probe();
  if (failure) return isWanted(host.machine) ? undefined : giveUp(remote, host, failure);
  // After a half-finished rename, two Hosts of one run stand for the machine.
  await oneAtATime(host.machine.identity.token, () => remote.exclusively(() => releaseIfProven(remote, host)));
}
