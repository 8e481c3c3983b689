// Reads a cluster for the risks of an upgrade, and changes nothing. A run and `status --upgrade` both ask here.
import { adminRequest } from "../../clients/api-request";
import { Api } from "../../clients/kubernetes";
import { spaceOf } from "../../components/etcd-space";
import { addonNameOf, readAddonRecords } from "../../components/manifests/addon-records";
import { isCheckPod } from "../../components/network/check-endpoints";
import { readPods } from "../../components/static-pod-rendering";
import { imageTag, podVersion } from "../../components/static-pods";
import type { RuntimeReleases } from "../../config/container-runtime";
import { releaseInTag } from "../../config/release-flags";
import type { MemberSettings } from "../../config/resource-inputs";
import type { ClusterSettings, Role } from "../../config/settings";
import { apiServerUrl } from "../../config/values/addresses";
import { unique } from "../../config/values/objects";
import { versionIn } from "../../config/values/versions";
import { podsByGroup } from "../../phases/drain";
import { evictedOf } from "../../plan/eviction";
import { isReady, type KubeNode, withSpecAndStatus } from "../../plan/objects";
import { apiRisks, DEPRECATED_METRIC, prereleaseCollectionOf } from "../../plan/risks/apis";
import { type DisruptionBudget, drainRisks, type PersistentVolume, type PlannedDrain } from "../../plan/risks/drains";
import { type EtcdFacts, etcdRisks, type MachineFacts, machineRisks, UPGRADE_ROOM } from "../../plan/risks/machines";
import type { Risk } from "../../plan/risks/risk";
import { etcdRefusal, etcdSteps } from "../../plan/upgrade";
import type { NodeHost } from "../../runtime/access";
import { inBatches, onEach, together } from "../../runtime/concurrency";
import { gather, look } from "../../runtime/reads";
import { sh } from "../../scripts/script";
import { shaped } from "../../stored/json";

export interface SurveyedNode extends NodeHost {
  role: Role;
  isPaused: boolean;
  /** Its kubelet's release once the upgrade is finished. */
  kubeletVersion: string;
  allowsCgroupV1: boolean;
  drain: MemberSettings["drain"];
  runtime?: RuntimeReleases;
}

export interface Survey {
  api: Api;
  /** `version` is the release that the upgrade ends at. */
  target: Pick<ClusterSettings, "version" | "upgradeVia" | "etcd">;
  nodes: SurveyedNode[];
}

const NODES_AT_ONCE = 20;

/** A machine that does not answer gets the upgrade later, and so has no risk now. */
const unlessDown = async <T>({ remote }: NodeHost, read: () => Promise<T>): Promise<T | undefined> =>
  (await remote.probe()) ? undefined : read();

async function factsOf({
  remote,
  machine,
  kubeletVersion,
  allowsCgroupV1,
  runtime,
}: SurveyedNode): Promise<MachineFacts> {
  const seen = await gather(remote, {
    kubelet: sh`kubelet --version`,
    containerd: sh`containerd --version`,
    kernel: sh`uname -r`,
    cgroups: sh`stat -f -c %T /sys/fs/cgroup`,
    disks: sh`df -B1M --output=file,avail ${Object.keys(UPGRADE_ROOM)}`,
  });
  const disks = [...seen.disks.matchAll(/^(\/\S+) +(\d+)$/gm)].map(
    ([, folder = "", free]) => [folder, Number(free)] as const,
  );
  return {
    name: machine.name,
    kubelet: { running: versionIn(seen.kubelet), target: kubeletVersion },
    containerd: runtime?.containerd ? releaseInTag(runtime.containerd) : versionIn(seen.containerd),
    kernel: seen.kernel,
    isCgroupV1: seen.cgroups.trim() === "tmpfs",
    allowsCgroupV1,
    freeMiB: Object.fromEntries(disks),
  };
}

async function plannedDrains({ api, nodes }: Survey, kubeNodes: KubeNode[]): Promise<PlannedDrain[]> {
  const drained = nodes.flatMap(({ machine: { name, identity }, drain, kubeletVersion }) => {
    const node = kubeNodes.find(({ metadata }) => metadata.name === identity.nodeName);
    const isDrained =
      drain.enabled && node && isReady(node) && node.status.nodeInfo?.kubeletVersion !== `v${kubeletVersion}`;
    return isDrained ? { name, drain, nodeName: identity.nodeName } : [];
  });
  return inBatches(drained, NODES_AT_ONCE, async ({ nodeName, ...planned }) => {
    const evicted = evictedOf(await podsByGroup(api, nodeName, planned.drain));
    return { ...planned, evicted: evicted.filter((pod) => !isCheckPod(pod)) };
  });
}

/** The risks that lie with single nodes: their machines, and their pods. */
export async function nodeRisks(survey: Survey): Promise<Risk[]> {
  const { api } = survey;
  const active = survey.nodes.filter(({ isPaused }) => !isPaused);
  const [nodes, budgets, volumes, facts] = await together(
    api.nodes(),
    api.list("/apis/policy/v1/poddisruptionbudgets", shaped<DisruptionBudget>(withSpecAndStatus)),
    api.list("/api/v1/persistentvolumes", shaped<PersistentVolume>(withSpecAndStatus)),
    onEach(active, (node) => unlessDown(node, () => factsOf(node))),
  );
  return [
    ...drainRisks(await plannedDrains({ ...survey, nodes: active }, nodes), { nodes, budgets, volumes }),
    ...machineRisks(facts.filter((one) => !!one)),
  ];
}

/**
 * An API server's metric lists each deprecated API that has been called, with the release that removes it. So the APIs of the
 * Addons' objects are called first, to have them listed too.
 */
async function removedApis({ api, target }: Survey, controlPlanes: NodeHost[]): Promise<Risk[]> {
  const addons = (await readAddonRecords(api)).map((record): [string, string[]] => [
    addonNameOf(record),
    record.applied,
  ]);
  const collections = unique(
    addons.flatMap(([, paths]) => paths.flatMap((path) => prereleaseCollectionOf(path) ?? [])),
  );
  await onEach(collections, (path) => api.request({ method: "GET", path: `${path}?limit=1`, expects: [404] }));
  const metrics = await onEach(controlPlanes, (node) => {
    const request = adminRequest(apiServerUrl(node.machine.identity), { method: "GET", path: "/metrics" });
    return unlessDown(node, () => look(node.remote, sh`(${request}) | grep ^${DEPRECATED_METRIC}`));
  });
  return apiRisks(metrics.join("\n"), addons, target.version);
}

async function etcdFactsOf(node: NodeHost, { version, upgradeVia, etcd }: Survey["target"]): Promise<EtcdFacts> {
  const [space, { live }] = await together(spaceOf(node), readPods(node.remote));
  const from = { version: podVersion(live.apiServer) ?? version, imageTag: imageTag(live.etcd) };
  const steps = live.etcd ? etcdSteps(from, { ...etcd, version }, upgradeVia) : [];
  return { name: node.machine.name, space, refusal: steps.map((step) => etcdRefusal(...step)).find(Boolean) };
}

/** The risks that lie with the control planes together: the APIs in use, and etcd. */
export async function clusterRisks(survey: Survey): Promise<Risk[]> {
  const controlPlanes = survey.nodes.filter(({ role }) => role === "controlPlane");
  const [apis, members] = await together(
    removedApis(survey, controlPlanes),
    onEach(
      survey.target.etcd.external ? [] : controlPlanes,
      async (node) => (await unlessDown(node, () => etcdFactsOf(node, survey.target))) ?? { name: node.machine.name },
    ),
  );
  return [...apis, ...etcdRisks(members)];
}
