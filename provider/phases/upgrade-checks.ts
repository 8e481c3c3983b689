// What must hold before any control plane is upgraded.
import gt from "semver/functions/gt";
import type { Api } from "../clients/kubernetes";
import { probeMembers } from "../clients/probe-members";
import { checkNoManifestCopies } from "../components/manifest-copies";
import { readPods } from "../components/static-pod-rendering";
import { cannotGoBack, imageTag, podVersion } from "../components/static-pods";
import type { ClusterInputs } from "../config/cluster-inputs";
import { isSameMachine, type Machine } from "../config/machine";
import { CONTROL_PLANE_LABEL } from "../config/settings";
import { releaseOf, versionIn } from "../config/values/versions";
import { causeOf, HostError, RERUN } from "../errors";
import { SEPARATELY } from "../plan/cluster-change";
import { isMarked, isSilent } from "../plan/objects";
import { etcdRefusal, etcdSteps } from "../plan/upgrade";
import { onEach, together } from "../runtime/concurrency";
import { look } from "../runtime/reads";
import { sh } from "../scripts/script";
import { awaitHosts } from "./declared-workers";
import type { UpgradeTarget } from "./upgrade-static-pods";

/** The Host of a control plane that leaves is being deleted, and so has not been given the new software. */
export function checkNoneLeaves(
  { controlPlanes: { label, machines } }: Api,
  declared: Machine[],
  problem = "cannot be upgraded",
): void {
  const leaver = machines.find((member) => !declared.some((other) => isSameMachine(member, other)));
  if (leaver) throw new HostError(label, { problem: `${problem} while ${leaver.name} leaves`, next: SEPARATELY });
}

/** Waits for the Hosts. `what` is what they get in this run, and `problem` starts the error if one has failed. */
export async function awaitStaging(
  { task, controlPlanes: { label, clusterName } }: Api,
  what: string,
  problem: string,
): Promise<void> {
  await task.report(`${label}: wait until every machine has ${what}`);
  const { failed, absent } = await awaitHosts(task.run, clusterName);
  if (failed.length > 0)
    throw new HostError(label, {
      problem,
      because: `${failed.join(", ")} could not be made ready`,
      next: "See that Host's error.",
    });
  if (absent.length > 0)
    await task.warn(
      `${label}: going on although ${absent.join(", ")} has not been given ${what}, since its Host is not targeted, or waits for the cluster.`,
    );
}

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
          "Put version back, and run `pulumi up --refresh` first.",
        );
      if (gt(running, cluster.version)) throw cannotGoBack(remote, running, cluster.version);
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

/** A change to all control planes would leave behind one that the program does not list. */
export async function checkAllAreListed(api: Api, problem: string): Promise<void> {
  const unlisted = (await api.nodes()).find(
    (node) =>
      CONTROL_PLANE_LABEL in (node.metadata.labels ?? {}) &&
      !isMarked(node) &&
      !isSilent(node) &&
      !api.controlPlanes.machines.some(({ identity }) => identity.nodeName === node.metadata.name),
  );
  if (unlisted)
    throw new HostError(api.controlPlanes.label, {
      problem,
      because: `the program does not list its control plane ${unlisted.metadata.name}`,
      next: "Take the edit back, and adopt that machine first.",
    });
}
