// A restore onto the control planes that are left.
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
import { type Source, stage, unpack } from "./archive";
import { attemptOf, checkCanRunPods, checkOthersAreDown, type Restoring } from "./checks";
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
import { isPlainSnapshot, openPlainSnapshot } from "./plain-snapshot";
import { readRestoreRecord, recordOfRestore, writeRestoreRecord } from "./record";
import { findArchive, warnOfChoice } from "./source";
import { checkHasNoQuorum, copySnapshot, findSurvivors, snapshotNewest } from "./survivor";

export type InPlace = Restoring & { first: RestoreMember; members: RestoreMember[] };

async function checkNoOtherMemberRuns({ first, members, statuses }: InPlace): Promise<void> {
  const own = nodeIps(machinesIn(members));
  const peers = [...nodeIps(machinesIn(statuses)), ...(await onEach(members, rememberedPeers)).flat()];
  await checkOthersAreDown(
    first,
    unique(peers).filter((ip) => !own.includes(ip)),
  );
}

/** What the phases after the staging must know of the data. */
interface Staged {
  revision: number;
  /** The text of the EncryptionConfiguration that came with it, if any did. */
  encryption: string;
}

async function unpackOn(
  member: RestoreMember,
  { cluster, clusterId, source }: InPlace & { source: Source },
): Promise<Staged> {
  const { remote, pods } = member;
  const running = podVersion(pods.apiServer) ?? cluster.version;
  const version = lt(cluster.version, running) ? cluster.version : running;
  const destination = { clusterId, version, etcdImageTag: imageTag(pods.etcd) };
  return stage(remote, source, async (path) => {
    if (await isPlainSnapshot(remote, path))
      return { revision: await openPlainSnapshot(member, { ...source, path }, destination), encryption: "" };
    const unpacked = await unpack(remote, path, destination);
    await checkKeys(member, unpacked);
    return { revision: unpacked.manifest.revision, encryption: unpacked.encryption };
  });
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
  { attempt, encryption = "" }: { attempt: Attempt; encryption?: string },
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

const CHECK = operation<InPlace>()
  .phase("check that no other etcd member runs", checkNoOtherMemberRuns)
  .everywhere("check that the machines can run pods", { nodes, run: checkCanRunPods });

const STOP = operation<InPlace>()
  .everywhere("record that the restore has begun", { nodes, run: recordBeginning })
  .everywhere("stop etcd and the control plane", { nodes, run: stopPods });

const BUILD = operation<InPlace & { attempt: Attempt }>().everywhere("build etcd's data beside the data in use", {
  nodes,
  run: prepareData,
});

const SWITCH = operation<InPlace & { attempt: Attempt; encryption?: string }>()
  .everywhere("swap the data, and keep the old", { nodes, run: setOldDataAside })
  .everywhere("start the control planes on it", { nodes, run: (member, { attempt }) => startPods(member, attempt) });

/** Every check and preparation comes before anything is stopped. */
export const RESTORE_FROM_FILE = CHECK.find("find the archive", async (context) => ({
  source: await findArchive(context, context.first.remote),
}))
  .find("check the archive on one control plane", async (context) => {
    const { revision, encryption } = await unpackOn(context.first, context);
    await warnOfChoice(context, context.source);
    return { attempt: attemptOf(context, context.members, revision), encryption };
  })
  .everywhere("unpack it on the others", { nodes: ({ members }) => members.slice(1), run: unpackOn })
  .include(BUILD)
  .include(STOP)
  .include(SWITCH);

/** The API is down already. The survivors stop before they are read, so that none takes a write that its copy lacks. */
export const RESTORE_FROM_SURVIVOR = operation<InPlace>()
  .phase("check that etcd has no quorum", ({ members }) => checkHasNoQuorum(members))
  .include(CHECK)
  .find("find the survivors", async (context) => ({ candidates: await findSurvivors(context, context.members) }))
  .include(STOP)
  .find("read their data, and take the newest", async (context) => {
    const newest = await snapshotNewest(context.candidates);
    return { newest, attempt: attemptOf(context, context.members, newest.revision) };
  })
  .everywhere("copy it to the others", { nodes, run: (member, { newest }) => copySnapshot(newest.member, member) })
  .include(BUILD)
  .include(SWITCH);
