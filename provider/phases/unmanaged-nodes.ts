// Compares a cluster's Nodes with all those that the program lists.
import { isSameMachine, type Machine } from "../config/machine";
import { causeOf, RERUN } from "../errors";
import { isMarked, isReady, type KubeNode, MACHINE_ANNOTATION } from "../plan/objects";
import { hasClaim, withAdoptionEnded } from "../plan/ownership";
import { remoteOf } from "../runtime/access";
import { isKubeletDead } from "../clients/liveness";
import { readMachine, writeRecord } from "../runtime/machine-record";
import { onEach } from "../runtime/step";
import type { Api } from "../clients/kubernetes";

async function unlistedNodes(api: Api, names: string[]): Promise<KubeNode[]> {
  const listed = new Set(names);
  return (await api.nodes()).filter(({ metadata }) => !listed.has(metadata.name));
}

/** From here on, `newcomers` are changed and reset like any other machine. */
export async function finishAdoption(api: Api, names: string[], newcomers: Machine[]): Promise<void> {
  const { label, access } = api.controlPlanes;
  const others = await unlistedNodes(api, names);
  const unlisted = others.map((node) => `${node.metadata.name}${isReady(node) ? "" : " (not Ready)"}`);
  // A former stack's mark would have them count against this one's budgets.
  for (const { metadata } of others.filter(isMarked))
    await api.changeNode(metadata.name, () => ({ metadata: { annotations: { [MACHINE_ANNOTATION]: null } } }));
  if (unlisted.length > 0)
    await access.task.warn(
      `${label}: the program does not list these Nodes, which are left alone: ${unlisted.join(", ")}.`,
    );
  await onEach(newcomers, async (machine) => {
    const remote = remoteOf(access, machine);
    const failure = await remote.probe();
    if (failure)
      throw remote.error(
        "cannot finish its adoption",
        causeOf(failure),
        `Bring it back, or take it out of the program, ${RERUN}`,
      );
  });
  const finish = async (machine: Machine): Promise<void> => {
    const remote = remoteOf(access, machine);
    await remote.exclusively(async () => {
      const { record } = await readMachine(remote);
      if (hasClaim(record, machine.hostId) && record.adoption)
        await writeRecord(remote, { ...withAdoptionEnded(record), adoptedFrom: record.adoption });
    });
  };
  // Those with the data go last, so that a destroy after an interruption cannot take it.
  const isControlPlane = (machine: Machine): boolean =>
    api.controlPlanes.machines.some((other) => isSameMachine(other, machine));
  await onEach(
    newcomers.filter((machine) => !isControlPlane(machine)),
    finish,
  );
  await onEach(newcomers.filter(isControlPlane), finish);
}

/** A restore brings back the Nodes of machines that were removed after its backup. Returns whether there were any. */
export async function deleteStaleNodes(api: Api, names: string[]): Promise<boolean> {
  const removed = await onEach((await unlistedNodes(api, names)).filter(isMarked), async (node) => {
    if (!(await isKubeletDead(api, node))) return false;
    await api.delete(`/api/v1/nodes/${node.metadata.name}`, node.metadata.uid);
    return true;
  });
  return removed.includes(true);
}
