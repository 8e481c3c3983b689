// What must hold before any control plane is upgraded.
import type { Api } from "../../clients/kubernetes";
import { probeMembers } from "../../clients/probe-members";
import { checkNoManifestCopies } from "../../components/manifest-copies";
import { readPods } from "../../components/static-pod-rendering";
import { cannotGoBack, imageTag, podVersion } from "../../components/static-pods";
import type { ClusterInputs } from "../../config/cluster-inputs";
import type { Machine } from "../../config/machine";
import { isMinorBefore, releaseOf, versionIn } from "../../config/values/versions";
import { causeOf, HostError, RERUN } from "../../errors";
import { etcdRefusal, etcdSteps } from "../../plan/upgrade";
import { onEach, together } from "../../runtime/concurrency";
import { look } from "../../runtime/reads";
import { sh } from "../../scripts/script";
import type { UpgradeTarget } from "./static-pods";

/** `version` cannot go back by then. A member that is down can leave in the same run, unless etcd needs it for its quorum. */
export const ifUpgradeHasBegun = ({ name }: Machine, controlPlanes: Machine[]): string =>
  `If another control plane has the new version already, repair ${name}${controlPlanes.length > 2 ? `, or switch it off while all others are up, and remove or replace it` : ""}.`;

export async function findUpgradeTargets(api: Api, cluster: ClusterInputs): Promise<UpgradeTarget[]> {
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
      const [state] = await together(readPods(remote), checkNoManifestCopies(remote));
      const running = podVersion(state.live.apiServer);
      if (!running || !state.record)
        throw remote.error(
          "cannot be upgraded",
          "its API server's manifest, or the record of its static pods, is missing or damaged",
          `Put version back, and run \`pulumi up --refresh\` first. ${ifUpgradeHasBegun(machine, machines)}`,
        );
      if (isMinorBefore(cluster.version, running)) throw cannotGoBack(remote, running, cluster.version);
      const steps = etcdSteps(
        { version: running, imageTag: imageTag(state.live.etcd) },
        { ...cluster.etcd, version: cluster.version },
        cluster.upgradeVia,
      );
      const refusal = state.live.etcd && steps.map((step) => etcdRefusal(...step)).find(Boolean);
      if (refusal) throw new HostError(remote.label, { problem: "cannot be upgraded", next: refusal });
      const endsEtcd35 = cluster.etcd.hostService && releaseOf(cluster.version).refusesEtcd35;
      if (endsEtcd35 && versionIn(await look(remote, sh`etcd --version`))?.startsWith("3.5."))
        throw remote.error(
          "cannot be upgraded",
          `its etcd 3.5 could never move into a static pod of ${cluster.version}`,
          "Put version back, and take etcd.hostService out first.",
        );
      return { remote, machine, ...state };
    },
  );
}
