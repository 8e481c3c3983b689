// The only place that runs `kubeadm init`.
import { API_PORT, joinHostPort } from "../../config/addresses";
import type { Machine } from "../../config/machine";
import { type Bag, unique } from "../../config/objects";
import { PKI_DIR } from "../../config/paths";
import { initConfiguration, kubeProxyConfiguration } from "../../config/render/kubeadm";
import { fullConfiguration, type Inheritance } from "../../config/render/recipe";
import { REVISION } from "../../config/render/static-pod";
import type { ControlPlaneView, MemberSettings } from "../../config/views";
import { HostError } from "../../errors";
import { fixedSettingsIn, mismatches, mismatchOf } from "../../plan/adoption";
import type { MachineState } from "../../plan/ownership";
import { permitFor } from "../../plan/reset";
import { type Script, sh } from "../../ssh/script";
import type { Access } from "../access";
import { manifestPath, recipeOf, type RenderedPod } from "../change/pod-record";
import type { NodeContext } from "../node/context";
import { checkEndpointBeforeInit } from "../node/endpoint";
import { checkNamedFiles, layFoundations } from "../node/foundations";
import { runHooks } from "../node/hooks";
import { registration, runKubeadm } from "../node/kubeadm-job";
import { resetMember } from "../node/reset";
import { changeRecord, claimantOf, readMachine } from "../record";
import { begin } from "../step";
import { Api } from "./api";
import { storedConfiguration } from "./configuration";
import { ControlPlanes, type Vantage } from "./control-planes";
import { revive } from "./deletion";
import { newToken } from "./invitation";
import { survey } from "./survey";

/** The settings of the first control plane. */
export type Founder = MemberSettings & { name: string };

export const founderContext = (
  { remote, machine }: Vantage,
  cluster: ControlPlaneView,
  declared: Machine[],
  settings: Founder,
): NodeContext<ControlPlaneView> => ({ remote, role: "controlPlane", machine, settings, cluster, declared });

interface Variation {
  skipPhases?: string[];
  inherited?: Inheritance;
  /** Gives a script to run just before kubeadm. */
  prelude?: (pods: RenderedPod[]) => Promise<Script>;
}

async function undoInit({ remote, machine }: Vantage, state: MachineState): Promise<void> {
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
  context: NodeContext<ControlPlaneView>,
  { skipPhases = [], inherited, prelude }: Variation = {},
): Promise<void> {
  const { remote, cluster } = context;
  const state = await readMachine(remote);
  if (state.membership === "member") return;
  if (state.membership === "incomplete") await undoInit(context, state);
  if (state.record?.clusterId)
    await changeRecord(remote, context.machine, { clusterId: undefined, isClusterDeleted: undefined });
  const pods = await layFoundations(context, [], { inherited });
  const script = await prelude?.(pods);
  await runHooks(context, "beforeJoin");
  await checkNamedFiles(remote, pods);
  await checkEndpointBeforeInit(context);
  await begin(remote, "kubeadm init");
  const documents = [
    initConfiguration(registration(context), newToken()),
    fullConfiguration(recipeOf(context), inherited),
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
  cluster: ControlPlaneView,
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
  cluster: ControlPlaneView,
  machines: Machine[],
): Promise<Found | undefined> {
  const sightings = await survey(access, machines);
  const members = sightings.filter(({ standing }) => standing === "member");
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
  for (const { remote, failure, standing } of sightings) {
    if (failure) throw failure;
    if (standing === "replaced")
      throw remote.error(
        "has been rebuilt, or is in another cluster",
        undefined,
        "Check its host, or run `pulumi up --refresh`.",
      );
  }
  return undefined;
}
