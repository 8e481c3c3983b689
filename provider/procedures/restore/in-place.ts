// A restore onto the surviving control planes. Every check and preparation comes before anything is stopped.
import lt from "semver/functions/lt";
import { rememberedPeers } from "../../clients/etcd";
import { imageTag, podVersion } from "../../components/static-pods";
import { nodeIps } from "../../config/machine";
import { unique } from "../../config/values/objects";
import { machinesIn } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { runJob } from "../../runtime/jobs";
import { operation } from "../../runtime/operation";
import { begin } from "../../runtime/step";
import { lines } from "../../scripts/script";
import { findArchive, type Source, stageArchive, type Unpacked } from "./archive";
import { attemptOf, checkOthersAreDown, labelOf, type Restoring } from "./checks";
import {
  addArchivedKeys,
  type Attempt,
  buildData,
  checkKeys,
  type RestoreMember,
  startPods,
  stopPods,
  swapData,
} from "./member";
import { readRestoreRecord, recordOfRestore, writeRestoreRecord } from "./record";

export type InPlace = Restoring & { first: RestoreMember; members: RestoreMember[] };

async function checkNoOtherMemberRuns({ first, members, statuses }: InPlace): Promise<void> {
  const own = nodeIps(machinesIn(members));
  const peers = [...nodeIps(machinesIn(statuses)), ...(await onEach(members, rememberedPeers)).flat()];
  await checkOthersAreDown(
    first,
    unique(peers).filter((ip) => !own.includes(ip)),
  );
}

async function unpackOn(
  member: RestoreMember,
  { cluster, clusterId, source }: InPlace & { source: Source },
): Promise<Unpacked> {
  const { apiServer, etcd } = member.pods;
  const running = podVersion(apiServer) ?? cluster.version;
  const version = lt(cluster.version, running) ? cluster.version : running;
  const unpacked = await stageArchive(member.remote, source, { clusterId, version, etcdImageTag: imageTag(etcd) });
  await checkKeys(member, unpacked);
  return unpacked;
}

async function prepareData(member: RestoreMember, { attempt }: { attempt: Attempt }): Promise<void> {
  await member.remote.task.report(`${member.remote.label}: prepare the restored data`);
  await runJob(member.remote, {
    name: "restore",
    purpose: "prepare the restored data",
    script: buildData(member, attempt),
  });
}

async function setOldDataAside(
  member: RestoreMember,
  { attempt, encryption }: { attempt: Attempt; encryption: string },
): Promise<void> {
  const { formerData } = (await readRestoreRecord(member.remote)) ?? {};
  await begin(member.remote, "set the old data aside");
  await runJob(member.remote, {
    name: "restore",
    purpose: "set the old data aside",
    script: lines([await addArchivedKeys(member, encryption), swapData(member, attempt, formerData)]),
  });
}

/** A restore that another cuts short hands on its way back, unless it has already started on its own data. */
async function recordBeginning({ remote }: RestoreMember, { restore, members }: InPlace): Promise<void> {
  const earlier = await readRestoreRecord(remote);
  const fresh = `before-restore-${new Date(remote.task.run.now()).toISOString().replace(/[-:]|\.\d+/g, "")}`;
  const handedOn = earlier?.hasStarted ? undefined : earlier?.formerData;
  const formerData = earlier && !earlier.isClusterDone ? handedOn : fresh;
  remote.task.hasChanged = true;
  await remote.run("record the restore", writeRestoreRecord({ ...recordOfRestore(restore, members), formerData }));
}

const nodes = ({ members }: InPlace): RestoreMember[] => members;

export const RESTORE_IN_PLACE = operation<InPlace>()
  .phase("check that no other etcd member runs", checkNoOtherMemberRuns)
  .find("find the archive", async (context) => ({
    source: await findArchive(labelOf(context), context.restore.from, context.statuses),
  }))
  .find("check the archive on one control plane", async (context) => {
    const unpacked = await unpackOn(context.first, context);
    return { attempt: attemptOf(context, context.members, unpacked), encryption: unpacked.encryption };
  })
  .everywhere("unpack it on the others", { nodes: ({ members }) => members.slice(1), run: unpackOn })
  .everywhere("build etcd's data beside the data in use", { nodes, run: prepareData })
  .everywhere("record that the restore has begun", { nodes, run: recordBeginning })
  .everywhere("stop etcd and the control plane", { nodes, run: stopPods })
  .everywhere("swap the data, and keep the old", { nodes, run: setOldDataAside })
  .everywhere("start the control planes on it", { nodes, run: (member, { attempt }) => startPods(member, attempt) });
