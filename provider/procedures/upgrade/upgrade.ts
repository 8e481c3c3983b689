// Upgrades the static pods of every control plane. Kubelets follow, each in its node's own update, so none
// gets ahead of an API server. It picks up wherever an earlier run stopped, and does nothing if all is done.
import { sort } from "semver";
import { Etcd } from "../../clients/etcd";
import type { Api } from "../../clients/kubernetes";
import { deleteStateConfigMap, readStateConfigMap, writeStateConfigMap } from "../../clients/state-config-maps";
import { takeBackupAt } from "../../components/backup/upgrade-backup";
import { backsUpFirst } from "../../config/backup";
import { checkNoSpaceAlarm } from "../../components/etcd-space";
import { snapshotHostEtcd } from "../../components/host-etcd";
import { storeChangedGates } from "../../components/kube-proxy";
import { amendConfiguration, storedConfiguration } from "../../components/kubeadm-config";
import { kubeProxyServer, pointKubeProxy } from "../../components/published-endpoint";
import { unshareResolvConf } from "../../components/shared-kubelet-config";
import { type PodState, readPods } from "../../components/static-pod-rendering";
import { podVersion } from "../../components/static-pods";
import type { ClusterInputs } from "../../config/cluster-inputs";
import { isSameMachine } from "../../config/machine";
import { withEtcdTag, withoutRemovedGates } from "../../config/render/kubeadm-releases";
import { emulatedBy } from "../../config/render/static-pod";
import { isMinorBefore, versionIn } from "../../config/values/versions";
import { KUBESPRAY } from "../../plan/kubespray";
import { upgradePath } from "../../plan/upgrade";
import type { NodeHost } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { countedOperation, operation } from "../../runtime/operation";
import { UndoneError } from "../../runtime/transaction";
import { holdOutsideWindow } from "../../runtime/window";
import { checkAllAreListed, checkNoneLeaves } from "../participants";
import { awaitStaging } from "../workers";
import { awaitMirrorPods, upgradeAddonsLeftBehind } from "./addons";
import { closeDiscoveryAgain, noteClosedDiscovery } from "./anonymous-discovery";
import { findUpgradeTargets, ifUpgradeHasBegun } from "./checks";
import { upgradeCustomizedDns } from "./core-dns";
import { catchUpKubelets, checkKubeletsCanFollow } from "./kubelet-upgrade-steps";
import { upgradeStaticPods, type UpgradeTarget } from "./static-pods";

interface Upgrade {
  api: Api;
  clusterId: string;
  cluster: ClusterInputs;
  /** Unset for a Cluster resource that is being created. */
  before?: ClusterInputs;
}

/** One step of an upgrade. `cluster.version` is the release of this step, and `index` counts the steps before it. */
type UpgradeStep = Upgrade & { index: number };
type Upgrading = UpgradeStep & UpgradeTarget & { verb: "apply" | "node"; targets: UpgradeTarget[] };

const hasVersion = ({ live }: PodState, { cluster }: Upgrade): boolean =>
  podVersion(live.apiServer) === cluster.version;
const runsEtcd = ({ cluster }: Upgrading): boolean => !cluster.etcd.external;
const isFirstChange = (node: Upgrading): boolean => node.verb === "apply" && !hasVersion(node, node);

export const UPGRADE_CONTROL_PLANES = operation<Upgrade>()
  .phase("refuse while a control plane leaves", ({ api, cluster }) =>
    checkNoneLeaves(api, cluster.controlPlanes, "cannot be upgraded", ifUpgradeHasBegun),
  )
  .phase("wait until every machine has the new version staged", ({ api, cluster }) =>
    awaitStaging(api, cluster.version, "was not upgraded"),
  )
  .phase("check that every kubelet can follow", checkKubeletsCanFollow)
  .phase("keep one machine's resolvConf from the others", ({ api }) => unshareResolvConf(api))
  .phase("go through each release", goThroughReleases);

export const storedVersion = async (api: Api): Promise<string | undefined> =>
  versionIn(String((await storedConfiguration(api)).kubernetesVersion));

/** An earlier run may have stopped with some control planes a release ahead, or with the ConfigMap one behind. */
async function goThroughReleases(upgrade: Upgrade): Promise<void> {
  const { api, cluster } = upgrade;
  if (!cluster.upgradeVia?.length) return void (await UPGRADE_STEP.run(api.task, { ...upgrade, index: 0 }));
  const running = sort((await findUpgradeTargets(api, cluster)).map(({ live }) => podVersion(live.apiServer)!));
  const [oldest = cluster.version] = sort([...running, (await storedVersion(api)) ?? cluster.version]);
  const path = upgradePath(oldest, cluster.version, cluster.upgradeVia).filter((version) =>
    running.every((one) => !isMinorBefore(version, one)),
  );
  for (const [index, version] of path.entries()) {
    if (index > 0) holdOutsideWindow(api.task.run, cluster.name);
    await catchUpKubelets(upgrade, path[index - 1] ?? oldest, version);
    await UPGRADE_STEP.run(api.task, { ...upgrade, cluster: { ...cluster, version }, index });
  }
}

const UPGRADE_STEP = countedOperation<UpgradeStep>()
  .phase("note a kube-proxy that uses each node's own proxy", async ({ api }) => {
    if ((await kubeProxyServer(api)) === KUBESPRAY.server)
      await writeStateConfigMap(api, "kube-proxy-server", KUBESPRAY.server);
  })
  .find("check that every control plane can take the version", async ({ api, cluster }) => ({
    targets: await findUpgradeTargets(api, cluster),
  }))
  .phase("check that the program lists every control plane", ({ api }) => checkAllAreListed(api, "cannot be upgraded"))
  .phase("wait for the API servers' mirror pods", awaitMirrorPods)
  .phase("store etcd's tag, and drop the gates that the new kubeadm lacks", async ({ api, cluster }) => {
    const stored = await storedConfiguration(api);
    await amendConfiguration(api, withEtcdTag(withoutRemovedGates(stored, cluster.version), cluster.etcd.imageTag));
  })
  .phase("update kube-proxy's feature gates ahead of its pods", ({ api, before, cluster }) =>
    storeChangedGates(api, before?.kubeProxy, cluster.kubeProxy),
  )
  .phase("note a cluster that has no anonymous discovery", ({ api }) => noteClosedDiscovery(api))
  .rolling("kubeadm upgrade apply, on one control plane", {
    nodes: (upgrade) =>
      [...upgrade.targets.filter((target) => !hasVersion(target, upgrade)), ...upgrade.targets].slice(0, 1),
    isDone: async (_target, { api, cluster }) => (await storedVersion(api)) === cluster.version,
    run: (target, upgrade) =>
      upgradeControlPlane({ ...upgrade, ...target, verb: "apply" }).catch(async (error: unknown) => {
        // After any other error kubeadm may still be running, and the note is left for the next run.
        if (error instanceof UndoneError) await closeDiscoveryAgain(upgrade.api).catch(() => undefined);
        throw error;
      }),
  })
  .phase("take anonymous discovery away again", ({ api }) => closeDiscoveryAgain(api))
  .rolling("kubeadm upgrade node, on the others", {
    nodes: ({ targets }) => targets,
    isDone: async ({ remote }, upgrade) => hasVersion(await readPods(remote), upgrade),
    run: (target, upgrade) => upgradeControlPlane({ ...upgrade, ...target, verb: "node" }),
  })
  .phase("upgrade the add-ons that kubeadm has left", (upgrade) =>
    upgradeAddonsLeftBehind(upgrade.api, upgrade.cluster, async () => {
      const [first] = await findUpgradeTargets(upgrade.api, upgrade.cluster);
      await upgradeControlPlane({ ...upgrade, ...first!, verb: "node" });
    }),
  )
  .phase("upgrade a CoreDNS that has been changed", upgradeCustomizedDns)
  // kubeadm has pointed kube-proxy at controlPlaneEndpoint, which in Kubespray's clusters is only the first control plane.
  .phase("put such a kube-proxy back", async ({ api }) => {
    const server = await readStateConfigMap(api, "kube-proxy-server");
    if (!server) return;
    await pointKubeProxy(api, server);
    await deleteStateConfigMap(api, "kube-proxy-server");
  });

/** kubeadm goes by the API servers' images, and would take those that still emulate for upgraded. */
async function isAnotherEmulating({ targets, machine, cluster }: Upgrading): Promise<boolean> {
  const others = targets.filter((one) => emulatedBy(one.live.apiServer) && !isSameMachine(one.machine, machine));
  const running = await onEach(others, async ({ remote }) => podVersion((await readPods(remote)).live.apiServer));
  return running.some((version) => version !== cluster.version);
}

const UPGRADE_CONTROL_PLANE = operation<Upgrading>()
  .phaseIf(runsEtcd, "check that etcd keeps its quorum", ({ api, remote, machine }) =>
    new Etcd(api.controlPlanes).checkMayRestart(remote.label, machine.identity.nodeIp),
  )
  .phaseIf(runsEtcd, "check that etcd takes writes", checkNoSpaceAlarm)
  .phaseIf(
    (node) => backsUpFirst(node.cluster) && isFirstChange(node),
    "take a backup",
    (node) => backUpBeforeUpgrade(node, node.cluster, node.cluster.version, node.index),
  )
  .phase("upgrade its static pods", async (node) =>
    upgradeStaticPods(node, node.cluster, { verb: node.verb, leavesAddons: await isAnotherEmulating(node) }),
  )
  .phaseIf(runsEtcd, "wait for its etcd member", ({ api, remote, machine }) =>
    new Etcd(api.controlPlanes).awaitHealthy(remote.label, machine.identity.nodeIp),
  );

/** `spare` more archives stay than usual. */
export const backUpBeforeUpgrade = (node: NodeHost, cluster: ClusterInputs, id: string, spare = 0): Promise<void> =>
  cluster.etcd.hostService
    ? snapshotHostEtcd(node, `before-${id}`, spare)
    : takeBackupAt(node, cluster.backup, { id, when: "before the upgrade", spare });

function upgradeControlPlane(node: Upgrading): Promise<unknown> {
  return node.remote.exclusively(() => UPGRADE_CONTROL_PLANE.run(node.remote.task, node));
}
