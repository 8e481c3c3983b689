// One control plane's part in a procedure: a transaction that changes its files, and restarts static pods.
import type { ControlPlaneMember } from "../clients/node-context";
import { credentialRecordFile, readCredentialRecord, withoutEncryptionFlag } from "../components/credential-record";
import { startComponents } from "../components/static-pod-health";
import { podRecordFile, readPods, renderPods } from "../components/static-pod-rendering";
import { imageTag, restart, revised } from "../components/static-pods";
import { POD_NAMES, type PodComponent } from "../config/values/components";
import { mapValues, pick } from "../config/values/objects";
import { HostError, TransientError } from "../errors";
import { awaitServing, checkQuorum } from "../phases/serving";
import { together } from "../runtime/concurrency";
import type { Remote } from "../runtime/remote";
import { converge } from "../runtime/step";
import { type Part, transact } from "../runtime/transaction";
import type { CredentialRecord } from "../stored/credentials";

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

/**
 * The controller manager and the scheduler exit while their API server is down, and several restarts in a row would leave
 * them in minutes of back-off. One that is broken only gets a warning, since its node's update comes later and may mend it.
 */
async function endBackOff(remote: Remote): Promise<void> {
  await converge(remote, [startComponents(remote)]).catch(async (error: unknown) => {
    if (!(error instanceof HostError) || error instanceof TransientError) throw error;
    await remote.task.warn(error.message);
  });
}

/** A transaction: the control plane comes up with the files, the record and the restarts, or gets back what it had. */
export const changeControlPlane = (node: ControlPlaneMember, change: ControlPlaneChange): Promise<void> =>
  node.remote.exclusively(async () => {
    const [parts] = await together(partsOf(node, change), checkQuorum(node));
    node.remote.task.hasChanged = true;
    await transact(node.remote, change.purpose, parts);
    await awaitServing(node);
    await endBackOff(node.remote);
  });
