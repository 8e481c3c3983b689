// The only place that runs `kubeadm init`.
import { API_PORT, joinHostPort } from "../config/values/addresses";
import type { Machine } from "../config/machine";
import { type Bag, unique } from "../config/values/objects";
import { PKI_DIR } from "../stored/paths";
import { initConfiguration, kubeProxyConfiguration } from "../config/render/kubeadm";
import { fullConfiguration, type Inheritance } from "../config/render/control-plane-spec";
import { REVISION } from "../config/render/static-pod";
import type { ClusterForControlPlane, MemberSettings } from "../config/resource-inputs";
import { HostError } from "../errors";
import { fixedSettingsIn, mismatches, mismatchOf } from "../plan/adoption";
import type { MachineState } from "../plan/ownership";
import { permitFor } from "../plan/reset";
import { type Script, sh } from "../scripts/script";
import type { Access } from "../runtime/access";
import { manifestPath, controlPlaneSpecOf, type RenderedPod } from "../components/static-pod-rendering";
import type { NodeContext } from "../clients/node-context";
import { checkEndpointBeforeInit } from "../components/endpoint";
import { checkNamedFiles, writePrerequisites } from "../phases/prerequisites";
import { runHooks } from "../phases/hooks";
import { registration, runKubeadm } from "../phases/kubeadm-job";
import { resetMember } from "../phases/reset";
import { changeRecord, claimantOf, readMachine } from "../runtime/machine-record";
import { begin } from "../runtime/step";
import { Api } from "../clients/kubernetes";
import { storedConfiguration } from "../components/kubeadm-config";
import { ControlPlanes, type NodeHost } from "../clients/control-planes";
import { revive } from "./delete-cluster";
import { newToken } from "../clients/join-credentials";
import { probeMembers } from "../clients/probe-members";

/** The settings of the first control plane. */
export type FirstControlPlane = MemberSettings & { name: string };

export const initContext = (
  { remote, machine }: NodeHost,
  cluster: ClusterForControlPlane,
  declared: Machine[],
  settings: FirstControlPlane,
): NodeContext<ClusterForControlPlane> => ({ remote, role: "controlPlane", machine, settings, cluster, declared });

interface Variation {
  skipPhases?: string[];
  inherited?: Inheritance;
  /** Gives a script to run just before kubeadm. */
  prelude?: (pods: RenderedPod[]) => Promise<Script>;
}

async function undoInit({ remote, machine }: NodeHost, state: MachineState): Promise<void> {
  // Someone else's cluster on the machine has no CA key here, or an API server without our revision.
  const manifest = manifestPath("apiServer");
  const isOwnInit =
    state.clusterId === state.record?.clusterId ||
    (await remote.test(
      sh`[ ! -s /etc/kubernetes/kubelet.conf ] || { [ -e ${PKI_DIR}/ca.key ] && { [ ! -s ${manifest} ] || grep -q ${REVISION} ${manifest}; }; }`,
    ));
  const request = { action: "retry init", machine: state, claimant: claimantOf(machine), isOwnInit } as const;
  await resetMember(remote, "controlPlane", permitFor(remote.label, request));
}

/** The caller holds the host's lock. */
export async function initialize(
  context: NodeContext<ClusterForControlPlane>,
  { skipPhases = [], inherited, prelude }: Variation = {},
): Promise<void> {
  const { remote, cluster } = context;
  const state = await readMachine(remote);
  if (state.membership === "member") return;
  if (state.membership === "incomplete") await undoInit(context, state);
  if (state.record?.clusterId)
    await changeRecord(remote, context.machine, { clusterId: undefined, isClusterDeleted: undefined });
  const pods = await writePrerequisites(context, [], { inherited });
  const script = await prelude?.(pods);
  await runHooks(context, "beforeJoin");
  await checkNamedFiles(remote, pods);
  await checkEndpointBeforeInit(context);
  await begin(remote, "kubeadm init");
  const documents = [
    initConfiguration(registration(context), newToken()),
    fullConfiguration(controlPlaneSpecOf(context), inherited),
    ...(cluster.kubeProxy ? [kubeProxyConfiguration(cluster.kubeProxy)] : []),
  ];
  const skipped = ["show-join-command", ...skipPhases, ...(cluster.kubeProxy ? [] : ["addon/kube-proxy"])];
  await runKubeadm(context, "init", documents, {
    flags: ["--skip-token-print", `--skip-phases=${skipped.join()}`],
    prelude: script,
  });
}

/** `where` names the cluster, or its backup. */
export function checkSameSettings(
  where: string,
  configuration: Bag,
  cluster: ClusterForControlPlane,
  { identity }: Machine,
): void {
  const server = joinHostPort({ host: identity.nodeIp, port: API_PORT });
  const wanted = { ...cluster, hasExternalEtcd: !!cluster.etcd.external, etcdImageTag: cluster.etcd.imageTag };
  const found = mismatches(fixedSettingsIn(configuration, server), wanted, cluster.allocatesRanges);
  if (found.length > 0) throw new HostError(where, mismatchOf(found));
}

export interface Found {
  id: string;
  members: Machine[];
}

/** The cluster that the control planes run already: one to adopt, or one that an interrupted run has built. */
export async function findCluster(
  access: Access,
  cluster: ClusterForControlPlane,
  machines: Machine[],
): Promise<Found | undefined> {
  const statuses = await probeMembers(access, machines);
  const members = statuses.filter(({ membership }) => membership === "member");
  const controlPlanes = new ControlPlanes(
    access,
    cluster.name,
    members.map(({ machine }) => machine),
  );
  const [id, ...others] = unique(members.map(({ clusterId }) => clusterId));
  if (others.length > 0) {
    const because = members.map(({ remote, clusterId }) => `  - ${remote.label}: ${clusterId}\n`).join("");
    throw new HostError(controlPlanes.label, {
      problem: "its control planes belong to different clusters",
      because,
      next: "List those of one.",
    });
  }
  if (id) {
    checkSameSettings(
      controlPlanes.label,
      await storedConfiguration(new Api(controlPlanes)),
      cluster,
      members[0]!.machine,
    );
    await revive(controlPlanes, members);
    return { id, members: controlPlanes.machines };
  }
  // A machine that cannot be seen may hold the cluster.
  for (const { remote, failure, membership } of statuses) {
    if (failure) throw failure;
    if (membership === "replaced")
      throw remote.error(
        "has been rebuilt, or is in another cluster",
        undefined,
        "Check its host, or run `pulumi up --refresh`.",
      );
  }
  return undefined;
}
