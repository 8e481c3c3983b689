// Looks at a whole cluster, and changes nothing. Every read has a deadline, so that dead machines cost seconds.
import { X509Certificate } from "node:crypto";
import { ControlPlanes } from "../clients/control-planes";
import { Etcd } from "../clients/etcd";
import { Api } from "../clients/kubernetes";
import type { MemberContext } from "../clients/node-context";
import { readStateConfigMap } from "../clients/state-config-maps";
import { COREDNS } from "../components/core-dns";
import { KUBE_PROXY_DAEMON_SET } from "../components/kube-proxy";
import { readAddonRecords } from "../components/manifests/addon-records";
import { workloadProblems } from "../components/manifests/health";
import type { ClusterInputs } from "../config/cluster-inputs";
import { withOwnContainerdConfig } from "../config/host";
import type { Machine } from "../config/machine";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import type { StoredCluster, StoredResource } from "../config/stored-cluster";
import { unique } from "../config/values/objects";
import { HostError, UnreachableError } from "../errors";
import { hostDrift } from "../phases/host-software";
import { machineStatus } from "../phases/machine-status";
import { controlPlaneLeadMs, hasExpired, isRenewalDue } from "../plan/certificates";
import { isReady, type KubeNode, readiness, zoneOf } from "../plan/objects";
import type { EtcdMember } from "../plan/quorum";
import type { ClusterStatus, NodeStatus, Problem } from "../plan/status";
import { noEdit, type UnderWay, underWayOn } from "../procedures";
import type { Asked } from "../procedures/procedure";
import { observeControlPlane, type ObservedControlPlane } from "../procedures/under-way";
import type { Task } from "../runtime/task";
import { attemptWithin } from "../runtime/waiting";
import { observeMember } from "./observe-node";
import { memberContext } from "./update-node";

const MACHINE_MS = 12_000;
const DRIFT_MS = 20_000;
/** One process serves every login. */
const MS_PER_NODE = 60;

/** How a resource other than a node or a Host differs from the program. */
export type DriftReader = (task: Task, resource: StoredResource) => Promise<string[]>;

interface NodeReading {
  context: MemberContext;
  status: NodeStatus;
  /** It neither answered nor failed, and so would hold up each later read that asks it. */
  hangs: boolean;
  observed?: ObservedControlPlane;
}

/** A bastion's failure says nothing of the machine behind it. */
const failureOf = (error: HostError, label: string): NodeStatus["failure"] =>
  error.where === label
    ? { ...error.explanation, isSilent: error instanceof UnreachableError }
    : {
        ...error.explanation,
        problem: `is out of reach. ${error.where}: ${error.explanation.problem}`,
        isSilent: false,
      };

async function lookAt(
  task: Task,
  { kind, outputs }: StoredCluster["nodes"][number],
  limitMs: number,
  asked: Asked | undefined,
): Promise<NodeReading> {
  const role = kind === "WorkerNode" ? "worker" : "controlPlane";
  const context = memberContext(role, task, outputs);
  const { name, address, identity } = outputs.machine;
  const status: NodeStatus = { name, role, address, nodeName: identity.nodeName, isPaused: outputs.paused };
  const seen = await attemptWithin(task, limitMs, async () => (await context.remote.probe()) ?? machineStatus(context));
  if (seen instanceof HostError) status.failure = failureOf(seen, context.remote.label);
  else if (seen) status.machine = seen;
  else
    status.failure = {
      problem: "does not answer in time",
      next: "See whether the machine hangs, or is overloaded.",
      isSilent: false,
    };
  const isMember = role === "controlPlane" && status.machine && !status.machine.whyNoMember;
  const observed =
    asked && isMember ? await attemptWithin(task, limitMs, () => observeControlPlane(context, asked)) : undefined;
  return { context, status, hangs: !seen, observed: observed instanceof HostError ? undefined : observed };
}

const nodeStatusOf = (node: KubeNode | undefined): NodeStatus["node"] =>
  node
    ? {
        readiness: isReady(node) ? "Ready" : "NotReady",
        reason: isReady(node) ? undefined : readiness(node)?.message,
        isCordoned: !!node.spec.unschedulable,
        zone: zoneOf(node),
        pressures: node.status.conditions?.flatMap(({ type, status }) =>
          type.endsWith("Pressure") && status === "True" ? type : [],
        ),
        kubeletVersion: node.status.nodeInfo?.kubeletVersion.slice(1),
      }
    : { readiness: "missing", isCordoned: false };

/** On any other node, reading drift would wait for what is down. */
const isSound = ({ machine }: NodeStatus): boolean =>
  !!machine &&
  !machine.whyNoMember &&
  [machine.stoppedUnits, machine.downComponents, machine.halfDone].every((list) => list.length === 0);

/** The control planes apply most settings, and so have newer ones than the Cluster. */
export const settingsOf = ({ cluster, nodes }: StoredCluster): ClusterForControlPlane | undefined =>
  (nodes.find(({ kind }) => kind === "ControlPlaneNode")?.outputs.cluster as ClusterForControlPlane | undefined) ??
  cluster?.outputs;

function expiriesOf(stored: StoredCluster, nodes: NodeStatus[]): ClusterStatus["expiries"] {
  const { certificates, etcd } = settingsOf(stored) ?? {};
  if (!certificates) return [];
  const [{ kubeconfig }, caExpiresAt] = [stored, stored.cluster?.outputs.caExpiresAt];
  const ofEtcd = etcd?.external && new Date(new X509Certificate(etcd.external.clientCert).validTo).toISOString();
  const leadMs = controlPlaneLeadMs(certificates);
  const earliest = (role: NodeStatus["role"]): string | undefined =>
    nodes.flatMap((node) => (node.role === role && node.machine?.certificatesExpireAt) || []).sort()[0];
  const [ofControlPlanes, ofKubelets] = [earliest("controlPlane"), earliest("worker")];
  return [
    {
      what: "a control plane's certificate",
      at: ofControlPlanes,
      isDue: hasExpired(ofControlPlanes, Date.now() + leadMs),
    },
    { what: "a kubelet's certificate", at: ofKubelets, isDue: hasExpired(ofKubelets) },
    {
      what: "etcd.external.clientCert",
      at: ofEtcd,
      isDue: hasExpired(ofEtcd, Date.now() + leadMs),
      argument: "etcd.external" as const,
    },
    { what: "the kubeconfig", at: kubeconfig?.expiresAt, isDue: isRenewalDue(kubeconfig?.expiresAt, certificates) },
    {
      what: "the CA",
      at: caExpiresAt,
      isDue: isRenewalDue(caExpiresAt, { validity: certificates.caValidity }),
      argument: "rotate.ca" as const,
    },
  ].flatMap(({ at, ...rest }) => (at ? { ...rest, at } : []));
}

/** Its join follows an edit that waits for the window, and nothing is wrong with it. */
const waitsToJoin = ({ kind, outputs }: StoredResource<{ uid?: unknown }>): boolean =>
  kind.endsWith("Node") && !!outputs.isWaiting && !outputs.uid;

/** The machines of a cluster's nodes, and the way to its API through those control planes whose API server is ready. */
async function lookAtMachines(task: Task, stored: StoredCluster): Promise<{ looked: NodeReading[]; api?: Api }> {
  const limitMs = MACHINE_MS + MS_PER_NODE * stored.nodes.length;
  const looked = await Promise.all(
    stored.nodes
      .filter((node) => !waitsToJoin(node))
      .map((node) => lookAt(task, node, limitMs, stored.cluster?.outputs)),
  );
  const serving = looked.filter(({ status }) => status.machine?.isApiReady).map(({ context }) => context.machine);
  const { ssh, etcd } = stored.cluster?.outputs ?? {};
  // An API server goes on saying that it is ready for a while after etcd has lost its quorum.
  const hasStorage = !!etcd?.external || looked.some(({ status }) => status.machine?.hasEtcdQuorum);
  return {
    looked,
    api: ssh && hasStorage && serving.length > 0 ? Api.through({ task, ssh }, stored.name, serving) : undefined,
  };
}

/** Reads within a deadline, and gives undefined for a read that fails. */
type Read = <T>(where: string, action: () => Promise<T>) => Promise<T | undefined>;

const notingFailuresIn =
  (failures: Problem[], task: Task, limitMs: number): Read =>
  async (where, action) => {
    const found = await attemptWithin(task, limitMs, action);
    if (found instanceof HostError) failures.push({ where: found.where, ...found.explanation });
    else if (found === undefined)
      failures.push({
        where,
        problem: "could not be read in time",
        next: "See whether the control planes are overloaded, and try again.",
      });
    else return found;
    return undefined;
  };

function etcdMembers(task: Task, { name, ssh }: ClusterInputs, looked: NodeReading[]): Promise<EtcdMember[]> {
  const machinesWhere = (holds: (status: NodeStatus) => unknown): Machine[] =>
    looked.filter(({ status }) => holds(status)).map(({ context }) => context.machine);
  const withQuorum = machinesWhere(({ machine }) => machine?.hasEtcdQuorum);
  const all = machinesWhere(({ role }) => role === "controlPlane");
  return new Etcd(new ControlPlanes({ task, ssh }, name, withQuorum, all)).members();
}

async function nodeDrift(
  { name, hosts }: StoredCluster,
  context: MemberContext,
  { controlPlanes }: Api,
): Promise<string[]> {
  const host = hosts.find(({ id }) => id === context.machine.hostId);
  const api = new Api(new ControlPlanes(controlPlanes.access, name, controlPlanes.machines, context.declared));
  const [ofNode, ofHost] = await Promise.all([
    observeMember({ ...context, api }),
    host && hostDrift(context.remote, withOwnContainerdConfig(host.outputs), host.id),
  ]);
  return [...(ofHost?.drift ?? []), ...ofNode.drift];
}

async function podProblems(api: Api): Promise<Problem[]> {
  const [records, network] = await Promise.all([readAddonRecords(api), readStateConfigMap(api, "network")]);
  const paths = [COREDNS, KUBE_PROXY_DAEMON_SET, ...[network, ...records].flatMap((one) => one?.applied ?? [])];
  return (await workloadProblems(api, unique(paths))).map(({ where, explanation }) => ({ where, ...explanation }));
}

function halfDoneIn({ nodes, hosts, resources, pendingOperations }: StoredCluster): string[] {
  const joined = new Set(nodes.map(({ outputs }) => outputs.machine.hostId));
  return [
    ...pendingOperations,
    ...resources
      .filter((one) => one.outputs.incomplete && !one.outputs.paused && !waitsToJoin(one))
      .map(({ kind, outputs }) => `${kind} ${outputs.name} failed partway`),
    ...hosts.filter(({ id }) => !joined.has(id)).map(({ outputs }) => `${outputs.name} has no node`),
  ];
}

/** The state has the program of the last run that ended, and so may lack the edit that a killed run began. */
function proceduresOf(
  { cluster }: StoredCluster,
  readings: NodeReading[],
): Pick<ClusterStatus, "unfinished" | "isRotationHeld"> {
  const observed = readings.flatMap((reading) => reading.observed ?? []);
  const underWay = cluster ? underWayOn(observed, cluster.outputs, noEdit(cluster.outputs)) : [];
  const isHeld = ({ id, isAtRest }: UnderWay): boolean => !!isAtRest && id !== "restore";
  return {
    unfinished: underWay
      .filter((one) => !isHeld(one))
      .map(({ problem, missingEdit }) => ({
        problem,
        next: missingEdit
          ? `${missingEdit}, unless the program has that already. If no run is under way, run \`pulumi up\`.`
          : "If no run is under way, run `pulumi up`, and read its preview.",
      })),
    isRotationHeld: underWay.some(isHeld),
  };
}

export async function clusterStatus(
  task: Task,
  stored: StoredCluster,
  driftOfResource: DriftReader,
): Promise<ClusterStatus> {
  const { name, cluster, resources } = stored;
  const { looked, api } = await lookAtMachines(task, stored);
  const failures: Problem[] = [];
  const read = notingFailuresIn(failures, task, DRIFT_MS + MS_PER_NODE * looked.length);
  const readNodeDrift = async ({ context, status }: NodeReading, through: Api): Promise<void> => {
    status.drift = await read(context.remote.label, () => nodeDrift(stored, context, through));
  };
  const hasQuorum = looked.some(({ status }) => status.machine?.hasEtcdQuorum);
  const others =
    api && !looked.some(({ hangs }) => hangs)
      ? resources.filter(({ kind }) => !["Host", "ControlPlaneNode", "WorkerNode"].includes(kind))
      : [];
  const [members, kubeNodes, workloads = [], drift] = await Promise.all([
    cluster && hasQuorum ? read("etcd", () => etcdMembers(task, cluster.outputs, looked)) : undefined,
    api && read("The list of Nodes", () => api.nodes()),
    api && read("The add-ons' pods", () => podProblems(api)),
    Promise.all(
      others.map(async (resource) => {
        const where = `${resource.kind} "${resource.outputs.name}"`;
        return { where, differences: (await read(where, () => driftOfResource(task, resource))) ?? [] };
      }),
    ),
    api && Promise.all(looked.filter(({ status }) => isSound(status)).map((one) => readNodeDrift(one, api))),
  ]);
  const byName = new Map(kubeNodes?.map((node) => [node.metadata.name, node]));
  const nodes = looked.map(({ status }) => ({
    ...status,
    node: kubeNodes && nodeStatusOf(byName.get(status.nodeName)),
  }));
  return {
    name,
    id: cluster?.id,
    version: cluster?.outputs.version,
    binaryVersion: cluster?.outputs.binaryVersion,
    isApiUp: !!api,
    nodes,
    etcd: cluster && !cluster.outputs.etcd.external ? { members } : undefined,
    expiries: expiriesOf(stored, nodes),
    hasBackupSchedule: !!settingsOf(stored)?.backup,
    drift: drift.filter(({ differences }) => differences.length > 0),
    workloads,
    failures,
    halfDone: halfDoneIn(stored),
    waiting: unique(resources.flatMap(({ outputs }) => (outputs.isWaiting ? outputs.name : []))),
    ...proceduresOf(stored, looked),
  };
}
