// The only place that runs `kubeadm init`. The control planes of a new cluster run it together, with the same CAs.
import { newToken } from "../clients/join-credentials";
import { kubeadmPath, validate } from "../clients/kubeadm";
import type { NodeContext } from "../clients/node-context";
import type { SharedFiles } from "../components/credential-record";
import { checkEndpointIsUsable } from "../components/endpoint";
import { manifestPath, type RenderedPod } from "../components/static-pod-rendering";
import type { ClusterInputs, InitSettings } from "../config/cluster-inputs";
import { GRACEFUL_SHUTDOWN } from "../config/graceful-shutdown";
import type { Machine } from "../config/machine";
import { fullConfiguration } from "../config/render/control-plane-spec";
import {
  allowingDataDir,
  initConfiguration,
  kubeletConfiguration,
  kubeProxyConfiguration,
  skippedAddons,
} from "../config/render/kubeadm";
import { controlPlaneSpecOf } from "../config/render/pod-settings";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import type { MachineState } from "../plan/ownership";
import { permitFor } from "../plan/reset";
import { type Access, machinesIn, type NodeHost, remoteOf } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import { changeRecord, claimantOf, readMachine } from "../runtime/machine-record";
import { operation } from "../runtime/operation";
import { begin } from "../runtime/step";
import { lines, type Script, sh } from "../scripts/script";
import { REVISION } from "../stored/names";
import { KUBELET_CERTIFICATE, PKI_DIR } from "../stored/paths";
import type { Inheritance } from "../stored/pod-record";
import { noteAsWritten } from "./fresh-members";
import { runHooks } from "./hooks";
import { bootstrapEtcd, choosePeers, initialClusterFlags, makeAuthorities, undoPeers } from "./initial-members";
import { type KubeadmOptions, markComplete, registration, runKubeadm } from "./kubeadm-job";
import { checkNamedFiles, writePrerequisites } from "./prerequisites";
import { resetMember } from "./reset";

type ControlPlane = NodeContext<ClusterForControlPlane>;

function initContext(access: Access, cluster: ClusterInputs, settings: InitSettings | undefined): ControlPlane {
  const { controlPlanes: declared } = cluster;
  const machine = declared.find(({ name }) => name === settings?.name);
  if (!settings || !machine) throw new TypeError("The Cluster's inputs lack a control plane's settings.");
  return { remote: remoteOf(access, machine), role: "controlPlane", machine, settings, cluster, declared };
}

/** The node on which `kubeadm init` would run. */
export const firstControlPlaneContext = (access: Access, cluster: ClusterInputs): ControlPlane =>
  initContext(access, cluster, cluster.founder);

/** The control planes that may run `kubeadm init` together with the first. */
export const peerContexts = (access: Access, cluster: ClusterInputs): ControlPlane[] =>
  Object.values(cluster.founder?.peers ?? {}).map((settings) => initContext(access, cluster, settings));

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

/** `candidates` are for a new cluster, `shared` for any, and the rest for a restore. */
interface Variation {
  candidates?: ControlPlane[];
  shared?: SharedFiles;
  skipPhases?: string[];
  inherited?: Inheritance;
  /** Gives a script to run just before kubeadm. */
  prepare?: (pods: RenderedPod[]) => Promise<Script>;
}

type Starting = ControlPlane & Variation & { state: MachineState };

function initDocuments(node: ControlPlane & Variation): [object, object, ...object[]] {
  const { remote, cluster, inherited } = node;
  return [
    initConfiguration(registration(node), newToken(remote.task.run)),
    fullConfiguration(controlPlaneSpecOf(node), inherited),
    kubeletConfiguration(GRACEFUL_SHUTDOWN),
    ...(cluster.kubeProxy ? [kubeProxyConfiguration(cluster.kubeProxy)] : []),
  ];
}

/**
 * What kubeadm's `kubelet-finalize` does, without its restart. The kubelet uses that certificate already, and one that has
 * just started puts off a new pod's first probe by up to ten seconds.
 */
const USE_ROTATED_CERTIFICATE = sh`[ ! -e ${KUBELET_CERTIFICATE} ] ||
  sed -i -E ${`s#^( *client-(certificate|key))-data: .*#\\1: ${KUBELET_CERTIFICATE}#`} /etc/kubernetes/kubelet.conf`;

async function kubeadmInit(node: ControlPlane & Variation, options: KubeadmOptions): Promise<void> {
  await begin(node.remote, "kubeadm init");
  const documents = initDocuments(node);
  const [, configuration] = documents;
  const skipped = [
    "show-join-command",
    "kubelet-finalize",
    ...(node.skipPhases ?? []),
    ...skippedAddons(configuration),
  ];
  const flags = ["--skip-token-print", `--skip-phases=${skipped.join()}`, ...allowingDataDir(configuration)];
  await runKubeadm(node, "init", documents, { ...options, flags, sequel: USE_ROTATED_CERTIFICATE });
}

/** What the first control plane does for the whole cluster. `upload-config/kubelet` also annotates each Node. */
const CLUSTER_WIDE_PHASES = ["upload-config/kubeadm", "bootstrap-token", "addon"];

type Written = ControlPlane & { pods: RenderedPod[] };

/** Leaves every machine marked incomplete. The first failure stops the others, which may be waiting for its etcd. */
async function initTogether(members: [Written, ...Written[]]): Promise<void> {
  const [first, ...peers] = members;
  const authorities = await makeAuthorities(first);
  const preludeOf = (member: Written): Script => lines([authorities, bootstrapEtcd(member, members)]);
  let failure: Error | undefined;
  const watch = (): void => {
    if (failure) throw failure;
  };
  // A control plane that joins has no super-admin.conf.
  const ending = sh`rm -f /etc/kubernetes/super-admin.conf`;
  const inits = [
    kubeadmInit(first, { watch, prelude: preludeOf(first), ending: sh`:` }),
    ...peers.map((peer) =>
      kubeadmInit({ ...peer, skipPhases: CLUSTER_WIDE_PHASES }, { watch, prelude: preludeOf(peer), ending }),
    ),
  ];
  await Promise.all(inits.map((init) => init.catch((error: Error) => (failure ??= error))));
  watch();
}

const hasPeers = ({ peers }: { peers: ControlPlane[] }): boolean => peers.length > 0;

const INIT = operation<Starting>()
  .find("undo an earlier try", async (node) => {
    const others = node.declared.filter((machine) => machine !== node.machine);
    const [blank] = await together(
      undoPeers({ task: node.remote.task, ssh: node.cluster.ssh }, others),
      node.state.membership === "incomplete" && undoInit(node, node.state),
    );
    return { candidates: node.candidates?.filter(({ machine }) => blank.includes(machine.name)) ?? [] };
  })
  .find("choose the control planes that start with it", async (node) => ({
    peers: await choosePeers(node, node.candidates),
  }))
  .everywhere("forget the machines' former cluster", {
    nodes: (node) => [node, ...node.peers],
    isDone: async ({ remote }) => !(await readMachine(remote)).record?.clusterId,
    run: ({ remote, machine }) => changeRecord(remote, machine, { clusterId: undefined, isClusterDeleted: undefined }),
  })
  .find("write what kubeadm reads", async (node) => {
    const etcdJoinFlags = hasPeers(node) ? initialClusterFlags([node, ...node.peers]) : [];
    // Only the first holds the virtual IP for now, so that a failed try leaves it on no machine that the next may lack.
    const peers = node.peers.map((peer) => ({ ...peer, awaitsVirtualIp: true }));
    const write = async (one: ControlPlane): Promise<Written> => ({
      ...one,
      pods: await writePrerequisites(one, [], { inherited: node.inherited, shared: node.shared, etcdJoinFlags }),
    });
    // The peers' configurations differ only in names and addresses. Those of a join have nothing else.
    const [, written] = await together(
      validate(node.remote, initDocuments(node), kubeadmPath(node.cluster)),
      onEach([node, ...peers], write),
    );
    return { written };
  })
  .find("prepare a restore's data", async ({ prepare, written }) => ({ prelude: await prepare?.(written[0].pods) }))
  .phase("run the beforeJoin hooks", (node) => runHooks(node, "beforeJoin"))
  .everywhere("check the files that flags name", {
    nodes: ({ written }) => written,
    run: ({ remote, pods }) => checkNamedFiles(remote, pods),
  })
  .phase("check the endpoint", checkEndpointIsUsable)
  .phase("kubeadm init", (node) =>
    hasPeers(node) ? initTogether(node.written) : kubeadmInit(node, { prelude: node.prelude }),
  )
  // A run that ends before this starts afresh. After it the cluster stays, and a peer that is still marked joins again.
  .phaseIf(hasPeers, "count the first as a member", ({ remote }) => remote.run("finish the init", markComplete))
  .everywhere("count its peers as members", {
    nodes: ({ peers }) => peers,
    run: ({ remote }) => remote.run("finish the init", markComplete),
  });

/**
 * Does nothing on a machine that is a member already. The caller holds the locks of the node and its `candidates`.
 * Returns the machines that it knows to be members.
 */
export async function initialize(node: ControlPlane, variation: Variation = {}): Promise<Machine[]> {
  const state = await readMachine(node.remote);
  if (state.membership === "member") return [node.machine];
  const { peers } = await INIT.run(node.remote.task, { ...node, ...variation, state });
  if (!variation.prepare) [node, ...peers].forEach((member) => noteAsWritten(member));
  return machinesIn([node, ...peers]);
}
