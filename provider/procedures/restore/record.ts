// What a restore leaves on each control plane, so that any later run can tell how far it has come.
import type { Api } from "../../clients/kubernetes";
import { probeMembers } from "../../clients/probe-members";
import type { Restore } from "../../config/schema/backup";
import { POD_NAMES, type PodComponent } from "../../config/values/components";
import type { NodeHost } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { existingPaths, readJsonFile } from "../../runtime/reads";
import type { Remote } from "../../runtime/remote";
import { sha256, writeFile } from "../../scripts/files";
import { type Script, sh } from "../../scripts/script";
import { MANIFESTS_DIR, RESTORE_DIR, RESTORE_RECORD_FILE } from "../../stored/paths";
import { type RestoreRecord, restoreRecordSchema } from "../../stored/restore-record";

export type RestoreStage = "swapped" | "started" | "done";

/** A marker holds the token of the attempt that reached its stage. */
export const restoreMarker = (id: string, stage: RestoreStage): string =>
  `${RESTORE_DIR}/${sha256(id).slice(0, 16)}.${stage}`;
export const mark = ({ id, token }: { id: string; token: string }, stage: RestoreStage): Script =>
  writeFile({ path: restoreMarker(id, stage), content: token });

/** The kubelet ignores a name that starts with a dot. */
export const parkedForRestore = (component: PodComponent): string =>
  `${MANIFESTS_DIR}/.${POD_NAMES[component]}.yaml.restoring`;

export async function readRestoreRecord(
  remote: Remote,
): Promise<(RestoreRecord & { hasStarted: boolean }) | undefined> {
  const record = await readJsonFile(
    remote,
    RESTORE_RECORD_FILE,
    restoreRecordSchema,
    "Copy it from another control plane.",
  );
  return (
    record && { ...record, hasStarted: (await existingPaths(remote, [restoreMarker(record.id, "started")])).length > 0 }
  );
}

export const writeRestoreRecord = (record: RestoreRecord): Script =>
  writeFile({ path: RESTORE_RECORD_FILE, content: JSON.stringify(restoreRecordSchema.parse(record)), mode: "600" });

export const recordOfRestore = ({ id, from }: Restore, members: NodeHost[]): RestoreRecord => ({
  id,
  from,
  machines: members.map(({ machine }) => machine.identity.token),
});

/** Runs on each control plane that answers and has a record. */
async function onRecords(
  { controlPlanes: { access, machines } }: Api,
  scriptOf: (record: RestoreRecord) => Script,
): Promise<void> {
  const members = (await probeMembers(access, machines)).filter(({ membership }) => membership === "member");
  await onEach(members, ({ remote }) =>
    remote.exclusively(async () => {
      const record = await readRestoreRecord(remote);
      if (record) await remote.run("record how far the restore is", scriptOf(record));
    }),
  );
}

export const noteClusterIsRestored = (api: Api): Promise<void> =>
  onRecords(api, (record) => writeRestoreRecord({ ...record, isClusterDone: true }));

export const forgetRestore = (api: Api): Promise<void> => onRecords(api, () => sh`rm -f ${RESTORE_RECORD_FILE}`);
