// Upgrades the kubelets that the control planes' next release would leave too far behind. All others wait for their
// node's own update, and so are drained once.
import { Api } from "../../clients/kubernetes";
import type { MemberContext } from "../../clients/node-context";
import { isMemberOf, probeMembers } from "../../clients/probe-members";
import { linkTools } from "../../components/kubelet";
import { kubeletNeeds } from "../../components/kubelet-config";
import { readRemovalSettings } from "../../components/removal-settings";
import type { ClusterInputs } from "../../config/cluster-inputs";
import { nodeSettings } from "../../config/node-settings";
import { readConfig } from "../../config/render/yaml";
import { memberSettings } from "../../config/resource-inputs";
import type { Role } from "../../config/settings";
import { omit } from "../../config/values/objects";
import { KUBELET_SKEW, minorOf, versionIn } from "../../config/values/versions";
import { HostError } from "../../errors";
import { putBackInService, uncordon } from "../../phases/cordon";
import { drain } from "../../phases/drain";
import { awaitKubelet, awaitServing, checkQuorum } from "../../phases/serving";
import { awaitWorkloads } from "../../phases/workload-recovery";
import { isInService, isSilent, type KubeNode } from "../../plan/objects";
import { kubeletStops } from "../../plan/upgrade";
import type { NodeHost } from "../../runtime/access";
import { together } from "../../runtime/concurrency";
import { operation } from "../../runtime/operation";
import { readIfExists, readJsonFile } from "../../runtime/reads";
import { converge } from "../../runtime/step";
import { transact, undoInterrupted } from "../../runtime/transaction";
import { holdOutsideWindow } from "../../runtime/window";
import { kubeletInheritanceSchema } from "../../stored/adopted-settings";
import { INHERITANCE_FILE, KUBELET_PATCH_FILE } from "../../stored/paths";
import { findWorkers, rollWorkers } from "../workers";

interface Upgrading {
  api: Api;
  clusterId: string;
  cluster: ClusterInputs;
}

const SIGN_FIRST =
  "Put version back, make any change to that node's drain or hooks, and run `pulumi up`. Then upgrade.";

const kubeletOf = ({ status }: KubeNode): string => status.nodeInfo?.kubeletVersion.slice(1) ?? "";
const isTooOld = (node: KubeNode, release: string): boolean =>
  !!versionIn(kubeletOf(node)) && minorOf(release) - minorOf(kubeletOf(node)) > KUBELET_SKEW;

/** Refuses, before the first step, an upgrade that a kubelet could not follow to its end. */
export async function checkKubeletsCanFollow({ api, cluster }: Upgrading): Promise<void> {
  const hosts = [...api.task.run.declared.hostsOf(cluster.name).values()];
  for (const node of (await api.nodes()).filter((one) => isTooOld(one, cluster.version))) {
    const host = hosts.find(({ machine }) => machine?.identity.nodeName === node.metadata.name);
    const stops =
      host && !host.isPaused && !isSilent(node)
        ? kubeletStops(kubeletOf(node), host.kubeletVersion, cluster.version, cluster.upgradeVia)
        : [];
    if (host?.machine && stops.length > 0) await readRemovalSettings(api, host.machine, SIGN_FIRST);
    if (stops.length > 0 && stops.every(({ version }) => version)) continue;
    throw new HostError(api.controlPlanes.label, {
      problem: `cannot be upgraded to ${cluster.version}`,
      because: `the kubelet of ${node.metadata.name} is ${kubeletOf(node)}, and may be at most ${KUBELET_SKEW} minor releases behind`,
      next: "Put version back. Upgrade or remove that node in an edit of its own.",
    });
  }
}

/** The Cluster lacks the node's own settings. Its drain and hooks are stored in the cluster, and its kubelet's on the machine. */
async function contextFromCluster(
  { api, clusterId, cluster }: Upgrading,
  { remote, machine }: NodeHost,
  role: Role,
  version: string,
): Promise<MemberContext> {
  const defaults = memberSettings(nodeSettings(role, machine.name, { host: machine.address }), version);
  const next = "To drain it with no hooks on the way, delete that Secret, and run `pulumi up` again.";
  const { rollout } = api.task.run.declared.hostsOf(cluster.name).get(machine.name)?.budget ?? {};
  const settings = { ...defaults, rollout, ...(await readRemovalSettings(api, machine, next)) };
  return { api, clusterId, cluster, remote, machine, role, settings, declared: cluster.controlPlanes };
}

/** The kubelet keeps the settings that the machine has. Only one that is still as it was adopted lacks our files. */
async function switchKubelet(context: MemberContext): Promise<void> {
  const { remote } = context;
  const [patch, inherited] = await together(
    readIfExists(remote, KUBELET_PATCH_FILE),
    readJsonFile(remote, INHERITANCE_FILE, kubeletInheritanceSchema),
  );
  const [kubelet = {}, kubeletExtraArgs = []] = patch
    ? [omit(readConfig(patch), ["apiVersion", "kind"])]
    : (inherited?.adoptedWith ?? []);
  await converge(remote, [linkTools(context)]);
  const { parts } = await kubeletNeeds({ ...context, settings: { ...context.settings, kubelet, kubeletExtraArgs } });
  remote.task.hasChanged = true;
  await transact(remote, "upgrade the kubelet", patch ? parts.map((part) => omit(part, ["files"])) : parts);
}

const STOP = operation<MemberContext & { before: KubeNode }>()
  .phase("undo a change that was cut short", ({ remote }) => converge(remote, [undoInterrupted(remote)]))
  .phase("check that the other control planes keep the cluster up", checkQuorum)
  .phase("drain", drain, { onFailure: putBackInService })
  .phase("upgrade the kubelet", switchKubelet, { onFailure: putBackInService })
  .phase("wait for the Node", (node) => awaitKubelet(node, node.before))
  .phase("wait for its etcd member and API server", awaitServing)
  .phase("uncordon", uncordon)
  .phase("wait for its workloads", awaitWorkloads);

/** `running` is the control planes' release, and `next` the one that they go to. */
export async function catchUpKubelets(upgrading: Upgrading, running: string, next: string): Promise<void> {
  const { api, clusterId, cluster } = upgrading;
  const behind = (await api.nodes()).filter((node) => isTooOld(node, next));
  if (behind.length === 0) return;
  const stop = async (host: NodeHost, role: Role, target: string): Promise<void> => {
    const before = behind.find(({ metadata }) => metadata.name === host.machine.identity.nodeName);
    const version = before && kubeletStops(kubeletOf(before), target, next, cluster.upgradeVia)[0]?.version;
    if (!before || !version) return;
    if (isInService(before)) holdOutsideWindow(api.task.run, cluster.name);
    const context = await contextFromCluster(
      { ...upgrading, cluster: { ...cluster, version: running } },
      host,
      role,
      version,
    );
    await host.remote.exclusively(() => STOP.run(api.task, { ...context, before }));
  };
  const { access, machines } = api.controlPlanes;
  for (const host of (await probeMembers(access, machines)).filter(isMemberOf(clusterId)))
    await stop(host, "controlPlane", cluster.version);
  const { workers } = await findWorkers(api.task, cluster.name, clusterId);
  const due = workers.filter(({ machine }) =>
    behind.some(({ metadata }) => metadata.name === machine.identity.nodeName),
  );
  await rollWorkers(due, (worker) => stop(worker, "worker", worker.kubeletVersion));
}
