import { randomUUID } from "node:crypto";
import { type HostSettings, hostSettings } from "../config/host";
import type { Identity, Machine } from "../config/machine";
import { nodeSettings, type PoolArguments } from "../config/node-settings";
import { CLEAN_FILE } from "../config/paths";
import { InvalidInput } from "../config/schema/parse";
import { NODE_CLASS, type Role } from "../config/settings";
import { isUnknown } from "../config/unknown";
import { memberSettings } from "../config/views";
import { causeOf, HostError, HostKeyError, UnreachableError } from "../errors";
import type { Operation } from "../operation";
import { changedPaths, touched, touches } from "../plan/changes";
import { hasClaim, isDispossessed } from "../plan/ownership";
import {
  type Definition,
  hasUnfinishedWork,
  type Named,
  pendingIf,
  type Progress,
  type State,
} from "../pulumi/definition";
import type { Remote } from "../ssh/remote";
import { remoteOf } from "../steps/access";
import { removeLogins } from "../steps/host/containerd";
import { inspect } from "../steps/host/inspect";
import { hostDrift, prepare, prepareAdopted } from "../steps/host/prepare";
import { installCleaner, letGo, release } from "../steps/host/release";
import { readMachine, writeRecord } from "../steps/record";
import { converge } from "../steps/step";
import { argumentsOf, clusterOf } from "./inputs";
import { leaveCluster, reachLeaver } from "./leave";
import { absentMachines, declaredClusters, isWanted, liveClusters, oneAtATime, staging } from "./this-run";

const FORGET_VARIABLE = "PULUMI_KUBEADM_FORGET_UNREACHABLE";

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

const remoteFor = (operation: Operation, host: Named & Inputs, identity?: Identity): Remote =>
  remoteOf({ operation, ssh: host.cluster.ssh }, { name: host.name, address: host.host, ssh: host.ssh, identity });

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
    onClaim?.(observed);
    await writeRecord(remote, inspection.record);
    // Other resources need to know the machine, but nothing is installed on it yet.
    if (host.paused) return { ...observed, incomplete: true };
    await converge(remote, [installCleaner(remote, inspection.record)]);
    if (inspection.record.adoption)
      return { ...observed, ...pendingIf(await prepareAdopted(remote, host, inspection)) };
    await prepare({ remote, machine: machineIn({ ...host, ...observed }, hostId) }, host, inspection);
    return observed;
  });
}

/** In an `up`, the cluster has let the machine go. In a destroy, it may still hold the cluster's data and keys. */
async function giveUp(remote: Remote, state: State<Inputs, Observed>, failure: HostError): Promise<void> {
  const cleaning = `To clean it, run \`sudo sh ${CLEAN_FILE}\` there.`;
  const isGone = failure instanceof UnreachableError || failure instanceof HostKeyError;
  if (process.env[FORGET_VARIABLE] || (isGone && declaredClusters.has(state.clusterName))) {
    return remote.operation.warn(`${remote.label} was not reset: ${causeOf(failure)}. ${cleaning}`);
  }
  const next = `Bring it back and run this again. If it is gone for good, run this again with ${FORGET_VARIABLE}=1.`;
  throw new HostError(remote.label, { problem: "cannot be reset", because: causeOf(failure), next });
}

async function dropClaim(remote: Remote, state: State<Inputs, Observed>, machine: Machine): Promise<void> {
  const { record, membership, clusterId } = await readMachine(remote);
  if (record?.token !== machine.identity.token || isDispossessed(record, machine.hostId)) return;
  if (record.adoption) {
    const { previous } = record.adoption;
    const isOwn = hasClaim(record, machine.hostId) && !hasClaim(previous, machine.hostId);
    return isOwn && !isWanted(machine) ? letGo(remote, previous) : undefined;
  }
  const others = record.claims.filter(({ hostId }) => hostId !== machine.hostId);
  const staying = [...liveClusters].find(([id, { view }]) =>
    clusterId ? id === clusterId : view.name === state.clusterName,
  );
  if (isWanted(machine)) return writeRecord(remote, { ...record, claims: others });
  // With no program to ask, another claim may stand for a resource that stays.
  const rival = staying || record.isVacated ? undefined : others.find(({ resource }) => resource !== state.resourceUrn);
  if (rival) {
    await remote.operation.warn(
      `${remote.label} was not reset, since ${rival.resource} claims it too. If that is gone, run \`sudo sh ${CLEAN_FILE}\` there.`,
    );
    return writeRecord(remote, { ...record, claims: others });
  }
  // A run was killed during its join, so no node in state stands for it.
  if (membership !== "none" && staying) {
    const { role, name, host, kubeletVersion } = state;
    const settings = memberSettings(nodeSettings(role, name, { host }), kubeletVersion);
    await leaveCluster(remote, {
      role,
      machine,
      settings,
      cluster: staying[1].view,
      clusterId: staying[0],
      controlPlanes: [],
    });
  }
  await removeLogins(remote, state.cluster);
  await release(remote, record);
}

const loginsOf = ({ cluster: { install } }: Inputs): object =>
  Object.entries(install.registries ?? {}).filter(([, { username }]) => username);

export const host: Definition<Inputs, Observed> = {
  observedKeys: ["identity"],
  timeouts: ({ cluster }) => cluster.timeouts,

  check(raw, olds) {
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

  diff({ state, news, changed }) {
    const replaces = touched(changed, "host", "instanceId");
    if (replaces.length > 0) return { replaces };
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
    const observed = await claimAndPrepare(remoteFor(creation.operation, news), news, id, (claimed) =>
      creation.recordAs(id, claimed),
    );
    return { id, observed };
  },

  async update(operation, { id, state, news, changed }) {
    const { identity } = state;
    if (
      !hasUnfinishedWork(state) &&
      changed.every((path) => touches([path], "secretPaths", "paused", "cluster.timeouts"))
    )
      return { identity };
    const remote = remoteFor(operation, news, identity);
    const failure = state.incomplete ? undefined : await remote.probe();
    if (failure instanceof UnreachableError) {
      await operation.warn(
        `${remote.label} does not answer, so its changes wait for the next \`pulumi up\`: ${causeOf(failure)}.`,
      );
      return { identity, pending: ["it missed changes while it was down"] };
    }
    return staging(news.clusterName, claimAndPrepare(remote, news, id));
  },

  async read(operation, id, state) {
    const remote = remoteFor(operation, state, state.identity);
    const failure = await remote.probe();
    if (failure instanceof HostKeyError) {
      await operation.warn(failure.message);
      return { drift: ["its host key has changed"] };
    }
    if (failure) throw failure;
    const drift = await hostDrift(remote, state, id);
    return drift ? { drift } : "gone";
  },

  async delete(operation, id, state) {
    if (absentMachines.has(state.identity.token)) return;
    const machine = machineIn(state, id);
    const remote = await reachLeaver(operation, machine, state.cluster.ssh, state.clusterName);
    const failure = await remote.probe();
    if (failure) return isWanted(machine) ? undefined : giveUp(remote, state, failure);
    // After a half-finished rename, two Hosts of one run stand for the machine.
    await oneAtATime(state.identity.token, () => remote.exclusively(() => dropClaim(remote, state, machine)));
  },
};
