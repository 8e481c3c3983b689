import { randomUUID } from "node:crypto";
import type { Machine } from "../config/machine";
import { omit } from "../config/objects";
import { InvalidInput } from "../config/schema/parse";
import { NODE_CLASS, nodeSettings, type Role } from "../config/settings";
import { hasUnknown, UNKNOWN } from "../config/unknown";
import { controlPlaneView, HOST_ARGUMENTS, type MemberSettings, workerView, type WorkerView } from "../config/views";
import { causeOf, UnreachableError } from "../errors";
import type { Operation } from "../operation";
import { touched, touches } from "../plan/changes";
import { type Definition, hasUnfinishedWork, type Named } from "../pulumi/definition";
import { remoteOf } from "../steps/access";
import { Api } from "../steps/cluster/api";
import { ControlPlanes } from "../steps/cluster/control-planes";
import type { MemberContext } from "../steps/node/context";
import { checkIsDown } from "../steps/node/liveness";
import { convergeMember, memberDrift } from "../steps/node/member";
import { argumentsOf, clusterOf, machineOf, machinesOf } from "./inputs";
import { leaveCluster, reachLeaver } from "./leave";
import { liveClusters } from "./this-run";

interface Inputs extends MemberSettings {
  machine: Machine;
  clusterId: string;
  cluster: WorkerView;
  controlPlanes: Machine[];
}
interface Observed {
  uid: string;
}

function contextOf(role: Role, operation: Operation, inputs: Inputs): MemberContext {
  const { machine, cluster, clusterId, controlPlanes } = inputs;
  const access = { operation, ssh: cluster.ssh };
  // The only control plane may be one that is about to leave.
  const members = liveClusters.get(clusterId)?.members ?? [];
  const api = new Api(new ControlPlanes(access, cluster.name, [...controlPlanes, ...members]));
  return {
    remote: remoteOf(access, machine),
    role,
    machine,
    settings: inputs,
    cluster,
    clusterId,
    declared: controlPlanes,
    api,
  };
}

const declaredNodes = new Map<string, { urn: string; machine: Machine }>();

/** Neither shows in the program: it takes the machines' own answers. */
function checkIsDistinct(role: Role, { name, resourceUrn }: Named, clusterName: string, machine: Machine): void {
  if (hasUnknown(machine.identity)) return;
  const { token, nodeName } = machine.identity;
  const clashes = {
    [token]: "are the same machine. Remove one of them.",
    [`${clusterName}/${nodeName}`]: `would both be the Node ${nodeName}. Give one of them a nodeName.`,
  };
  for (const [key, clash] of Object.entries(clashes)) {
    const other = declaredNodes.get(key);
    if (other && other.urn !== resourceUrn) {
      throw new InvalidInput([
        `${NODE_CLASS[role]} "${name}" (${machine.address}) and "${other.machine.name}" (${other.machine.address}) ${clash}`,
      ]);
    }
    declaredNodes.set(key, { urn: resourceUrn, machine });
  }
}

/** Changes that matter only to later operations. */
function isStateOnly(role: Role, { cluster }: Inputs, path: string): boolean {
  const ignoresRoster = typeof cluster.endpoint === "string" || (role === "worker" && cluster.endpoint !== undefined);
  const paths = [
    "drain",
    "hooks",
    "secretPaths",
    "machine.ssh",
    "cluster.name",
    "cluster.ssh",
    "cluster.timeouts",
    "cluster.kubeconfig.proxyUrl",
  ];
  return touches([path], ...paths, ...(ignoresRoster ? ["controlPlanes"] : []));
}

export const node = (role: Role): Definition<Inputs, Observed> => ({
  observedKeys: ["uid"],
  timeouts: ({ cluster }) => cluster.timeouts,

  check(raw, olds) {
    const cluster = clusterOf(raw);
    const args = argumentsOf(raw, "cluster", "clusterId", "machine", "controlPlanes", "hasWorkers");
    const machine = machineOf(raw.machine, olds && [olds.machine]);
    checkIsDistinct(role, raw, cluster.name, machine);
    return {
      ...omit(nodeSettings(role, raw.name, { ...args, host: UNKNOWN }, raw.hasWorkers === true), HOST_ARGUMENTS),
      machine,
      clusterId: raw.clusterId as string,
      cluster: (role === "controlPlane" ? controlPlaneView : workerView)(cluster.name, cluster.settings),
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
    };
  },

  plan: (changed, { cluster }) =>
    [
      ...touched(changed, "labels", "annotations", "taints").map((what) => `set ${what}; nothing restarts`),
      touches(changed, "controlPlanes") && cluster.endpoint === undefined && "reload HAProxy; open connections stay",
      touches(changed, "cluster.certSANs", "cluster.kubeconfig.server") &&
        "reissue the API server's certificate; nothing restarts",
    ].filter((line) => line !== false),

  diff({ state, news, changed }) {
    if (touches(changed, "machine.hostId", "machine.identity.token")) return { replaces: ["machine"] };
    if (touches(changed, "clusterId")) return { replaces: ["clusterId"] };
    const fixed = state.uid ? touched(changed, "kubelet", "kubeletExtraArgs") : [];
    if (fixed.length === 0) return {};
    throw new InvalidInput([
      `${NODE_CLASS[role]} "${news.name}": ${fixed.join(" and ")} cannot change on a node that has joined. Put it back, or replace the machine.`,
    ]);
  },

  async create({ operation, recordAs }, news) {
    const id = randomUUID();
    recordAs(id, { uid: "" });
    const context = contextOf(role, operation, news);
    await context.remote.connect();
    return { id, observed: { uid: await convergeMember(context, id) } };
  },

  async update(operation, { id, state, news, changed }) {
    if (!hasUnfinishedWork(state) && changed.every((path) => isStateOnly(role, news, path))) return { uid: state.uid };
    const context = contextOf(role, operation, news);
    const failure = await context.remote.probe();
    if (!failure) return { uid: await convergeMember(context, id) };
    if (!(failure instanceof UnreachableError)) throw failure;
    await checkIsDown(context.api, news.machine, failure);
    await operation.warn(
      `${context.remote.label} is down, so its changes wait for the next \`pulumi up\`: ${causeOf(failure)}.`,
    );
    return { uid: state.uid, pending: ["it missed changes while it was down"] };
  },

  read: (operation, _id, state) => memberDrift(contextOf(role, operation, state)),

  async delete(operation, nodeId, state) {
    const timeouts = liveClusters.get(state.clusterId)?.view.timeouts ?? operation.timeouts;
    const remote = await reachLeaver({ ...operation, timeouts }, state.machine, state.cluster.ssh, state.cluster.name);
    await leaveCluster(remote, { ...state, role, settings: state, nodeId });
  },
});
