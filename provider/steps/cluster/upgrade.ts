// Upgrades the static pods of every control plane. Kubelets follow, each in its node's own update, so none
// gets ahead of an API server.
import gt from "semver/functions/gt";
import { CONTROL_PLANE_LABEL } from "../../config/settings";
import type { ControlPlaneView } from "../../config/views";
import { causeOf, HostError, RERUN } from "../../errors";
import { withKeptBackup } from "../../plan/kept";
import { isMarked, isSilent } from "../../plan/objects";
import { etcdRefusal } from "../../plan/upgrade";
import { runJob } from "../../ssh/jobs";
import { sh } from "../../ssh/script";
import { readKept } from "../adopt/kept";
import { BACKUP_STATE_DIR, backupScript } from "../backup/script";
import { UPGRADE_BACKUP_DIR } from "../backup/upgrade-backup";
import { readPods } from "../change/pod-record";
import { cannotGoBack, imageTag, podVersion } from "../change/pods";
import { readMachine } from "../record";
import { begin, onEach } from "../step";
import type { Api } from "./api";
import { storedConfiguration } from "./configuration";
import { Etcd } from "./etcd";
import { checkNoSpaceAlarm } from "./etcd-space";
import { survey } from "./survey";
import { type Member, upgradeMember } from "./upgrade-member";

/** With no `backup`, only the newest is kept. */
const UNSCHEDULED = { directory: UPGRADE_BACKUP_DIR, keep: 1 };

/** A resumed upgrade keeps the one from before it began. */
async function takeBackup({ remote, machine }: Member, { version, backup }: ControlPlaneView): Promise<void> {
  const marker = `${BACKUP_STATE_DIR}/before-${version}`;
  const scheduled = withKeptBackup(await readKept(remote), backup);
  const script = backupScript(
    scheduled?.directory ? scheduled : UNSCHEDULED,
    (await readMachine(remote)).clusterId!,
    machine.identity,
  );
  await begin(remote, "take a backup");
  await runJob(remote, {
    name: "backup",
    purpose: "take a backup before the upgrade",
    script: sh`[ -z "$(find ${marker} -mmin -60 2>/dev/null)" ] || exit 0
      (${script}
      )
      rm -f ${BACKUP_STATE_DIR}/before-*; : >${marker}`,
  });
}

async function findMembers(api: Api, cluster: ControlPlaneView): Promise<Member[]> {
  const { access, machines } = api.controlPlanes;
  const sightings = await survey(access, machines);
  for (const { remote, failure } of sightings) {
    if (failure)
      throw remote.error(
        "cannot be upgraded",
        causeOf(failure),
        `An upgrade needs every control plane. Repair or replace it first, ${RERUN}`,
      );
  }
  return onEach(
    sightings.filter(({ standing }) => standing === "member"),
    async ({ remote, machine }) => {
      const state = await readPods(remote);
      const running = podVersion(state.live.apiServer);
      if (!running || !state.record)
        throw remote.error(
          "cannot be upgraded",
          "its static pods are not as they were left",
          "Put version back, and run `pulumi up --refresh` first.",
        );
      if (gt(running, cluster.version)) throw cannotGoBack(remote, running, cluster.version);
      const refusal =
        state.live.etcd &&
        etcdRefusal(
          { version: running, imageTag: imageTag(state.live.etcd) },
          { ...cluster.etcd, version: cluster.version },
        );
      if (refusal) throw new HostError(remote.label, { problem: "cannot be upgraded", next: refusal });
      return { remote, machine, ...state };
    },
  );
}

/** Kubelets would get ahead of the API server of one that is left out. */
async function checkAllAreListed(api: Api): Promise<void> {
  const unlisted = (await api.nodes()).find(
    (node) =>
      CONTROL_PLANE_LABEL in (node.metadata.labels ?? {}) &&
      !isMarked(node) &&
      !isSilent(node) &&
      !api.controlPlanes.machines.some(({ identity }) => identity.nodeName === node.metadata.name),
  );
  if (unlisted)
    throw new HostError(api.controlPlanes.label, {
      problem: "cannot be upgraded",
      because: `the program does not list its control plane ${unlisted.metadata.name}`,
      next: "Put version back, and adopt that machine first.",
    });
}

/** Picks up wherever an earlier run stopped, and does nothing if all is done. */
export async function upgradeControlPlanes(api: Api, cluster: ControlPlaneView): Promise<void> {
  const members = await findMembers(api, cluster);
  await checkAllAreListed(api);
  const behind = members.filter(({ live }) => podVersion(live.apiServer) !== cluster.version);
  const isApplied = (await storedConfiguration(api)).kubernetesVersion === `v${cluster.version}`;
  const queue = isApplied || behind.length > 0 ? behind : members.slice(0, 1);
  for (const [index, member] of queue.entries()) {
    const { remote, machine, live } = member;
    const isFirst = index === 0 && !isApplied;
    await remote.exclusively(async () => {
      const etcd = live.etcd && new Etcd(api.controlPlanes);
      await etcd?.checkMayRestart(remote.label, machine.identity.nodeIp);
      if (etcd) await checkNoSpaceAlarm(member);
      if (isFirst && etcd && behind.length > 0) await takeBackup(member, cluster);
      await upgradeMember(member, cluster, isFirst ? "apply" : "node");
      await etcd?.awaitHealthy(remote.label, machine.identity.nodeIp);
    });
  }
}
