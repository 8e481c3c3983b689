// Upgrades the static pods of every control plane. Kubelets follow, each in its node's own update, so none
// gets ahead of an API server.
import gt from "semver/functions/gt";
import { API_PORT, httpsUrl } from "../../config/addresses";
import { POD_NAMES, type PodComponent } from "../../config/components";
import { seconds } from "../../config/duration";
import { flagName } from "../../config/flags";
import type { Machine } from "../../config/machine";
import { mapValues, valueAt } from "../../config/objects";
import { RECORD_DIR } from "../../config/paths";
import { clusterConfiguration, upgradeConfiguration } from "../../config/render/kubeadm";
import { podDifferences, type PodWishes, revisionOf } from "../../config/render/static-pod";
import type { Recipe } from "../../config/render/recipe";
import { toYaml } from "../../config/render/yaml";
import type { Volume } from "../../config/schema/component";
import { CONTROL_PLANE_LABEL } from "../../config/settings";
import { releaseOf } from "../../config/versions";
import type { ControlPlaneView } from "../../config/views";
import { causeOf, HostError, RERUN } from "../../errors";
import { isMarked, isSilent } from "../../plan/objects";
import { etcdRefusal, etcdSeries } from "../../plan/upgrade";
import { runJob } from "../../ssh/jobs";
import type { Remote } from "../../ssh/remote";
import { lines, type Script, sh } from "../../ssh/script";
import { BACKUP_STATE_DIR, backupScript } from "../backup/script";
import { awaitNewPod, awaitPod, markTime, podFailure } from "../change/health";
import { keepKubeletConfig, KUBELET_CONFIG, KUBELET_CONFIG_COPY } from "../change/kubelet";
import {
  manifestPath,
  patchFile,
  podRecordFile,
  type PodState,
  readPods,
  type RenderedPod,
  renderPods,
} from "../change/pod-record";
import { awaited, cannotGoBack, imageTag, podVersion, restart, revised } from "../change/pods";
import { type Part, transact } from "../change/transaction";
import { binaryLinks, FLAGS_FILE, switchLinks } from "../node/kubelet";
import { renewAll } from "../node/renewal";
import { readMachine } from "../record";
import { begin, onEach } from "../step";
import { adminRequest, type Api } from "./api";
import { storedConfiguration } from "./configuration";
import { Etcd } from "./etcd";
import { kubeadmPath } from "./kubeadm";
import { survey } from "./survey";

/** With no `backup`, only the newest is kept. */
const UNSCHEDULED = { directory: `${RECORD_DIR}/snapshots`, keep: 1 };

interface Member extends PodState {
  remote: Remote;
  machine: Machine;
}

/** A resumed upgrade keeps the one from before it began. */
async function takeBackup({ remote, machine }: Member, { version, backup }: ControlPlaneView): Promise<void> {
  const marker = `${BACKUP_STATE_DIR}/before-${version}`;
  const script = backupScript(backup ?? UNSCHEDULED, (await readMachine(remote)).clusterId!, machine.identity);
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

/** kubeadm would wait five minutes on a component whose log already has the cause. It alone can put etcd's data back. */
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
 * A flag that the same edit changes or removes may be one that the new release rejects, so that applies now. New flags,
 * volumes and files follow in the node's own update.
 */
function upgradeRecipe({ configuration, wishes }: Recipe, cluster: ControlPlaneView): Recipe {
  const next = structuredClone(cluster);
  const kept = mapValues(wishes as Record<string, PodWishes>, (wish, name) => {
    const component = next[name as PodComponent];
    component.extraArgs = component.extraArgs.filter((flag) =>
      wish.flags.some((old) => flagName(old) === flagName(flag)),
    );
    if ("extraVolumes" in component)
      component.extraVolumes = valueAt(configuration, [name, "extraVolumes"]) as Volume[];
    return { ...wish, flags: component.extraArgs };
  });
  return { wishes: kept, configuration: clusterConfiguration(next) };
}

/**
 * kubeadm takes minutes to swap the pods, and leaves alone those that are as it would write them. So they are swapped
 * between its checks and the rest of its work. A new series of etcd is left to it, since only it can put the data back.
 */
function swapAhead(
  { remote, machine, live }: Member,
  cluster: ControlPlaneView,
  verb: string,
  configuration: object,
  changed: RenderedPod[],
): Part[] {
  const [etcd, apiServer] = ["etcd", "apiServer"].map((name) => changed.find(({ component }) => component === name));
  const [from, to] = [etcd?.live, etcd?.pod].map((pod) =>
    etcdSeries({ version: cluster.version, imageTag: imageTag(pod) }),
  );
  if (!apiServer || from !== to || !releaseOf(cluster.version).hasApplyPhases) return [];
  const kubeadm = kubeadmPath(cluster);
  const { nodeName, nodeIp } = machine.identity;
  const path = `/api/v1/namespaces/kube-system/pods/${POD_NAMES.apiServer}-${nodeName}`;
  const prepare = sh`printf %s ${toYaml(configuration)} >"$PRIVATE/upgrade.yaml"
    ${kubeadm} upgrade ${verb} phase preflight --config "$PRIVATE/upgrade.yaml" ${verb === "apply" ? ["--yes"] : []}
    ${renewAll(machine, cluster, kubeadm)}`;
  // By the mirror pods, kubeadm tells whether this is the last control plane, and so whether to upgrade the add-ons.
  const awaitMirror = sh`deadline=$(($(date +%s) + ${seconds(remote.operation.timeouts.retry)}))
    until (${adminRequest(httpsUrl(nodeIp, API_PORT), { method: "GET", path })}) | grep -qF ${revisionOf(apiServer.pod)!}; do
      [ "$(date +%s)" -lt $deadline ] || { echo 'The kubelet did not report the new API server.'; exit 1; }; sleep 0.5
    done`;
  const restarts = changed.map((one) => ({ ...restart(remote, one, live.apiServer), action: undefined }));
  return [{ apply: prepare }, ...restarts, { apply: awaitMirror }];
}

async function upgradeMember(member: Member, cluster: ControlPlaneView, verb: "apply" | "node"): Promise<void> {
  const { remote, machine } = member;
  const state = await readPods(remote);
  const recipe = upgradeRecipe(state.record!, cluster);
  const kubeadm = kubeadmPath(cluster);
  const rendered = await renderPods(remote, kubeadm, machine.identity, recipe, { ...state.record, live: state.live });
  const pods = rendered.pods.map((one) => (podDifferences(one, one.live).length > 0 ? revised(one) : one));
  const changed = pods.filter((one) => !rendered.pods.includes(one));
  const undoable = pods.filter(({ component }) => component !== "etcd");
  const links = binaryLinks({ role: "controlPlane", cluster, settings: cluster }).filter(
    ({ name }) => name !== "kubelet",
  );
  const skipped = cluster.kubeProxy === false && releaseOf(cluster.version).hasApplyPhases ? ["addon/kube-proxy"] : [];
  const configuration = upgradeConfiguration(verb, cluster.version, skipped);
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
      watchedKubeadm(kubeadm, verb, configuration),
      ...pods.map(({ component, pod }) => awaitNewPod(awaited(remote, component, pod))),
      keepKubeletConfig,
      switchLinks(links),
      sh`rm -rf --one-file-system /etc/kubernetes/tmp/kubeadm-*`,
    ]),
    undo: lines(undoable.map(({ component, live }) => live && awaitPod(awaited(remote, component, live)))),
  };
  remote.operation.hasChanged = true;
  await transact(remote, `upgrade to ${cluster.version}`, [
    ...swapAhead(member, cluster, verb, configuration, changed),
    part,
  ]);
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
      if (isFirst && etcd && behind.length > 0) await takeBackup(member, cluster);
      await upgradeMember(member, cluster, isFirst ? "apply" : "node");
      await etcd?.awaitHealthy(remote.label, machine.identity.nodeIp);
    });
  }
}
