// Which nodes take part in a procedure, and what a node that is down means for it.
import type { Api } from "../clients/kubernetes";
import type { ControlPlaneMember } from "../clients/node-context";
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { readCredentialRecord } from "../components/credential-record";
import { checkNoManifestCopies } from "../components/manifest-copies";
import { readPods } from "../components/static-pod-rendering";
import { podVersion } from "../components/static-pods";
import { isSameMachine, type Machine } from "../config/machine";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { CONTROL_PLANE_LABEL } from "../config/settings";
import { causeOf, HostError, RERUN } from "../errors";
import { SEPARATELY } from "../plan/cluster-change";
import { isMarked, isSilent } from "../plan/objects";
import type { NodeHost } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import { undoCutTransaction } from "../runtime/transaction";
import type { CredentialRecord } from "../stored/credentials";
import { findWorkers, type Worker } from "./workers";

export interface ClusterMembers {
  api: Api;
  clusterId: string;
  cluster: ClusterForControlPlane & { controlPlanes: Machine[] };
}

export interface ReachedControlPlanes extends ClusterMembers {
  controlPlanes: ControlPlaneMember[];
  /** Of the control planes that do not answer. */
  failures: HostError[];
}

export const controlPlaneOf = (members: ClusterMembers, { remote, machine }: NodeHost): ControlPlaneMember => ({
  ...members,
  remote,
  machine,
  role: "controlPlane",
  declared: members.cluster.controlPlanes,
});

/** Also undoes any change that a power cut has left halfway, so that the files say what each control plane runs with. */
export async function reachControlPlanes({ api, clusterId, cluster }: ClusterMembers): Promise<ReachedControlPlanes> {
  const statuses = await probeMembers(api.controlPlanes.access, api.controlPlanes.machines);
  const controlPlanes = await onEach(statuses.filter(isMemberOf(clusterId)), async ({ remote, machine }) => {
    await undoCutTransaction(remote);
    return controlPlaneOf({ api, clusterId, cluster }, { remote, machine });
  });
  return { api, clusterId, cluster, controlPlanes, failures: statuses.flatMap(({ failure }) => failure ?? []) };
}

export const recordsOf = ({
  controlPlanes,
}: Pick<ReachedControlPlanes, "controlPlanes">): Promise<CredentialRecord[]> =>
  onEach(controlPlanes, ({ remote }) => readCredentialRecord(remote));

/** A control plane that missed a step could not read the data, or be trusted by the others. */
export function checkAllAreUp({ api, cluster, failures: [failure] }: ReachedControlPlanes, action: string): void {
  const [paused] = api.task.run.declared.pausedControlPlanes.get(cluster.name) ?? [];
  const because = failure ? `${failure.where} is down (${causeOf(failure)})` : paused && `${paused} is paused`;
  if (because)
    throw new HostError(api.controlPlanes.label, {
      problem: `cannot ${action}`,
      because,
      next: `That needs every control plane. Bring it back or remove it, ${RERUN}`,
    });
}

export async function checkAllTakePart(reached: ReachedControlPlanes, action: string): Promise<void> {
  const { api, controlPlanes } = reached;
  checkAllAreUp(reached, action);
  await together(
    checkAllAreListed(api, `cannot ${action}`),
    onEach(controlPlanes, ({ remote }) => checkNoManifestCopies(remote)),
  );
}

/** The Host of a control plane that leaves is being deleted, and so has not been given the new software. */
export function checkNoneLeaves(
  { controlPlanes: { label, machines } }: Api,
  declared: Machine[],
  problem: string,
  otherwise?: (leaver: Machine, members: Machine[]) => string,
): void {
  const leaver = machines.find((member) => !declared.some((other) => isSameMachine(member, other)));
  if (!leaver) return;
  const next = otherwise ? `${SEPARATELY} ${otherwise(leaver, machines)}` : SEPARATELY;
  throw new HostError(label, { problem: `${problem} while ${leaver.name} leaves`, next });
}

/** A change to all control planes would leave behind one that the program does not list. */
export async function checkAllAreListed(api: Api, problem: string): Promise<void> {
  const unlisted = (await api.nodes()).find(
    (node) =>
      CONTROL_PLANE_LABEL in (node.metadata.labels ?? {}) &&
      !isMarked(node) &&
      !isSilent(node) &&
      !api.controlPlanes.machines.some(({ identity }) => identity.nodeName === node.metadata.name),
  );
  if (unlisted)
    throw new HostError(api.controlPlanes.label, {
      problem,
      because: `the program does not list its control plane ${unlisted.metadata.name}`,
      next: "Take the edit back, and adopt that machine first.",
    });
}

export interface Participants {
  /** Those that answer, and are not paused. */
  workers: Worker[];
  /** The nodes that cannot take part, in words. */
  absentees: string[];
}

export async function findParticipants(
  { api, cluster, clusterId, controlPlanes }: ReachedControlPlanes,
  { ignoresSilent = false } = {},
): Promise<Participants> {
  const { workers, silent } = await findWorkers(api.task, cluster.name, clusterId);
  const reached = new Set([...controlPlanes, ...workers].map(({ machine }) => machine.identity.nodeName));
  const declared = silent.map(
    (name) => api.task.run.declared.hostsOf(cluster.name).get(name)?.machine?.identity.nodeName,
  );
  const unlisted = (await api.nodes())
    .filter((node) => !ignoresSilent || !isSilent(node))
    .map(({ metadata }) => metadata.name)
    .filter((name) => !reached.has(name) && !declared.includes(name));
  return {
    workers: workers.filter(({ isPaused }) => !isPaused),
    absentees: [
      ...silent.map((name) => `${name} cannot be reached`),
      ...workers.filter(({ isPaused }) => isPaused).map(({ machine }) => `${machine.name} is paused`),
      ...unlisted.map((name) => `the program lists no running machine for the Node ${name}`),
    ],
  };
}

/** Until the upgrade, the machines run an older kubeadm, which refuses a newer version in its configuration. */
export async function asRunning({ api, clusterId, cluster }: ClusterMembers): Promise<ClusterMembers> {
  const { live } = await readPods((await api.readyControlPlane()).remote);
  return { api, clusterId, cluster: { ...cluster, version: podVersion(live.apiServer) ?? cluster.version } };
}
