// What concerns a cluster's nodes together. It is the last resource to be checked and the first to be deleted, so it can
// refuse a removal or a destroy before anything has gone. It also tells health checks which nodes they count,
// and ends an adoption or a restore.
import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Machine } from "../config/machine";
import { type PoolArguments, poolSettings } from "../config/node-settings";
import { InvalidInput } from "../config/schema/parse";
import type { Role } from "../config/settings";
import { hasUnknown, isUnknown } from "../config/values/unknown";
import type { Task } from "../runtime/task";
import { touched, touches } from "../plan/changes";
import { healthGroup } from "../plan/health";
import type { Definition } from "../pulumi/definition";
import { finishAdoption, deleteStaleNodes } from "../phases/unmanaged-nodes";
import { deleteStateConfigMap, readStateConfigMap, writeStateConfigMap } from "../clients/state-config-maps";
import { apiOf, clusterOf, machinesOf, ofCluster, type OfCluster, restoreIdOf } from "./inputs";
import { completedClusters, declaredNodes, liveNetworks, wholeLists } from "./this-run";

interface FleetNode {
  name: string;
  hostId: string;
  nodeName: string;
  role: Role;
  pool?: string;
  isPaused: boolean;
  isChecked: boolean;
}

interface Inputs extends OfCluster {
  controlPlanes: Machine[];
  members: FleetNode[];
  adopt?: boolean;
  restoreId?: string;
  /** Unset in what the first release stored. */
  hasNetwork?: boolean;
}

function targetsOf({ members }: Inputs): Record<string, string[]> {
  const groups: Record<string, string[]> = {};
  for (const { role, pool, nodeName } of members.filter(({ isChecked, isPaused }) => isChecked && !isPaused))
    (groups[healthGroup(role, pool)] ??= []).push(nodeName);
  return groups;
}

const hasTargets = (inputs: Inputs): boolean => Object.keys(targetsOf(inputs)).length > 0;
const pausedNames = ({ members }: Inputs): string[] =>
  members.filter(({ isPaused }) => isPaused).map(({ name }) => name);

async function publish(task: Task, news: Inputs, olds?: Inputs): Promise<object> {
  const api = apiOf(task, news.clusterId, news.cluster, news.controlPlanes);
  const names = news.members.map(({ nodeName }) => nodeName);
  if (news.adopt) {
    const known = new Set(olds?.adopt ? olds.members.map(({ hostId }) => hostId) : []);
    const newcomers = news.members.filter(({ hostId }) => !known.has(hostId));
    await finishAdoption(
      api,
      [...names, ...(olds?.members ?? []).map(({ nodeName }) => nodeName)],
      newcomers.flatMap(({ nodeName }) => declaredNodes.get(`${news.cluster.name}/${nodeName}`)?.machine ?? []),
    );
  }
  if (news.restoreId !== olds?.restoreId && olds && (await deleteStaleNodes(api, names)))
    await liveNetworks.get(news.clusterId)?.(task);
  if (hasTargets(news)) await writeStateConfigMap(api, "health", targetsOf(news));
  else if (olds && hasTargets(olds) && pausedNames(news).length === 0) await deleteStateConfigMap(api, "health");
  return {};
}

/** A preview asks no provider about a deletion, so the CniConfig cannot say this itself. */
const networkWarning = (hadNetwork: true | undefined): string =>
  `${hadNetwork ? "Deleting the CniConfig" : "If this edit deletes a CniConfig, that"} takes the pod network away: every node turns NotReady, and pods reach nothing until there is another. To leave the network in place, give the CniConfig retainOnDelete and run \`pulumi up\` first.`;

export const fleet: Definition<Inputs, object> = {
  observedKeys: [],
  timeouts: ({ cluster }) => cluster.timeouts,

  check(raw, olds, warn) {
    const cluster = clusterOf(raw);
    const hasNetwork = raw.hasNetwork === true;
    if (olds && olds.hasNetwork !== false && !hasNetwork) warn(networkWarning(olds.hasNetwork));
    const tokens = raw.tokens as unknown[];
    if (!hasUnknown(tokens) && tokens.every((token) => typeof token === "string"))
      wholeLists.set(raw.clusterId as string, { tokens: new Set(tokens), hasNetwork });
    const before = new Map(olds?.members.map((member) => [member.hostId, member]));
    // While a Host is updated, a preview does not know its Node's name, which stays the same.
    const members = (raw.members as FleetNode[])
      .map((one) =>
        isUnknown(one.nodeName) ? { ...one, nodeName: before.get(one.hostId)?.nodeName ?? one.nodeName } : one,
      )
      .sort((a, b) => a.name.localeCompare(b.name, "en"));
    const pausedPools = (raw.pools as PoolArguments[]).filter((pool) => poolSettings(cluster, pool).paused === true);
    const names = new Set(members.map(({ name }) => name));
    const isHeld = ({ isPaused, pool }: FleetNode): boolean =>
      isPaused || cluster.settings.paused === true || pausedPools.some(({ name }) => name === pool);
    const refused = [...before.values()].filter((member) => !names.has(member.name) && isHeld(member));
    if (refused.length > 0)
      throw new InvalidInput(
        refused.map(
          ({ name }) => `The node "${name}" is paused, so it cannot be removed. Put it back, and unpause it first.`,
        ),
      );
    const controlPlanes = machinesOf(raw.controlPlanes, olds?.controlPlanes);
    const leaver = olds?.controlPlanes.find(({ hostId }) => !controlPlanes.some((other) => other.hostId === hostId));
    const stranded = members.find(({ isPaused, role }) => isPaused && role === "worker");
    if (leaver && stranded && cluster.settings.endpoint === undefined)
      throw new InvalidInput([
        `The control plane "${leaver.name}" cannot leave while "${stranded.name}" is paused, since that node's HAProxy would not follow. Unpause it.`,
      ]);
    return {
      ...ofCluster(raw, cluster),
      adopt: cluster.settings.adopt || undefined,
      restoreId: restoreIdOf(cluster.settings, olds),
      controlPlanes,
      members,
      hasNetwork,
    };
  },

  plan: () => [],

  // Its inputs are stored even when it is not updated, and they are all that check needs.
  diff({ state, news, changed }) {
    const isIdle =
      !Array.isArray(news.members) || [state, news].every((one) => !hasTargets(one) && pausedNames(one).length === 0);
    return {
      replaces: touched(changed, "clusterId"),
      updates:
        (!isIdle && touches(changed, "members", "controlPlanes", "cluster")) ||
        (!!news.adopt && touches(changed, "members", "adopt")) ||
        touches(changed, "restoreId"),
    };
  },

  create: async ({ task }, news) => ({ id: randomUUID(), observed: await publish(task, news) }),
  update: (task, { state, news }) => publish(task, news, state),

  async read(task, _id, state) {
    if (!hasTargets(state)) return { drift: [] };
    const noted = await readStateConfigMap(apiOf(task, state.clusterId, state.cluster, state.controlPlanes), "health");
    return { drift: isDeepStrictEqual(noted, targetsOf(state)) ? [] : ["the ConfigMap pulumi-kubeadm-health differs"] };
  },

  delete(_operation, _id, state) {
    const names = pausedNames(state);
    if (names.length === 0) return Promise.resolve(void completedClusters.add(state.clusterId));
    const which = `${names.slice(0, 5).join(", ")}${names.length > 5 ? " and others" : ""}`;
    throw new Error(
      `Cluster "${state.cluster.name}" cannot be deleted while these are paused: ${which}. Unpause them and run \`pulumi up\` first.`,
    );
  },
};
