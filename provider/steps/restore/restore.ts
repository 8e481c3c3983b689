// Puts a backup's data on every control plane that is left, or else on a new one.
import { randomUUID } from "node:crypto";
import lt from "semver/functions/lt";
import { type Machine, nodeIps } from "../../config/machine";
import { unique } from "../../config/objects";
import { CRI_SOCKET, PKI_DIR } from "../../config/paths";
import type { Restore } from "../../config/schema/backup";
import { CONTROL_PLANE_LABEL, internalEndpoint } from "../../config/settings";
import type { ControlPlaneView } from "../../config/views";
import { causeOf, RERUN, UnreachableError } from "../../errors";
import { AUTHORITIES, revisionBump } from "../../plan/archive";
import { nonEmptyLines } from "../../ssh/files";
import { runJob } from "../../ssh/jobs";
import { lines, sh } from "../../ssh/script";
import type { Access } from "../access";
import { imageTag, podVersion } from "../change/pods";
import { Api } from "../cluster/api";
import { ControlPlanes, type Vantage } from "../cluster/control-planes";
import { rememberedPeers } from "../cluster/etcd";
import { checkSameSettings, type Founder, founderContext, initialize } from "../cluster/found";
import { type Sighting, surveyRoster } from "../cluster/survey";
import { connects } from "../node/reachability";
import { begin, onEach } from "../step";
import { discardUnpacked, findArchive, stageArchive, type Unpacked, UNPACKED_DIR } from "./archive";
import {
  type Attempt,
  buildData,
  checkKeys,
  mark,
  type Participant,
  readParticipant,
  startPods,
  stopPods,
  swapData,
} from "./member";

export interface Restoration {
  access: Access;
  cluster: ControlPlaneView;
  restore: Restore;
  /** Unset in a new stack. */
  clusterId?: string;
  declared: Machine[];
  /** Control planes of earlier runs. */
  known: Machine[];
  founder: Founder;
}

const labelOf = ({ cluster }: Restoration): string => `Cluster "${cluster.name}"`;

const attemptOf = ({ restore }: Restoration, peers: Participant[], { manifest }: Unpacked): Attempt => ({
  id: restore.id,
  token: randomUUID(),
  peers,
  revisionBump: revisionBump(manifest.revision, Date.now()),
});

/** Members that run on beside the restored ones could serve a second copy of the cluster. */
async function checkOthersAreDown({ remote }: Participant | Sighting, others: string[]): Promise<void> {
  const tries = others.map((ip) => sh`! ${connects(ip, 2380, 2)} || echo ${ip} &`);
  const running = nonEmptyLines(await remote.run("look for etcd members", lines([...tries, sh`wait`])));
  if (running.length > 0)
    throw remote.error(
      "cannot be restored",
      `etcd runs at ${running.join(", ")}, where it cannot be stopped`,
      `Nothing was changed. List that machine and restore SSH access to it, or switch it off, ${RERUN}`,
    );
}

/** All that can fail comes before anything stops. */
async function rollBack(restoration: Restoration, members: Participant[], sightings: Sighting[]): Promise<Attempt> {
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

/** kubeadm keeps the CA and the data that it finds. What it would put in the cluster is there already. */
async function refound(restoration: Restoration, sightings: Sighting[]): Promise<Sighting> {
  const { cluster, clusterId, restore, declared, founder } = restoration;
  const seed = sightings.find(({ machine }) => machine.name === founder.name && declared.includes(machine))!;
  if (!["none", "incomplete"].includes(seed.standing))
    throw seed.remote.error(
      "cannot take the restored cluster",
      seed.failure ? causeOf(seed.failure) : "it has been rebuilt, or is in another cluster",
      `No control plane is left, so the first one in the program must be a new machine. Change its host or instanceId, ${RERUN}`,
    );
  await checkOthersAreDown(
    seed,
    nodeIps(sightings.map(({ machine }) => machine)).filter((ip) => ip !== seed.machine.identity.nodeIp),
  );
  const source = await findArchive(labelOf(restoration), restore.from, sightings);
  const unpacked = await stageArchive(seed.remote, source, {
    clusterId,
    version: cluster.version,
    etcdImageTag: cluster.etcd.imageTag,
  });
  const { configuration, inherited } = unpacked.pods;
  checkSameSettings(
    `The backup ${source.path}`,
    { ...configuration, kubernetesVersion: cluster.version },
    cluster,
    seed.machine,
  );
  await initialize(founderContext(seed, cluster, declared, founder), {
    inherited: inherited && { configuration: inherited.configuration },
    skipPhases: ["upload-config", "bootstrap-token", "addon"],
    async prelude(rendered) {
      const member = { ...seed, pods: Object.fromEntries(rendered.map(({ component, pod }) => [component, pod])) };
      const attempt = attemptOf(restoration, [member], unpacked);
      await checkKeys(member, unpacked);
      return lines([
        ...AUTHORITIES.map(
          (name) =>
            sh`install -D -m ${name.endsWith(".crt") ? "644" : "600"} ${UNPACKED_DIR}/pki/${name} ${PKI_DIR}/${name}`,
        ),
        buildData(member, attempt),
        swapData(member, attempt),
        mark(attempt, "started"),
      ]);
    },
  });
  return seed;
}

/** The other control planes are no members now. Without a Node, one that boots again does not start its old etcd. */
async function settleNodes(api: Api): Promise<void> {
  const names = api.controlPlanes.machines.map(({ identity }) => identity.nodeName);
  for (const { metadata } of await api.nodes()) {
    if (!(CONTROL_PLANE_LABEL in (metadata.labels ?? {})) || names.includes(metadata.name)) continue;
    await api.controlPlanes.access.operation.report(`${api.controlPlanes.label}: delete the Node ${metadata.name}`);
    await api.delete(`/api/v1/nodes/${metadata.name}`, metadata.uid);
  }
  // kubeadm before 1.34 notes this in a phase that a new machine has skipped, and needs it in an upgrade.
  const annotations = { "kubeadm.alpha.kubernetes.io/cri-socket": CRI_SOCKET };
  for (const name of names) await api.changeNode(name, () => ({ metadata: { annotations } }));
}

const holdingAll = <T>([first, ...rest]: Sighting[], action: () => Promise<T>): Promise<T> =>
  first ? first.remote.exclusively(() => holdingAll(rest, action)) : action();

/** Workers could not reach the restored cluster, and that machine would serve them the old one if it came back. */
function checkEndpointIsLeft({ cluster }: Restoration, sightings: Sighting[]): void {
  const { host } = internalEndpoint(cluster.endpoint);
  const holders = sightings.filter(({ machine }) => [machine.address, machine.identity.nodeIp].includes(host));
  if (holders.length > 0 && holders.every(({ failure }) => failure))
    throw holders[0]!.remote.error(
      "is down",
      "the cluster's endpoint is its address",
      `Put a new machine at ${host} and change the node's instanceId, ${RERUN}`,
    );
}

/** Once one member has started on the restored data, a later run goes on from there. Until then it starts again. */
async function replaceData(restoration: Restoration, sightings: Sighting[]): Promise<Machine[]> {
  const { access, cluster, clusterId, restore } = restoration;
  const survivors = sightings.filter(
    (one) => one.standing === "member" && one.clusterId === (clusterId ?? one.clusterId),
  );
  const found = await onEach(survivors, (one) => readParticipant(one, restore.id));
  if (found.some(({ done }) => done)) return found.map(({ machine }) => machine);
  checkEndpointIsLeft(restoration, sightings);
  const token = found.find(({ started }) => started)?.started;
  const restored = token ? found.filter(({ swapped }) => swapped === token) : found;
  if (restored.length > 0) {
    const attempt = token ? { id: restore.id, token } : await rollBack(restoration, restored, sightings);
    await onEach(restored, (member) => startPods(member, attempt));
  }
  const members: Vantage[] = restored.length > 0 ? restored : [await refound(restoration, sightings)];
  const machines = members.map(({ machine }) => machine);
  await settleNodes(new Api(new ControlPlanes(access, cluster.name, machines)));
  await onEach(members, ({ remote }) =>
    remote.run("finish the restore", mark({ id: restore.id, token: "done" }, "done")),
  );
  return machines;
}

/** Returns the members of the restored cluster. */
export async function restoreCluster(restoration: Restoration): Promise<Machine[]> {
  const { access, declared, known } = restoration;
  const sightings = await surveyRoster(access, declared, known);
  const present = sightings.filter(({ standing }) => !["unreachable", "replaced"].includes(standing));
  const members = await holdingAll(present, () =>
    replaceData(restoration, sightings).finally(() =>
      Promise.allSettled(present.map(({ remote }) => remote.attemptOnce(discardUnpacked))),
    ),
  );
  for (const { remote } of sightings.filter(({ failure }) => failure instanceof UnreachableError))
    await access.operation.warn(
      `${remote.label} missed the restore, and has the old data. If it is only cut off, switch it off before it is reconnected.`,
    );
  return members;
}
