// Takes back a restore that was cut short before any etcd started on its data.
import type { Api } from "../../clients/kubernetes";
import { isMemberOf, type MemberStatus, probeMembers } from "../../clients/probe-members";
import { causeOf, RERUN } from "../../errors";
import { allExclusively } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { runJob } from "../../runtime/jobs";
import { countedOperation } from "../../runtime/operation";
import { begin } from "../../runtime/step";
import type { RestoreRecord } from "../../stored/restore-record";
import type { ClusterMembers } from "../participants";
import { readRestoreMember, type RestoreMember, startPods, swapDataBack } from "./member";
import { forgetRestore, readRestoreRecord } from "./record";

type Undone = RestoreMember & { record: RestoreRecord & { hasStarted: boolean } };

interface Undoing {
  api: Api;
  members: Undone[];
  /** The control planes in the program that do not answer. */
  absent: MemberStatus[];
}

/** One that missed this would come back with the backup's data. */
function checkAllAreBack({ members, absent }: Undoing): void {
  const tokens = members.flatMap(({ record }) => record.machines);
  const missing = absent.find(({ machine }) => tokens.includes(machine.identity.token));
  if (missing)
    throw missing.remote.error(
      "is down, so the restore cannot be undone",
      missing.failure && causeOf(missing.failure),
      `Bring it back or remove it, or put restore back, ${RERUN}`,
    );
}

function formerDataOf({ remote, record }: Undone): string {
  if (record.formerData && !record.hasStarted) return record.formerData;
  throw remote.error("cannot go back to its former data", undefined, `Put restore back, ${RERUN}`);
}

async function putDataBack(member: Undone): Promise<void> {
  const { remote, record } = member;
  await begin(remote, "put its former data back");
  await runJob(remote, {
    name: "restore",
    purpose: "put its former data back",
    script: swapDataBack(member, record, formerDataOf(member)),
    next: `Put restore back, ${RERUN}`,
  });
}

const nodes = ({ members }: Undoing): Undone[] => members;

const UNDO = countedOperation<Undoing>()
  .phase("check that each control plane of the restore is there", checkAllAreBack)
  .phase("check that each can go back", ({ members }) => members.forEach(formerDataOf))
  .everywhere("put the former data back", { nodes, run: putDataBack })
  .everywhere("start the control planes", { nodes, run: (member) => startPods(member) })
  .phase("forget the restore", ({ api }) => forgetRestore(api));

export async function undoRestore({ api, clusterId, cluster }: ClusterMembers): Promise<void> {
  const statuses = await probeMembers(api.controlPlanes.access, api.controlPlanes.machines);
  const present = statuses.filter(isMemberOf(clusterId));
  const absent = statuses.filter(({ machine, failure }) => failure && cluster.controlPlanes.includes(machine));
  await allExclusively(present, async () => {
    const found = await onEach(present, async (member): Promise<Undone[]> => {
      const record = await readRestoreRecord(member.remote);
      return record ? [{ ...(await readRestoreMember(member, record.id)), record }] : [];
    });
    await UNDO.run(api.task, { api, members: found.flat(), absent });
  });
}
