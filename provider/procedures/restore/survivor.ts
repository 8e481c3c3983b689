// Makes the snapshot to restore from the data of the control planes that are left. It reads only copies of that data.
import { isOwnEtcdHealthy } from "../../clients/etcd";
import { HostError, RERUN } from "../../errors";
import { onEach } from "../../runtime/concurrency";
import { existingPaths } from "../../runtime/reads";
import { piecesOf, receive } from "../../runtime/transfer";
import { sh } from "../../scripts/script";
import { SNAPSHOT } from "../../stored/archive";
import { checkRoom, emptyWorkDir, UNPACKED_DIR } from "./archive";
import { labelOf, type RestoreContext } from "./checks";
import { etcdOf, type RestoreMember } from "./member";
import { readRestoreRecord } from "./record";
import { headerField, inScratchEtcd } from "./scratch";
import { isCalled } from "./source";
import { newestOf, type SurvivorData } from "./survivor-rules";

const SNAPSHOT_FILE = `${UNPACKED_DIR}/${SNAPSHOT}`;
const NAME_ANOTHER = `To leave its data out, give restore.from.survivor the name of another control plane.`;

export async function checkHasNoQuorum(members: RestoreMember[]): Promise<void> {
  await onEach(members, async (member) => {
    if (await isOwnEtcdHealthy(member))
      throw member.remote.error(
        "needs no restore from a survivor",
        "its etcd has quorum",
        `Nothing was changed. Take restore out, replace any control plane that is dead, ${RERUN}`,
      );
  });
}

/** The member's own data, which an earlier try may have set aside already. */
async function dataFolderOf(member: RestoreMember): Promise<string | undefined> {
  const { dataDir } = etcdOf(member);
  const record = await readRestoreRecord(member.remote);
  const aside = record?.formerData && !record.hasStarted ? [`${dataDir}/${record.formerData}`] : [];
  const [folder = `${dataDir}/member`] = await existingPaths(member.remote, [...aside, `${dataDir}/member`]);
  return (await existingPaths(member.remote, [`${folder}/snap/db`])).length > 0 ? folder : undefined;
}

export const noSurvivorError = (context: RestoreContext, because: string): HostError =>
  new HostError(labelOf(context), {
    problem: "has no survivor to restore from",
    because,
    next: `Nothing was changed. Start a control plane that has the data, or correct restore.from, ${RERUN} For a new cluster, remove restore.`,
  });

export interface Survivor {
  member: RestoreMember;
  folder: string;
}

/** The members whose data counts. Each has room for the work. */
export async function findSurvivors(context: RestoreContext, members: RestoreMember[]): Promise<Survivor[]> {
  const { survivor } = context.restore.from;
  const named = members.filter(({ machine }) => typeof survivor !== "string" || isCalled(machine, survivor));
  const found = await onEach(named, async (member) => {
    const folder = await dataFolderOf(member);
    return folder ? [{ member, folder }] : [];
  });
  const survivors = found.flat();
  const namesOf = (some: RestoreMember[]): string => some.map(({ machine }) => machine.name).join(", ");
  if (named.length === 0)
    throw noSurvivorError(context, `"${survivor}" is not among the control planes that answer: ${namesOf(members)}`);
  if (survivors.length === 0) throw noSurvivorError(context, `etcd has no data on ${namesOf(named)}`);
  const sizes = await onEach(survivors, ({ member, folder }) =>
    member.remote.run("measure etcd's data", sh`du -sB1 ${folder} | cut -f 1`),
  );
  // The copy, a stand-in for every second control plane, and the snapshot.
  const copies = 2 + Math.max(1, Math.floor(context.known.length / 2));
  await onEach(members, async ({ remote }) => {
    await emptyWorkDir(remote);
    await checkRoom(remote, Math.max(...sizes.map(Number)) * copies);
  });
  return survivors;
}

async function snapshotOf({ member, folder }: Survivor): Promise<Survivor & SurvivorData> {
  const purpose = "read its etcd's data";
  const next = `That data is as it was. ${NAME_ANOTHER} Or restore an archive.`;
  const call = sh`snapshot_survivor ${folder} ${etcdOf(member).url} ${SNAPSHOT_FILE}`;
  const seen = await inScratchEtcd(member, { purpose, next, call }, ["log-end"]);
  const [etcdClusterId, revision] = (["cluster_id", "revision"] as const).map((field) =>
    headerField(seen["header.json"], field),
  );
  const [lastIndex, lastTerm] = seen["log-end"].match(/\d+/g) ?? [];
  if (!etcdClusterId || !revision || !lastTerm)
    throw member.remote.error(`cannot ${purpose}`, "etcd's answer could not be read", "Run `pulumi up` again.");
  return {
    member,
    folder,
    etcdClusterId,
    revision: Number(revision),
    lastIndex: Number(lastIndex),
    lastTerm: Number(lastTerm),
  };
}

/** One survivor that cannot be read fails this, since it may be the newest. */
export async function snapshotNewest(survivors: Survivor[]): Promise<Survivor & SurvivorData> {
  const newest = newestOf(await onEach(survivors, snapshotOf));
  const { remote } = newest.member;
  await remote.task.warn(`etcd is rebuilt from the data of ${remote.label}, at revision ${newest.revision}.`);
  return newest;
}

export async function copySnapshot(from: RestoreMember, to: RestoreMember): Promise<void> {
  if (from === to) return;
  await to.remote.task.report(`${to.remote.label}: receive the data of ${from.remote.label}`);
  await receive(to.remote, SNAPSHOT_FILE, piecesOf(from.remote, SNAPSHOT_FILE));
}
