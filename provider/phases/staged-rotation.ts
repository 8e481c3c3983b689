// What the rotations of the CAs and of the service account key share. Each control plane records the stage that it has
// finished, in the transaction that finishes it.
import { Api } from "../clients/kubernetes";
import type { ControlPlaneMember } from "../clients/node-context";
import { takeBackupAt } from "../components/backup/upgrade-backup";
import { readCredentialRecord, updateCredentialRecord } from "../components/credential-record";
import { readPods } from "../components/static-pod-rendering";
import { flagsOf } from "../config/render/static-pod";
import { milliseconds, seconds } from "../config/values/duration";
import { valuesOf } from "../config/values/flags";
import { omit, unique } from "../config/values/objects";
import { RERUN } from "../errors";
import { isNetworkPending, isReady, isSilent } from "../plan/objects";
import { hasReached } from "../plan/rotation";
import type { NodeHost } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import type { AcrossNodes } from "../runtime/operation";
import { explained, restartKubelet } from "../runtime/probes";
import { look, nonEmptyLines } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { converge } from "../runtime/step";
import { type Part, undoInterrupted } from "../runtime/transaction";
import { pollUntil } from "../runtime/waiting";
import { sh } from "../scripts/script";
import type { Rotation, Stage } from "../stored/credentials";
import { RECORD_DIR } from "../stored/paths";
import { changeControlPlane, type ControlPlaneChange, type Reached } from "./control-plane-change";
import { findWorkers, rollWorkers, type Worker } from "./declared-workers";
import { freshnessTest } from "./serving";

export type StagedKind = "ca" | "serviceAccountKey";

export interface Rotating extends Reached {
  kind: StagedKind;
  /** Its stage is the furthest that any control plane had finished when this run began. */
  rotation: Rotation;
  keepsOld: boolean;
  /** Those that answer, and are not paused. */
  workers: Worker[];
  /** The nodes that cannot take part, in words. */
  absentees: string[];
}

/** "held": by `keepOldCa`. Or else the nodes that it waits for. */
export type Outcome = "done" | "held" | string[];

export async function findParticipants(
  { api, cluster, clusterId, controlPlanes }: Reached,
  { ignoresSilent = false } = {},
): Promise<Pick<Rotating, "workers" | "absentees">> {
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

/** Whether to stop before the old credential is dropped. Once a control plane has dropped it, there is no way back. */
export const stopsEarly = ({ rotation, keepsOld, absentees }: Rotating): boolean =>
  !hasReached(rotation, "drop") && (keepsOld || absentees.length > 0);

export function outcomeOf(rotating: Rotating): Outcome {
  if (rotating.absentees.length > 0) return rotating.absentees;
  return stopsEarly(rotating) ? "held" : "done";
}

/** One stage, on one control plane after another. */
export const stageOnControlPlanes = (
  stage: Stage,
  changeOf: (node: ControlPlaneMember, rotation: Rotation) => Omit<ControlPlaneChange, "record">,
): AcrossNodes<Rotating, ControlPlaneMember> => ({
  nodes: ({ controlPlanes }) => controlPlanes,
  isDone: async ({ remote }, { kind }) => hasReached((await readCredentialRecord(remote))[kind], stage),
  run: (node, { kind, rotation }) =>
    changeControlPlane(node, { ...changeOf(node, rotation), record: { [kind]: { ...rotation, stage } } }),
});

/** One run may take five backups, for an upgrade and two rotations, and must prune none of them. */
export async function backUp(
  { controlPlanes: [first], cluster, rotation }: Rotating,
  when: "before" | "after",
): Promise<void> {
  if (!first || cluster.etcd.external) return;
  await first.remote.exclusively(() =>
    takeBackupAt(first, cluster.backup, { id: `${rotation.id}-${when}`, when: `${when} the rotation`, spare: 4 }),
  );
}

/** Refuses files that the program supplies, which its next update would put back, and flags that name other files. */
export async function checkAreKubeadms(
  { remote }: ControlPlaneMember,
  kind: StagedKind,
  flags: Record<string, string>,
  paths: string[],
): Promise<void> {
  const [{ live }, supplied] = await together(
    readPods(remote),
    look(remote, sh`cut -d ' ' -f 2- ${RECORD_DIR}/files/*.entry`),
  );
  const own = paths.find((path) => nonEmptyLines(supplied).includes(path));
  const [moved] =
    Object.entries(flags).find(
      ([name, path]) => live.apiServer && valuesOf(flagsOf(live.apiServer), name).join() !== path,
    ) ?? [];
  const because = own
    ? `the program supplies ${own} in files`
    : moved && `its API server's --${moved} is not kubeadm's`;
  if (because)
    throw remote.error(
      `cannot take rotate.${kind}`,
      because,
      "Nothing was changed. Remove the value, and rotate that credential the way that it was made.",
    );
}

/** Records that a rotation is done, and forgets its keys. */
export const recordAsDone = ({ controlPlanes }: Pick<Reached, "controlPlanes">, ids: string[]): Promise<unknown> =>
  onEach(controlPlanes, ({ remote }) =>
    updateCredentialRecord(remote, (record) => ({
      ...omit(
        record,
        (["ca", "serviceAccountKey"] as const).filter((kind) => ids.includes(record[kind]?.id ?? "")),
      ),
      rotated: unique([...(record.rotated ?? []), ...ids]),
    })),
  );

export const kubeletRestart = (remote: Remote): Part => ({
  apply: explained(restartKubelet(undefined, seconds(remote.task.timeouts.retry))),
  undo: restartKubelet(undefined, seconds(remote.task.timeouts.retry)),
});

/** Fails unless the kubelet has reported to the API since it last started. */
export async function awaitReport(api: Api, node: NodeHost): Promise<void> {
  const isFresh = await freshnessTest(node);
  const silence = async (): Promise<string | undefined> => {
    const found = await api.node(node.machine.identity.nodeName);
    return !found || (isFresh(found) && (isReady(found) || isNetworkPending(found)))
      ? undefined
      : "its kubelet has not reported as Ready since it started";
  };
  const obstacle = await pollUntil(api.task, milliseconds(api.task.timeouts.retry), silence);
  if (obstacle) throw node.remote.error("did not come back", obstacle, `See \`journalctl -u kubelet\` there, ${RERUN}`);
}

/** Runs on the control planes one at a time, and then on the workers within their pools' budgets. */
export async function rollNodes(
  { controlPlanes, workers }: { controlPlanes: NodeHost[]; workers: Worker[] },
  disturb: (node: NodeHost) => Promise<unknown>,
): Promise<void> {
  const locked = (node: NodeHost): Promise<unknown> =>
    node.remote.exclusively(async () => {
      await converge(node.remote, [undoInterrupted(node.remote)]);
      await disturb(node);
    });
  for (const node of controlPlanes) await locked(node);
  await rollWorkers(workers, locked);
}
