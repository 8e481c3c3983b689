// A restore onto the control planes that are left.
import lt from "semver/functions/lt";
import { nodeIps } from "../config/machine";
import { unique } from "../config/values/objects";
import { runJob } from "../runtime/jobs";
import { imageTag, podVersion } from "../components/static-pods";
import { rememberedPeers } from "../clients/etcd";
import type { MemberStatus } from "../clients/probe-members";
import { begin, onEach } from "../runtime/step";
import { findArchive, stageArchive, type Unpacked } from "../components/backup/archive";
import { type Attempt, buildData, checkKeys, type RestoreMember, stopPods, swapData } from "../phases/restore-member";
import { attemptOf, checkOthersAreDown, labelOf, type RestoreContext } from "../phases/restore-checks";

/** All that can fail comes before anything stops. */
export async function rollBack(
  context: RestoreContext,
  members: RestoreMember[],
  statuses: MemberStatus[],
): Promise<Attempt> {
  const { restore, cluster, clusterId } = context;
  const [first, ...rest] = members as [RestoreMember, ...RestoreMember[]];
  const own = nodeIps(members.map(({ machine }) => machine));
  const peers = [
    ...nodeIps(statuses.map(({ machine }) => machine)),
    ...(await onEach(members, rememberedPeers)).flat(),
  ];
  await checkOthersAreDown(
    first,
    unique(peers).filter((ip) => !own.includes(ip)),
  );

  const source = await findArchive(labelOf(context), restore.from, statuses);
  const stage = async (member: RestoreMember): Promise<Unpacked> => {
    const { apiServer, etcd } = member.pods;
    const running = podVersion(apiServer) ?? cluster.version;
    const version = lt(cluster.version, running) ? cluster.version : running;
    const unpacked = await stageArchive(member.remote, source, { clusterId, version, etcdImageTag: imageTag(etcd) });
    await checkKeys(member, unpacked);
    return unpacked;
  };
  const attempt = attemptOf(context, members, await stage(first));
  await onEach(rest, stage);
  await onEach(members, async (member) => {
    await member.remote.task.report(`${member.remote.label}: prepare the restored data`);
    await runJob(member.remote, {
      name: "restore",
      purpose: "prepare the restored data",
      script: buildData(member, attempt),
    });
  });
  await onEach(members, stopPods);
  await onEach(members, async (member) => {
    await begin(member.remote, "set the old data aside");
    await runJob(member.remote, {
      name: "restore",
      purpose: "set the old data aside",
      script: swapData(member, attempt),
    });
  });
  return attempt;
}
