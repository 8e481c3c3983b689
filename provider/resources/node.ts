import { randomUUID } from "node:crypto";
import lt from "semver/functions/lt";
import { ignoredFlagWarnings } from "../config/flag-rules";
import type { Machine } from "../config/machine";
import { pick } from "../config/objects";
import { InvalidInput } from "../config/schema/parse";
import { NODE_CLASS, nodeSettings, type Role } from "../config/settings";
import { hasUnknown, UNKNOWN } from "../config/unknown";
import {
  controlPlaneView,
  type ControlPlaneView,
  memberSettings,
  type MemberSettings,
  workerView,
  type WorkerView,
} from "../config/views";
import { causeOf, UnreachableError } from "../errors";
import type { Operation } from "../operation";
import { hasExpired, isRenewalDue } from "../plan/certificates";
import { touches } from "../plan/changes";
import { mergedFlags, nodePlan, realChanges, stillForeign } from "../plan/node-change";
import { checkSkew, etcdRefusal, upgradeRefusal } from "../plan/upgrade";
import { type Definition, hasUnfinishedWork, type Named } from "../pulumi/definition";
import { remoteOf } from "../steps/access";
import { Api } from "../steps/cluster/api";
import { ControlPlanes } from "../steps/cluster/control-planes";
import type { MemberContext } from "../steps/node/context";
import { checkIsDown } from "../steps/node/liveness";
import { convergeMember, type Observation, observeMember } from "../steps/node/member";
import { argumentsOf, clusterOf, machineOf, machinesOf } from "./inputs";
import { leaveCluster, reachLeaver } from "./leave";
import { declaredNodes, isWanted, liveClusters } from "./this-run";

interface Inputs extends MemberSettings {
  machine: Machine;
  clusterId: string;
  cluster: WorkerView;
  controlPlanes: Machine[];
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
    "cluster.nodeDefaults",
    "cluster.kubeconfig.proxyUrl",
  ];
  return touches([path], ...paths, ...(ignoresRoster ? ["controlPlanes"] : []));
}

const OBSERVED_KEYS = ["uid", "foreignFlags", "certificatesExpireAt"] as const;

function refusal(state: Inputs & Observation, news: Inputs): string | undefined {
  if (!state.uid || hasUnknown([news.version, news.cluster])) return undefined;
  if (lt(news.version, state.version))
    return `version cannot go back from ${state.version} to ${news.version}. Put it back, or replace the machine.`;
  const [from, to] = [state, news].map(({ cluster }) => ({
    ...(cluster as Partial<ControlPlaneView>).etcd,
    version: cluster.version,
  }));
  return "etcd" in news.cluster && !to!.external && !upgradeRefusal(from!.version, to!.version)
    ? etcdRefusal(from!, to!)
    : undefined;
}

/** A worker's kubelet renews its own certificate, so its stored date is only a reason to look. */
function needsRenewal({ certificatesExpireAt }: Observation, { cluster }: Inputs): boolean {
  const { certificates } = cluster as Partial<ControlPlaneView>;
  return certificates
    ? !hasUnknown(certificates) && isRenewalDue(certificatesExpireAt, certificates)
    : hasExpired(certificatesExpireAt);
}

export const node = (role: Role): Definition<Inputs, Observation> => ({
  observedKeys: [...OBSERVED_KEYS],
  timeouts: ({ cluster }) => cluster.timeouts,

  check(raw, olds, warn) {
    const cluster = clusterOf(raw);
    const args = argumentsOf(raw, "cluster", "clusterId", "machine", "controlPlanes", "hasWorkers");
    const machine = machineOf(raw.machine, olds && [olds.machine]);
    checkIsDistinct(role, raw, cluster.name, machine);
    const settings = nodeSettings(role, raw.name, { ...args, host: UNKNOWN }, raw.hasWorkers === true);
    checkSkew(raw.name, settings.version, cluster.settings.version);
    ignoredFlagWarnings("kubelet", "kubeletExtraArgs", settings.kubeletExtraArgs).forEach(warn);
    return {
      ...memberSettings(settings, cluster.settings.version),
      machine,
      clusterId: raw.clusterId as string,
      cluster: (role === "controlPlane" ? controlPlaneView : workerView)(cluster.name, cluster.settings),
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
    };
  },

  shown(inputs, { foreignFlags = {} }) {
    const flags = Object.entries(mergedFlags(inputs, foreignFlags)).filter(([, list]) => list.length > 0);
    return { flags: Object.fromEntries(flags), foreignFlags: stillForeign(inputs, foreignFlags) };
  },

  plan: (changed, news, olds) => nodePlan(realChanges(changed, olds, news, olds.foreignFlags), olds, news),

  diff({ state, news, changed }) {
    if (touches(changed, "machine.hostId", "machine.identity.token")) return { replaces: ["machine"] };
    if (touches(changed, "clusterId")) return { replaces: ["clusterId"] };
    const problem = refusal(state, news);
    if (problem) throw new InvalidInput([`${NODE_CLASS[role]} "${news.name}": ${problem}`]);
    const renews = needsRenewal(state, news);
    const warning = `Its certificates are valid until ${state.certificatesExpireAt}, so \`pulumi up\` renews them and restarts its static pods.`;
    return {
      updates: renews || realChanges(changed, state, news, state.foreignFlags).length > 0,
      warning: renews && role === "controlPlane" ? warning : undefined,
    };
  },

  async create({ operation, recordAs }, news) {
    const id = randomUUID();
    recordAs(id, { uid: "", foreignFlags: {} });
    const context = contextOf(role, operation, news);
    await context.remote.connect();
    return { id, observed: await convergeMember(context, id) };
  },

  async update(operation, { id, state, news, changed }) {
    const observed = pick(state, OBSERVED_KEYS);
    if (
      !hasUnfinishedWork(state) &&
      !needsRenewal(state, news) &&
      changed.every((path) => isStateOnly(role, news, path))
    )
      return observed;
    const context = contextOf(role, operation, news);
    const failure = await context.remote.probe();
    if (!failure) return convergeMember(context, id);
    if (!(failure instanceof UnreachableError)) throw failure;
    await checkIsDown(context.api, news.machine, failure);
    await operation.warn(
      `${context.remote.label} is down, so its changes wait for the next \`pulumi up\`: ${causeOf(failure)}.`,
    );
    return { ...observed, pending: ["it missed changes while it was down"] };
  },

  read: (operation, _id, state) => observeMember(contextOf(role, operation, state)),

  async delete(operation, nodeId, state) {
    if (isWanted(state.machine)) return;
    const timeouts = liveClusters.get(state.clusterId)?.view.timeouts ?? operation.timeouts;
    const remote = await reachLeaver({ ...operation, timeouts }, state.machine, state.cluster.ssh, state.cluster.name);
    await leaveCluster(remote, { ...state, role, settings: state, nodeId });
  },
});
