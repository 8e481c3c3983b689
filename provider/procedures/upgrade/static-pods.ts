// Upgrades one control plane's static pods, as a transaction.
import { adminRequest } from "../../clients/api-request";
import { kubeadmPath } from "../../clients/kubeadm";
import { Api } from "../../clients/kubernetes";
import { renewAll } from "../../components/certificate-renewal";
import { checkQuota } from "../../components/etcd-space";
import { binaryLinks, switchLinks } from "../../components/kubelet";
import { keepKubeletConfig } from "../../components/kubelet-config";
import { askStagedPods } from "../../components/staged-programs";
import {
  manifestPath,
  patchFile,
  podRecordFile,
  type PodState,
  readPods,
  type RenderedPod,
  renderPods,
} from "../../components/static-pod-rendering";
import { awaited, imageTag, restart, revised } from "../../components/static-pods";
import { ENCRYPTION_FLAG } from "../../config/flag-rules";
import type { Machine } from "../../config/machine";
import { fullConfiguration, inheritedFlags } from "../../config/render/control-plane-spec";
import { podsConfiguration, skippedAddons, upgradeConfiguration, withTimeouts } from "../../config/render/kubeadm";
import { podDifferences, revisionOf } from "../../config/render/static-pod";
import { toYaml } from "../../config/render/yaml";
import type { ClusterForControlPlane } from "../../config/resource-inputs";
import type { Volume } from "../../config/schema/component";
import { apiServerUrl } from "../../config/values/addresses";
import { POD_NAMES, type PodComponent } from "../../config/values/components";
import { seconds } from "../../config/values/duration";
import { flagName, type Flags, flagValue } from "../../config/values/flags";
import { mapValues, textAt, unique, valueAt } from "../../config/values/objects";
import { releaseOf } from "../../config/values/versions";
import { etcdSeries } from "../../plan/upgrade";
import { awaitNewPod, awaitPod, markTime, podFailure } from "../../runtime/probes";
import type { Remote } from "../../runtime/remote";
import type { Task } from "../../runtime/task";
import { type Part, transact } from "../../runtime/transaction";
import { lines, type Script, sh } from "../../scripts/script";
import { KEY_VOLUME } from "../../stored/names";
import { FLAGS_FILE, KUBELET_CONFIG, KUBELET_CONFIG_COPY } from "../../stored/paths";
import type { ControlPlaneSpec, Owned, PodRecord } from "../../stored/pod-record";
import { customizedDns, keepingDns, removeDnsPatch } from "./core-dns";

/** A kubelet that could not report a pod at its start tries again only after a minute or two. */
const LEAST_MIRROR_SECONDS = 300;

export const mirrorPodSeconds = ({ timeouts }: Task): number => Math.max(LEAST_MIRROR_SECONDS, seconds(timeouts.retry));

const isEncryptionFlag = (flag: string): boolean => flagName(flag) === ENCRYPTION_FLAG;

/** Its file or volume may come only with the node's own update. */
const isNewPath = (flag: string, before: Flags): boolean => flagValue(flag).startsWith("/") && !before.includes(flag);

/**
 * Treats the encryption flag and key volumes as not ours, so that the upgrade keeps what a rolled-back edit added for
 * reading with a new key.
 */
const withoutKeys = ({ flags, volumes, env }: Owned): Owned => ({
  env,
  flags: flags.filter((name) => name !== ENCRYPTION_FLAG),
  volumes: volumes.filter((name) => !name.startsWith(KEY_VOLUME)),
});

export interface UpgradeTarget extends PodState {
  remote: Remote;
  machine: Machine;
}

/**
 * Stops kubeadm once a component's log shows a failure, which saves five minutes. etcd is not watched: only kubeadm can
 * roll its data back.
 */
const watchedKubeadm = (kubeadm: string, verb: string, configuration: object): Script => sh`
  printf %s ${toYaml(configuration)} >"$PRIVATE/upgrade.yaml"; ${markTime}
  ${kubeadm} upgrade ${verb} --config "$PRIVATE/upgrade.yaml" ${verb === "apply" ? ["--yes"] : []} & pid=$!
  while [ -d /proc/$pid ] && ! grep -qs '^State:.Z' /proc/$pid/status; do
    ${podFailure([POD_NAMES.apiServer, POD_NAMES.controllerManager, POD_NAMES.scheduler], 3)} >"$PRIVATE/cause"
    [ ! -s "$PRIVATE/cause" ] || { kill $pid; exit 1; }
    sleep 1
  done
  wait $pid`;

/**
 * A flag that the same edit changes or removes, also an adopted one, may be one that the new release rejects, so that applies now. New flags,
 * paths, volumes and files follow in the node's own update, and so does any change to encryption, which is guarded there.
 */
function specForUpgrade(
  { configuration, podSettings, inherited }: PodRecord,
  cluster: ClusterForControlPlane,
): ControlPlaneSpec {
  const next = structuredClone(cluster);
  const kept = mapValues(podSettings, (settings, name) => {
    const component = next[name as PodComponent];
    const encryption = settings.flags.filter(isEncryptionFlag);
    const before = (flag: string): Flags => settings.flags.filter((old) => flagName(old) === flagName(flag));
    const adopted = inheritedFlags(inherited, name as PodComponent).map(flagName);
    component.extraArgs = [
      ...component.extraArgs
        .filter((flag) => before(flag).length > 0 || adopted.includes(flagName(flag)))
        .flatMap((flag) => (isEncryptionFlag(flag) || isNewPath(flag, before(flag)) ? before(flag).slice(0, 1) : flag)),
      ...(component.extraArgs.some(isEncryptionFlag) ? [] : encryption),
    ];
    if (name !== "etcd") component.extraVolumes = valueAt(configuration, [name, "extraVolumes"]) as Volume[];
    // An emulation begins in the node's own update, and ends here.
    const binaryVersion = cluster.binaryVersion && settings.binaryVersion;
    return { ...settings, flags: component.extraArgs, binaryVersion };
  });
  next.etcd.dataDir = textAt(configuration, ["etcd", "local", "dataDir"]);
  return { podSettings: kept, configuration: podsConfiguration(next) };
}

/**
 * kubeadm takes minutes to swap the pods, and leaves alone those that are as it would write them. So they are swapped
 * between its checks and the rest of its work. A new etcd minor version is left to kubeadm, which can roll it back, and then
 * only the API server goes ahead. So one that does not come up finds etcd's data as it was.
 */
function swapAhead(
  { remote, machine, live }: UpgradeTarget,
  cluster: ClusterForControlPlane,
  verb: string,
  configuration: object,
  changed: RenderedPod[],
): Part[] {
  const [etcd, apiServer] = ["etcd", "apiServer"].map((name) => changed.find(({ component }) => component === name));
  const [from, to] = [etcd?.live, etcd?.pod].map((pod) =>
    etcdSeries({ version: cluster.version, imageTag: imageTag(pod) }),
  );
  if (!apiServer || !releaseOf(cluster.version).hasApplyPhases) return [];
  const kubeadm = kubeadmPath(cluster);
  const { nodeName } = machine.identity;
  const path = `/api/v1/namespaces/kube-system/pods/${POD_NAMES.apiServer}-${nodeName}`;
  const prepare = sh`printf %s ${toYaml(configuration)} >"$PRIVATE/upgrade.yaml"
    ${kubeadm} upgrade ${verb} phase preflight --config "$PRIVATE/upgrade.yaml" ${verb === "apply" ? ["--yes"] : []}
    ${renewAll(machine, cluster, kubeadm)}`;
  // kubeadm reads the mirror pods to tell whether this is the last control plane, and so whether to upgrade the
  // add-ons.
  const awaitMirror = sh`deadline=$(($(date +%s) + ${mirrorPodSeconds(remote.task)}))
    until (${adminRequest(apiServerUrl(machine.identity), { method: "GET", path })}) | grep -qF ${revisionOf(apiServer.pod)!}; do
      [ "$(date +%s)" -lt $deadline ] || { echo 'The kubelet did not report the new API server.'; exit 1; }; sleep 0.5
    done`;
  const restarts = (etcd && from !== to ? [apiServer] : changed).map((one) => ({
    ...restart(remote, one, live.apiServer),
    action: undefined,
  }));
  return [{ apply: prepare }, ...restarts, { apply: awaitMirror }];
}

export async function upgradeStaticPods(
  member: UpgradeTarget & { api: Api },
  cluster: ClusterForControlPlane,
  { verb, leavesAddons }: { verb: "apply" | "node"; leavesAddons: boolean },
): Promise<void> {
  const { remote, machine } = member;
  const state = await readPods(remote);
  const spec = specForUpgrade(state.record!, cluster);
  const kubeadm = kubeadmPath(cluster);
  const owned = mapValues(state.record!.owned, withoutKeys);
  const rendered = await renderPods(remote, kubeadm, machine.identity, spec, {
    ...state.record,
    owned,
    live: state.live,
  });
  await checkQuota(member, rendered.pods);
  const pods = rendered.pods.map((one) => (podDifferences(one, one.live).length > 0 ? revised(one) : one));
  const changed = pods.filter((one) => !rendered.pods.includes(one));
  await askStagedPods(remote, changed);
  const undoable = pods.filter(({ component }) => component !== "etcd");
  const links = binaryLinks({ role: "controlPlane", cluster, settings: cluster }).filter(
    ({ name }) => name !== "kubelet",
  );
  const { hasApplyPhases } = releaseOf(cluster.version);
  const customized = await customizedDns(member.api);
  const skipped = unique([
    ...skippedAddons(fullConfiguration(spec, state.record!.inherited)),
    ...(customized || leavesAddons ? ["addon/coredns"] : []),
    ...(leavesAddons ? ["addon/kube-proxy"] : []),
  ]);
  const dns = customized && !hasApplyPhases ? await keepingDns(member.api, customized) : undefined;
  const configuration = withTimeouts(upgradeConfiguration(verb, cluster.version, skipped), remote.task.slowness);
  const part: Part = {
    action: `kubeadm upgrade ${verb}, to ${cluster.version}`,
    files: [...pods.map(patchFile), podRecordFile(rendered.record)],
    alters: [
      ...undoable.map(({ component }) => manifestPath(component)),
      KUBELET_CONFIG,
      KUBELET_CONFIG_COPY,
      FLAGS_FILE,
      ...links.map(({ link }) => link),
    ],
    apply: lines([
      dns?.writePatch ?? removeDnsPatch,
      watchedKubeadm(kubeadm, verb, configuration),
      removeDnsPatch,
      ...pods.map(({ component, pod }) => awaitNewPod(awaited(remote, component, pod))),
      keepKubeletConfig,
      switchLinks(links),
      sh`rm -rf --one-file-system /etc/kubernetes/tmp/kubeadm-*`,
    ]),
    undo: lines([
      removeDnsPatch,
      ...undoable.map(({ component, live }) => live && awaitPod(awaited(remote, component, live))),
    ]),
  };
  remote.task.hasChanged = true;
  await transact(remote, `upgrade to ${cluster.version}`, [
    ...swapAhead(member, cluster, verb, configuration, changed),
    part,
  ]);
  await dns?.restore();
}
