import { randomUUID } from "node:crypto";
import { type HostSettings, hostSettings } from "../config/host";
import { type Identity, isSameMachine, type Machine } from "../config/machine";
import { nodeSettings, type PoolArguments } from "../config/node-settings";
import { omit, pick } from "../config/values/objects";
import { InvalidInput } from "../config/schema/parse";
import { NODE_CLASS, type Role } from "../config/settings";
import { isUnknown } from "../config/values/unknown";
import { causeOf, HostKeyError, UnreachableError } from "../errors";
import type { Task } from "../runtime/task";
import { changedPaths, touched, touches } from "../plan/changes";
import {
  type Change,
  type Definition,
  hasUnfinishedWork,
  type Named,
  pendingIf,
  type Progress,
} from "../pulumi/definition";
import type { Remote } from "../runtime/remote";
import { remoteOf } from "../runtime/access";
import { keepHostSettings } from "../phases/installed-settings";
import { withinBudget } from "../phases/budget";
import { Api } from "../clients/kubernetes";
import type { NodeHost } from "../clients/control-planes";
import { inspect } from "../phases/inspect-host";
import { hostDrift, prepare, prepareAdopted } from "../phases/host-software";
import { installCleaner } from "../phases/release";
import { oneByOne, type TakeTurn } from "../phases/containerd-restart";
import { writeRecord } from "../runtime/machine-record";
import { converge } from "../runtime/step";
import { hostsOf, noteHost, tracked } from "./declared-hosts";
import { deleteHost } from "./host-delete";
import { argumentsOf, clusterOf } from "./inputs";
import { reachLeavingNode } from "./leave";
import { absentMachines, declaredClusters, failedCreates } from "./this-run";

type Inputs = HostSettings & { stack: string; clusterName: string };
interface Observed {
  identity: Identity;
}

const machineIn = ({ name, host, ssh, identity }: Named & Inputs & Observed, hostId: string): Machine => ({
  name,
  hostId,
  address: host,
  ssh,
  identity,
});

const remoteFor = (task: Task, host: Named & Inputs, identity?: Identity): Remote =>
  remoteOf({ task, ssh: host.cluster.ssh }, { name: host.name, address: host.host, ssh: host.ssh, identity });

/** Workers keep within `maxUnavailable`. Control planes go one by one, and so do workers with no API to ask. */
function turnOf(node: NodeHost, { name, role, clusterName, cluster }: Named & Inputs, clusterId?: string): TakeTurn {
  const alone = oneByOne(node.remote, `${clusterName} ${role}`);
  if (role !== "worker" || !clusterId) return alone;
  return async (disturb) => {
    const hosts = hostsOf(clusterName);
    const controlPlanes = [...hosts.values()].flatMap((host) => (host.role === "controlPlane" && host.machine) || []);
    const api = Api.through({ task: node.remote.task, ssh: cluster.ssh }, clusterName, controlPlanes);
    const settings = hosts.get(name)!.budget;
    await ((await api.isUp()) ? withinBudget({ ...node, role, api, clusterId, settings }, disturb) : alone(disturb));
  };
}

/** In words, if the program gives the machine another name or address than it has. */
function identityChange({ identity }: Observed, { nodeName, nodeIp }: Inputs): string | undefined {
  const differs = (given: string | undefined, own: string | undefined): boolean =>
    !!given && !isUnknown(given) && given !== own;
  if (differs(nodeName, identity.nodeName)) return `nodeName cannot change, since it joined as ${identity.nodeName}.`;
  const hasNewIp =
    !isUnknown(nodeIp) && (differs(nodeIp?.[0], identity.nodeIp) || differs(nodeIp?.[1], identity.secondaryIp));
  return hasNewIp ? `nodeIp cannot change, since it joined as ${identity.nodeIp}.` : undefined;
}

async function claimAndPrepare(
  remote: Remote,
  host: Named & Inputs,
  hostId: string,
  onClaim?: (observed: Observed) => void,
): Promise<Observed & Progress> {
  const hostKey = await remote.connect();
  return remote.exclusively(async () => {
    const owner = { stack: host.stack, cluster: host.clusterName, role: host.role };
    const inspection = await inspect(remote, host, owner, { resource: host.resourceUrn, hostId }, (name) =>
      declaredClusters.has(name),
    );
    const { token, nodeName, nodeIp, secondaryIp } = inspection.record;
    const observed = { identity: { token, hostKey, bastionKeys: remote.bastionKeys, nodeName, nodeIp, secondaryIp } };
    const machine = machineIn({ ...host, ...observed }, hostId);
    noteHost(host, { machine });
    onClaim?.(observed);
    const former = hostsOf(host.clusterName).get(host.name)?.former;
    const succeeds = host.role === "controlPlane" && former && !isSameMachine(former.machine, machine);
    await writeRecord(
      remote,
      succeeds
        ? { ...inspection.record, predecessor: { ...omit(former.machine, ["ssh"]), isRenamed: former.isRenamed } }
        : inspection.record,
    );
    if (inspection.record.adoption?.previous) await keepHostSettings(remote, host);
    // Other resources need to know the machine, but nothing is installed on it yet.
    if (host.paused) return { ...observed, incomplete: true };
    await converge(remote, [installCleaner(remote, inspection.record)]);
    if (inspection.record.adoption)
      return { ...observed, ...pendingIf(await prepareAdopted(remote, host, inspection)) };
    await prepare({ remote, machine }, host, inspection, turnOf({ remote, machine }, host, inspection.clusterId));
    return observed;
  });
}

async function updateHost(
  task: Task,
  { id, state, news, changed }: Change<Inputs, Observed>,
): Promise<Observed & Progress> {
  const { identity } = state;
  if (
    !hasUnfinishedWork(state) &&
    changed.every((path) => touches([path], "secretPaths", "paused", "cluster.timeouts"))
  )
    return { identity };
  const remote = remoteFor(task, news, identity);
  const failure = state.incomplete ? undefined : await remote.probe();
  if (!(failure instanceof UnreachableError)) return claimAndPrepare(remote, news, id);
  await task.warn(
    `${remote.label} does not answer, so its changes wait for the next \`pulumi up\`: ${causeOf(failure)}.`,
  );
  return { identity, pending: ["it missed changes while it was down"] };
}

const loginsOf = ({ cluster: { install } }: Inputs): object =>
  Object.entries(install.registries ?? {}).filter(([, { username }]) => username);

export const host: Definition<Inputs, Observed> = {
  observedKeys: ["identity"],
  timeouts: ({ cluster }) => cluster.timeouts,

  check(raw, olds, warn) {
    const cluster = clusterOf(raw);
    const role = raw.role as Role;
    declaredClusters.add(cluster.name);
    const node = nodeSettings(role, raw.name, argumentsOf(raw, "cluster", "poolArguments", "role", "stack"), {
      cluster,
      pool: raw.poolArguments as PoolArguments | undefined,
    });
    // Holding this would leave the node on a machine that Pulumi is about to delete.
    const moved = (["host", "instanceId"] as const).find(
      // An address is unknown while its VM is only updated. An id is not.
      (key) => olds && node[key] !== olds[key] && (key === "instanceId" || !isUnknown(node[key])),
    );
    if (moved && node.paused === true)
      throw new InvalidInput([
        `${NODE_CLASS[role]} "${raw.name}" is paused, so its ${moved} cannot change. Unpause it first.`,
      ]);
    // No refusal here, since undoing such an edit looks the same. The Cluster refuses before `kubeadm init`.
    if (moved && role === "controlPlane" && olds!.clusterName !== cluster.name && !isUnknown(node[moved]))
      warn(
        `The program renames its cluster and changes its ${moved} in one edit. That is refused unless a control plane of the cluster stays in the program. Make one change, run \`pulumi up\`, and then make the other.`,
      );

    noteHost(
      { name: raw.name, clusterName: cluster.name },
      { role, ssh: cluster.settings.ssh, budget: pick(node, ["pool", "maxUnavailable"]), progress: "queued" },
    );
    return { ...hostSettings(role, cluster.settings, node), stack: raw.stack as string, clusterName: cluster.name };
  },

  plan(changed, news, olds) {
    const isUpgrade = touches(changed, "cluster.version");
    const restartsContainerd =
      touches(changed, ...["containerdConfig", "trustedCAs", "proxy"].map((key) => `cluster.install.${key}`)) ||
      changedPaths(loginsOf(olds), loginsOf(news)).length > 0;
    return [
      touches(changed, "kubeletVersion") && !isUpgrade && "stage the kubelet",
      isUpgrade && `stage Kubernetes ${isUnknown(news.cluster.version) ? "" : news.cluster.version} and its images`,
      restartsContainerd ? "restart containerd" : isUpgrade && "restart containerd if the pause image is new",
      touches(changed, "cluster.install.registries") && "update registry mirrors",
      touches(changed, "hostAliases") && "update /etc/hosts",
    ].filter((line) => line !== false);
  },

  diff({ id, state, news, changed, isDeclared }) {
    const replaces = touched(changed, "host", "instanceId");
    const former = { machine: machineIn(state, id), isRenamed: state.clusterName !== news.clusterName };
    if (isDeclared) noteHost(news, { former });
    if (replaces.length > 0) return { replaces };
    const isIdle = news.paused || (changed.length === 0 && !hasUnfinishedWork(state) && !state.unread);
    if (isDeclared)
      noteHost(news, {
        machine: former.machine,
        progress: isIdle ? "done" : "queued",
        identityChange: identityChange(state, news),
      });
    const owner = `${NODE_CLASS[news.role]} "${news.name}"`;
    const wayForward = "Remove the node and run `pulumi up`; then add it again.";
    if (news.role !== state.role)
      throw new InvalidInput([
        `${owner}: ${news.host} is a ${NODE_CLASS[state.role]}, and cannot change its role in place. ${wayForward}`,
      ]);
    return {};
  },

  async create(creation, news) {
    const id = randomUUID();
    const observed = await tracked(news, () =>
      claimAndPrepare(remoteFor(creation.task, news), news, id, (claimed) => creation.recordAs(id, claimed)),
    );
    return { id, observed };
  },

  onFailedCreate: () => failedCreates.add("Host"),

  update: (task, change) => tracked(change.news, () => updateHost(task, change)),

  // A machine that answers and cannot be read, as with a missing or refused credential, is no dead worker.
  isFatalToRead: (error) => !(error instanceof UnreachableError),

  async read(task, id, state) {
    const remote = remoteFor(task, state, state.identity);
    const failure = await remote.probe();
    if (failure instanceof HostKeyError) {
      await task.warn(failure.message);
      return { drift: ["its host key has changed"] };
    }
    if (failure) throw failure;
    const drift = await hostDrift(remote, state, id);
    return drift ? { drift } : "gone";
  },

  async delete(task, id, state) {
    if (absentMachines.has(state.identity.token)) return;
    const machine = machineIn(state, id);
    const remote = await reachLeavingNode(task, machine, state.cluster.ssh, state.clusterName);
    await deleteHost(remote, { ...state, machine });
  },
};
