// What the rotations of the CAs and of the service account key share. Each control plane records the stage that it has
// finished, in the transaction that finishes it.
import type { ControlPlaneMember } from "../../clients/node-context";
import { takeBackupAt } from "../../components/backup/upgrade-backup";
import { backsUpFirst } from "../../config/backup";
import { readCredentialRecord, updateCredentialRecord } from "../../components/credential-record";
import { readPods } from "../../components/static-pod-rendering";
import { flagsOf } from "../../config/render/static-pod";
import { valuesOf } from "../../config/values/flags";
import { omit, unique } from "../../config/values/objects";
import { hasReached } from "../../plan/rotation";
import { onEach, together } from "../../runtime/concurrency";
import type { AcrossNodes } from "../../runtime/operation";
import { look, nonEmptyLines } from "../../runtime/reads";
import { sh } from "../../scripts/script";
import type { CredentialRecord, Rotation, Stage } from "../../stored/credentials";
import { RECORD_DIR } from "../../stored/paths";
import { changeControlPlane, type ControlPlaneChange } from "../control-plane-change";
import type { Participants, ReachedControlPlanes } from "../participants";

export type StagedKind = "ca" | "serviceAccountKey";

export interface Rotating extends ReachedControlPlanes, Participants {
  kind: StagedKind;
  /** Its stage is the furthest that any control plane had finished when this run began. */
  rotation: Rotation;
  keepsOld: boolean;
}

/** "held": by `keepOldCa`. Or else the nodes that it waits for. */
export type Outcome = "done" | "held" | string[];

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
  if (!first || !backsUpFirst(cluster)) return;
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

/** Also forgets their keys. */
export const withRotationsDone = (record: CredentialRecord, ids: string[]): CredentialRecord => ({
  ...omit(
    record,
    (["ca", "serviceAccountKey"] as const).filter((kind) => ids.includes(record[kind]?.id ?? "")),
  ),
  rotated: unique([...(record.rotated ?? []), ...ids]),
});

export const recordAsDone = (
  { controlPlanes }: Pick<ReachedControlPlanes, "controlPlanes">,
  ids: string[],
): Promise<unknown> =>
  onEach(controlPlanes, ({ remote }) => updateCredentialRecord(remote, (record) => withRotationsDone(record, ids)));
