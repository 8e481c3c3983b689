// A restore onto the control planes that are left.
import lt from "semver/functions/lt";
import { nodeIps } from "../../config/machine";
import { unique } from "../../config/objects";
import { runJob } from "../../ssh/jobs";
import { imageTag, podVersion } from "../change/pods";
import { rememberedPeers } from "../cluster/etcd";
import type { Sighting } from "../cluster/survey";
import { begin, onEach } from "../step";
import { findArchive, stageArchive, type Unpacked } from "./archive";
import { type Attempt, buildData, checkKeys, type Participant, stopPods, swapData } from "./member";
import { attemptOf, checkOthersAreDown, labelOf, type Restoration } from "./restoration";

/** All that can fail comes before anything stops. */
export async function rollBack(
  restoration: Restoration,
  members: Participant[],
  sightings: Sighting[],
): Promise<Attempt> {
  const { restore, cluster, clusterId } = restoration;
  const [first, ...rest] = members as [Participant, ...Participant[]];
  const own = nodeIps(members.map(({ machine }) => machine));
  const peers = [
    ...nodeIps(sightings.map(({ machine }) => machine)),
    ...(await onEach(members, rememberedPeers)).flat(),
  ];
  await checkOthersAreDown(
    first,
    unique(peers).filter((ip) => !own.includes(ip)),
  );

  const source = await findArchive(labelOf(restoration), restore.from, sightings);
  const stage = async (member: Participant): Promise<Unpacked> => {
    const { apiServer, etcd } = member.pods;
    const running = podVersion(apiServer) ?? cluster.version;
    const version = lt(cluster.version, running) ? cluster.version : running;
    const unpacked = await stageArchive(member.remote, source, { clusterId, version, etcdImageTag: imageTag(etcd) });
    await checkKeys(member, unpacked);
    return unpacked;
  };
  const attempt = attemptOf(restoration, members, await stage(first));
  await onEach(rest, stage);
  await onEach(members, async (member) => {
    await member.remote.operation.report(`${member.remote.label}: prepare the restored data`);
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
