// One control plane's part in a change of the credentials that all of them share.
import { Api } from "../clients/kubernetes";
import type { ControlPlaneMember } from "../clients/node-context";
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { credentialRecordFile, readCredentialRecord, withoutEncryptionFlag } from "../components/credential-record";
import { checkNoManifestCopies } from "../components/manifest-copies";
import { podRecordFile, readPods, renderPods } from "../components/static-pod-rendering";
import { imageTag, restart, revised } from "../components/static-pods";
import type { Machine } from "../config/machine";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { POD_NAMES, type PodComponent } from "../config/values/components";
import { mapValues, pick } from "../config/values/objects";
import { causeOf, HostError, RERUN } from "../errors";
import type { NodeHost } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import { converge } from "../runtime/step";
import { type Part, transact, undoInterrupted } from "../runtime/transaction";
import type { CredentialRecord } from "../stored/credentials";
import { awaitServing, checkQuorum } from "./serving";
import { checkAllAreListed } from "./upgrade-checks";

export interface ClusterMembers {
  api: Api;
  clusterId: string;
  cluster: ClusterForControlPlane & { controlPlanes: Machine[] };
}

export interface Reached extends ClusterMembers {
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
export async function reachControlPlanes({ api, clusterId, cluster }: ClusterMembers): Promise<Reached> {
  const statuses = await probeMembers(api.controlPlanes.access, api.controlPlanes.machines);
  const controlPlanes = await onEach(statuses.filter(isMemberOf(clusterId)), async ({ remote, machine }) => {
    await remote.exclusively(() => converge(remote, [undoInterrupted(remote)]));
    return controlPlaneOf({ api, clusterId, cluster }, { remote, machine });
  });
  return { api, clusterId, cluster, controlPlanes, failures: statuses.flatMap(({ failure }) => failure ?? []) };
}

export const recordsOf = ({ controlPlanes }: Pick<Reached, "controlPlanes">): Promise<CredentialRecord[]> =>
  onEach(controlPlanes, ({ remote }) => readCredentialRecord(remote));

/** A control plane that missed a step could not read the data, or be trusted by the others. */
export function checkAllAreUp({ api, cluster, failures: [failure] }: Reached, action: string): void {
  const [paused] = api.task.run.declared.pausedControlPlanes.get(cluster.name) ?? [];
  const because = failure ? `${failure.where} is down (${causeOf(failure)})` : paused && `${paused} is paused`;
  if (because)
    throw new HostError(api.controlPlanes.label, {
      problem: `cannot ${action}`,
      because,
      next: `That needs every control plane. Bring it back or remove it, ${RERUN}`,
    });
}

export async function checkAllTakePart(reached: Reached, action: string): Promise<void> {
  const { api, controlPlanes } = reached;
  checkAllAreUp(reached, action);
  await together(
    checkAllAreListed(api, `cannot ${action}`),
    onEach(controlPlanes, ({ remote }) => checkNoManifestCopies(remote)),
  );
}

export interface ControlPlaneChange extends Pick<Part, "files" | "alters" | "apply"> {
  /** A verb phrase, such as "trust the new CAs". */
  purpose: string;
  /** The fields of its credential record that change. */
  record: CredentialRecord;
  restarts: PodComponent[];
}

async function partsOf({ remote, machine }: ControlPlaneMember, change: ControlPlaneChange): Promise<Part[]> {
  const [{ record, live }, before] = await together(readPods(remote), readCredentialRecord(remote));
  if (!record || !live.apiServer)
    throw remote.error(
      `cannot ${change.purpose}`,
      "its API server's manifest, or the record of its static pods, is missing",
      "Take the edit back, and run `pulumi up --refresh` first.",
    );
  const credentials = { ...before, ...change.record };
  // A file of the user's own that we have taken over must not come back into use, since it lacks our key.
  const podSettings =
    "isEncrypting" in change.record ? mapValues(record.podSettings, withoutEncryptionFlag) : record.podSettings;
  const spec = { configuration: record.configuration, podSettings };
  const rendered = await renderPods(remote, "kubeadm", machine.identity, spec, { ...record, live, credentials });
  const restarted = rendered.pods.filter(({ component }) => change.restarts.includes(component));
  const ahead = restarted.find(({ pod, live: running }) => running && imageTag(running) !== imageTag(pod));
  if (ahead)
    throw remote.error(
      `cannot ${change.purpose}`,
      `its ${POD_NAMES[ahead.component]} runs ${imageTag(ahead.live)}, as after an upgrade that did not finish`,
      "Take this edit back, and finish the upgrade first.",
    );
  const owned = { ...record.owned, ...pick(rendered.record.owned, change.restarts) };
  return [
    {
      action: change.purpose,
      files: [...(change.files ?? []), credentialRecordFile(credentials), podRecordFile({ ...rendered.record, owned })],
      alters: change.alters,
      apply: change.apply,
    },
    ...restarted.map((pod) => ({ ...restart(remote, revised(pod), live.apiServer), action: undefined })),
  ];
}

/** A transaction: the control plane comes up with the files, the record and the restarts, or gets back what it had. */
export const changeControlPlane = (node: ControlPlaneMember, change: ControlPlaneChange): Promise<void> =>
  node.remote.exclusively(async () => {
    const [parts] = await together(partsOf(node, change), checkQuorum(node));
    node.remote.task.hasChanged = true;
    await transact(node.remote, change.purpose, parts);
    await awaitServing(node);
  });
