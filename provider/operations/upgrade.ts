// Upgrades the static pods of every control plane. Kubelets follow, each in its node's own update, so none
// gets ahead of an API server.
import gt from "semver/functions/gt";
import { CONTROL_PLANE_LABEL } from "../config/settings";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { causeOf, HostError, RERUN } from "../errors";
import { withKeptBackup } from "../plan/kept";
import { isMarked, isSilent } from "../plan/objects";
import { etcdRefusal } from "../plan/upgrade";
import { runJob } from "../runtime/jobs";
import { sh } from "../scripts/script";
import { readKept } from "../runtime/kept-settings";
import { BACKUP_STATE_DIR, backupScript } from "../components/backup/script";
import { UPGRADE_BACKUP_DIR } from "../components/backup/upgrade-backup";
import { readPods } from "../components/static-pod-rendering";
import { cannotGoBack, imageTag, podVersion } from "../components/static-pods";
import { readMachine } from "../runtime/machine-record";
import { begin, onEach } from "../runtime/step";
import type { Api } from "../clients/kubernetes";
import { storedConfiguration } from "../components/kubeadm-config";
import { Etcd } from "../clients/etcd";
import { checkNoSpaceAlarm } from "../components/etcd-space";
import { probeMembers } from "../clients/probe-members";
import { type UpgradeTarget, upgradeMember } from "../phases/upgrade-static-pods";

/** With no `backup`, only the newest is kept. */
const UNSCHEDULED = { directory: UPGRADE_BACKUP_DIR, keep: 1 };

/** A resumed upgrade keeps the one from before it began. */
async function takeBackup(
  { remote, machine }: UpgradeTarget,
  { version, backup }: ClusterForControlPlane,
): Promise<void> {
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

async function findMembers(api: Api, cluster: ClusterForControlPlane): Promise<UpgradeTarget[]> {
  const { access, machines } = api.controlPlanes;
  const statuses = await probeMembers(access, machines);
  for (const { remote, failure } of statuses) {
    if (failure)
      throw remote.error(
        "cannot be upgraded",
        causeOf(failure),
        `An upgrade needs every control plane. Repair or replace it first, ${RERUN}`,
      );
  }
  return onEach(
    statuses.filter(({ membership }) => membership === "member"),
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
export async function upgradeControlPlanes(api: Api, cluster: ClusterForControlPlane): Promise<void> {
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
