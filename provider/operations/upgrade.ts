// Upgrades the static pods of every control plane. Kubelets follow, each in its node's own update, so none
// gets ahead of an API server. It picks up wherever an earlier run stopped, and does nothing if all is done.
import { Etcd } from "../clients/etcd";
import type { Api } from "../clients/kubernetes";
import { takeBackupAt } from "../components/backup/upgrade-backup";
import { checkNoSpaceAlarm } from "../components/etcd-space";
import { storedConfiguration } from "../components/kubeadm-config";
import { type PodState, readPods } from "../components/static-pod-rendering";
import { podVersion } from "../components/static-pods";
import type { ClusterInputs } from "../config/cluster-inputs";
import { awaitStaging, checkAllAreListed, checkNoneLeaves, findUpgradeTargets } from "../phases/upgrade-checks";
import { upgradeStaticPods, type UpgradeTarget } from "../phases/upgrade-static-pods";
import { operation } from "../runtime/operation";

interface Upgrade {
  api: Api;
  cluster: ClusterInputs;
}

type Upgrading = Upgrade & UpgradeTarget & { verb: "apply" | "node" };

const hasVersion = ({ live }: PodState, { cluster }: Upgrade): boolean =>
  podVersion(live.apiServer) === cluster.version;
const runsEtcd = ({ live }: Upgrading): boolean => !!live.etcd;
const isFirstChange = (node: Upgrading): boolean => node.verb === "apply" && runsEtcd(node) && !hasVersion(node, node);

export const UPGRADE = operation<Upgrade>()
  .phase("refuse while a control plane leaves", ({ api, cluster }) => checkNoneLeaves(api, cluster.controlPlanes))
  .phase("wait until every machine has the new version staged", ({ api, cluster }) => awaitStaging(api, cluster))
  .find("check that every control plane can take the version", async ({ api, cluster }) => ({
    targets: await findUpgradeTargets(api, cluster),
  }))
  .phase("check that the program lists every control plane", ({ api }) => checkAllAreListed(api, "cannot be upgraded"))
  .rolling("kubeadm upgrade apply, on one control plane", {
    nodes: (upgrade) =>
      [...upgrade.targets.filter((target) => !hasVersion(target, upgrade)), ...upgrade.targets].slice(0, 1),
    isDone: async (_target, { api, cluster }) =>
      (await storedConfiguration(api)).kubernetesVersion === `v${cluster.version}`,
    run: (target, upgrade) => upgradeControlPlane({ ...upgrade, ...target, verb: "apply" }),
  })
  .rolling("kubeadm upgrade node, on the others", {
    nodes: ({ targets }) => targets,
    isDone: async ({ remote }, upgrade) => hasVersion(await readPods(remote), upgrade),
    run: (target, upgrade) => upgradeControlPlane({ ...upgrade, ...target, verb: "node" }),
  });

const UPGRADE_CONTROL_PLANE = operation<Upgrading>()
  .phaseIf(runsEtcd, "check that etcd keeps its quorum", ({ api, remote, machine }) =>
    new Etcd(api.controlPlanes).checkMayRestart(remote.label, machine.identity.nodeIp),
  )
  .phaseIf(runsEtcd, "check that etcd takes writes", checkNoSpaceAlarm)
  .phaseIf(isFirstChange, "take a backup", (node) =>
    takeBackupAt(node, node.cluster.backup, { id: node.cluster.version, when: "before the upgrade" }),
  )
  .phase("upgrade its static pods", (node) => upgradeStaticPods(node, node.cluster, node.verb))
  .phaseIf(runsEtcd, "wait for its etcd member", ({ api, remote, machine }) =>
    new Etcd(api.controlPlanes).awaitHealthy(remote.label, machine.identity.nodeIp),
  );

function upgradeControlPlane(node: Upgrading): Promise<unknown> {
  return node.remote.exclusively(() => UPGRADE_CONTROL_PLANE.run(node.remote.task, node));
}
