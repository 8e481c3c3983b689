// The only place that runs `kubeadm init`.
import { newToken } from "../clients/join-credentials";
import type { NodeContext } from "../clients/node-context";
import { checkEndpointBeforeInit } from "../components/endpoint";
import { controlPlaneSpecOf, manifestPath, type RenderedPod } from "../components/static-pod-rendering";
import type { ClusterInputs } from "../config/cluster-inputs";
import { fullConfiguration } from "../config/render/control-plane-spec";
import { initConfiguration, kubeProxyConfiguration } from "../config/render/kubeadm";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { runHooks } from "../phases/hooks";
import { registration, runKubeadm } from "../phases/kubeadm-job";
import { checkNamedFiles, writePrerequisites } from "../phases/prerequisites";
import { resetMember } from "../phases/reset";
import type { MachineState } from "../plan/ownership";
import { permitFor } from "../plan/reset";
import { type Access, type NodeHost, remoteOf } from "../runtime/access";
import { changeRecord, claimantOf, readMachine } from "../runtime/machine-record";
import { operation } from "../runtime/operation";
import { begin } from "../runtime/step";
import { type Script, sh } from "../scripts/script";
import { REVISION } from "../stored/names";
import { PKI_DIR } from "../stored/paths";
import type { Inheritance } from "../stored/pod-record";

/** The node on which `kubeadm init` would run. */
export function firstControlPlaneContext(access: Access, cluster: ClusterInputs): NodeContext<ClusterForControlPlane> {
  const { founder: settings, controlPlanes: declared } = cluster;
  const machine = declared.find(({ name }) => name === settings?.name);
  if (!settings || !machine) throw new TypeError("The Cluster's inputs lack its first control plane.");
  return { remote: remoteOf(access, machine), role: "controlPlane", machine, settings, cluster, declared };
}

async function undoInit({ remote, machine }: NodeHost, state: MachineState): Promise<void> {
  // Reset only our own init. Someone else's node has no CA key, or an API server without our revision.
  const manifest = manifestPath("apiServer");
  const isOwnInit =
    state.clusterId === state.record?.clusterId ||
    (await remote.test(
      sh`[ ! -s /etc/kubernetes/kubelet.conf ] || { [ -e ${PKI_DIR}/ca.key ] && { [ ! -s ${manifest} ] || grep -q ${REVISION} ${manifest}; }; }`,
    ));
  const request = { action: "retry init", machine: state, claimant: claimantOf(machine), isOwnInit } as const;
  await resetMember(remote, "controlPlane", permitFor(remote.label, request));
}

/** How a restore's init differs from a new cluster's. */
interface Variation {
  skipPhases?: string[];
  inherited?: Inheritance;
  /** Gives a script to run just before kubeadm. */
  prepare?: (pods: RenderedPod[]) => Promise<Script>;
}

type Starting = NodeContext<ClusterForControlPlane> & Variation & { state: MachineState };

async function kubeadmInit(node: Starting & { prelude?: Script }): Promise<void> {
  const { remote, cluster, inherited, skipPhases = [], prelude } = node;
  await begin(remote, "kubeadm init");
  const documents = [
    initConfiguration(registration(node), newToken(remote.task.run)),
    fullConfiguration(controlPlaneSpecOf(node), inherited),
    ...(cluster.kubeProxy ? [kubeProxyConfiguration(cluster.kubeProxy)] : []),
  ];
  const skipped = ["show-join-command", ...skipPhases, ...(cluster.kubeProxy ? [] : ["addon/kube-proxy"])];
  await runKubeadm(node, "init", documents, {
    flags: ["--skip-token-print", `--skip-phases=${skipped.join()}`],
    prelude,
  });
}

const INIT = operation<Starting>()
  .phaseIf(
    ({ state }) => state.membership === "incomplete",
    "undo an earlier try",
    (node) => undoInit(node, node.state),
  )
  .phaseIf(
    ({ state }) => !!state.record?.clusterId,
    "forget the machine's former cluster",
    ({ remote, machine }) => changeRecord(remote, machine, { clusterId: undefined, isClusterDeleted: undefined }),
  )
  .find("write what kubeadm reads", async (node) => ({
    pods: await writePrerequisites(node, [], { inherited: node.inherited }),
  }))
  .find("prepare a restore's data", async ({ prepare, pods }) => ({ prelude: await prepare?.(pods) }))
  .phase("run the beforeJoin hooks", (node) => runHooks(node, "beforeJoin"))
  .phase("check the files that flags name", ({ remote, pods }) => checkNamedFiles(remote, pods))
  .phase("check the endpoint", checkEndpointBeforeInit)
  .phase("kubeadm init", kubeadmInit);

/** Does nothing on a machine that is a member already. The caller holds the host's lock. */
export async function initialize(node: NodeContext<ClusterForControlPlane>, variation: Variation = {}): Promise<void> {
  const state = await readMachine(node.remote);
  if (state.membership !== "member") await INIT.run(node.remote.task, { ...node, ...variation, state });
}
