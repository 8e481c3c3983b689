// The row of a restore.
import { Api } from "../../clients/kubernetes";
import { dueRestore } from "../../config/cluster-inputs";
import type { Restore } from "../../config/schema/backup";
import { keepOnlyAdmin } from "../../phases/revocation";
import { type Action, disrupts } from "../../plan/actions";
import { touches } from "../../plan/changes";
import { firstAdminOf } from "../../stored/state-migrations";
import { type Asked, type Edit, NODE_WORK, type Procedure, type Unfinished } from "../procedure";
import { observeControlPlanes, type ObservedControlPlane } from "../under-way";
import { restoreCluster } from "./restore";
import { undoRestore } from "./undo";
import { restoreWords } from "./words";

function restoring(restore: Restore): Action {
  const { action, loss } = restoreWords(restore);
  return disrupts(action, { interrupts: "all", isRollback: true, loss });
}

/** The restore that has not ended. A record that only some of its machines have is left over, or had yet to stop anything. */
export function unfinishedRestore(controlPlanes: ObservedControlPlane[]): ObservedControlPlane["restore"] {
  const records = controlPlanes.flatMap(({ restore }) => restore ?? []);
  const lacking = controlPlanes.filter(({ restore }) => !restore).map(({ machine }) => machine.identity.token);
  const current = records.filter(({ machines }) => !machines.some((token) => lacking.includes(token)));
  const [first] = current;
  const own = current.filter(({ id }) => id === first?.id);
  return (
    first && {
      ...first,
      formerData: current.every(({ formerData }) => formerData) ? first.formerData : undefined,
      hasStarted: current.some(({ hasStarted }) => hasStarted),
      isClusterDone: own.length === current.length && own.some(({ isClusterDone }) => isClusterDone),
    }
  );
}

function underWay(
  controlPlanes: ObservedControlPlane[],
  { restore: asked }: Asked,
  edit?: Edit,
): Unfinished | undefined {
  const record = unfinishedRestore(controlPlanes);
  // The control planes that did an old restore may all have been replaced since, so the state has a say too.
  const isDue = !!asked && (!edit || !!dueRestore(edit.olds, edit.news));
  const isNew = isDue && !controlPlanes.some(({ hasDoneAskedRestore }) => hasDoneAskedRestore);
  if (!record) {
    const isStopped =
      controlPlanes.some(({ isStoppedByRestore }) => isStoppedByRestore) &&
      !controlPlanes.some(({ hasEtcdPod }) => hasEtcdPod);
    const missingEdit = isNew ? undefined : "Give the Cluster the restore that it had, or one with a new id";
    return isStopped ? { problem: "a restore has stopped the control planes", goesWith: [], missingEdit } : undefined;
  }
  const { id, from, hasStarted, formerData, isClusterDone } = record;
  const mayGoOn = isNew || asked?.id === id || (!hasStarted && !!formerData);
  return {
    problem: `the restore "${id}" is unfinished`,
    goesWith: isClusterDone ? [...NODE_WORK, "rename"] : [],
    isAtRest: isClusterDone,
    missingEdit: mayGoOn ? undefined : `Give the Cluster restore: ${JSON.stringify({ id, from })}`,
  };
}

export const RESTORE: Procedure = {
  id: "restore",
  due({ olds, news, changed }, isNeeded) {
    const restore = (olds.members || touches(changed, "restore.id")) && dueRestore(olds, news);
    if (restore) return [restoring(restore)];
    return [
      isNeeded &&
        disrupts("undo the restore that was cut short, and start the control planes on the data that they had", {
          interrupts: "all",
        }),
    ];
  },
  underWay,
  async run(run) {
    const { api, clusterId, cluster, before, observed } = run;
    const { access, machines: known } = api.controlPlanes;
    const restore = dueRestore(before ?? {}, cluster);
    if (!restore) {
      const record = unfinishedRestore(await observeControlPlanes(access, cluster, [], known));
      return record && !record.isClusterDone ? undoRestore(run) : undefined;
    }
    const through = await restoreCluster({ access, cluster, clusterId, known, restore });
    await keepOnlyAdmin(Api.through(access, cluster.name, through), observed.adminUser ?? firstAdminOf(clusterId));
    return { observed: { restores: [...(observed.restores ?? []), restore.id] }, through, isRestored: true };
  },
};
