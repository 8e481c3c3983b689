// The Fleet resource handles what concerns all of a cluster's nodes. The Fleet is checked last and deleted first, so it
// can refuse a removal or a destroy before anything is deleted. It also tells health checks which nodes to count, and
// finishes an adoption or a restore.
import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { FirewallNode } from "../components/node-firewalls";
import type { Machine } from "../config/machine";
import { type PoolArguments, poolSettings } from "../config/node-settings";
import { InvalidInput } from "../config/schema/parse";
import { mapValues, pick } from "../config/values/objects";
import { hasUnknown, isUnknown, type MaybeUnknown, UNKNOWN } from "../config/values/unknown";
import {
  closeFirewallsAfterRemovals,
  fleetDrift,
  type FleetInputs,
  type FleetNode,
  hasTargets,
  lookAtFleet,
  pausedNames,
  publishFleet,
} from "../operations/fleet";
import { deletionsOf } from "../phases/deletions";
import { type Action, disrupts } from "../plan/actions";
import { touched, touches } from "../plan/changes";
import type { Change, Definition } from "../pulumi/definition";
import { type Dependent, leavingAmong } from "../runtime/declarations";
import type { Run } from "../runtime/run";
import { holdOutsideWindow } from "../runtime/window";
import type { ObservedBy } from "../stored/state";
import { fleetSummary } from "./fleet-summary";
import {
  clusterOf,
  itsControlPlanes,
  keepUnknown,
  machinesOf,
  type MaybeUnknownFields,
  ofCluster,
  placeInCluster,
  restoreIdOf,
  type SentClusterId,
  type SentControlPlanes,
} from "./inputs";
import { unpinnedProviderRefusal } from "./unpinned-providers";

interface Sent extends SentClusterId, SentControlPlanes {
  members: (Pick<FleetNode, "name" | "role" | "pool"> & MaybeUnknownFields<FleetNode>)[];
  /** Each machine's identity token. Unset for a Host that has failed. */
  tokens: (MaybeUnknown<string> | null | undefined)[];
  hasNetwork: boolean;
  addresses?: Record<string, MaybeUnknown<string>>;
  retained?: string[];
  dependents?: Dependent[];
  pools: PoolArguments[];
  /** Set only if a node may have `firewall: "open"`. */
  firewalls?: MaybeUnknownFields<Machine>[];
}

/** Under an upstream deleteBeforeReplace, Pulumi calls `diff` without `check`, and the whole list may be unknown. */
type DiffInputs = Omit<FleetInputs, "members"> & { members: MaybeUnknown<FleetNode[]> };

/** A preview does not call the provider for a deleted resource, so the CniConfig cannot give this warning itself. */
const networkWarning = (hadNetwork: true | undefined): string =>
  `${hadNetwork ? "Deleting the CniConfig" : "If this edit deletes a CniConfig, that"} takes the pod network away: every node turns NotReady, and pods reach nothing until there is another. To leave the network in place, give the CniConfig retainOnDelete and run \`pulumi up\` first.`;

const usersAndAddons = ({ dependents = [] }: Pick<FleetInputs, "dependents">): Dependent[] =>
  Array.isArray(dependents) ? dependents.filter(({ kind }) => kind !== "CniConfig") : [];

const verificationPlan = (news: FleetInputs, olds: FleetInputs): Action[] =>
  news.verifiesKubelets && !olds.verifiesKubelets
    ? [disrupts("restart each API server, to verify kubelets", { interrupts: "apiServer" })]
    : [];

/**
 * Pulumi stores the Fleet's inputs before it deletes a node, so the preview after a failed removal could not tell of it
 * otherwise. Only a real run can see that a Node has gone, so a preview leaves an earlier list unknown, as a saved plan needs.
 */
function leavingNodes(
  run: Run,
  clusterId: string,
  members: FleetNode[],
  olds: FleetInputs | undefined,
): FleetInputs["leaving"] {
  if (olds?.leaving?.length && run.declared.isPreview) return keepUnknown<FleetInputs["leaving"]>(UNKNOWN);
  const nodes = run.declared.looks.get(clusterId)?.nodes;
  const isListed = (node: Pick<FleetNode, "name" | "nodeName">): boolean =>
    members.some(({ name, nodeName }) => name === node.name || nodeName === node.nodeName);
  const leaving = [
    ...(olds?.leaving ?? []).filter(({ nodeName }) => nodes?.has(nodeName) ?? true),
    ...(olds?.members ?? [])
      .filter(({ name }) => !olds?.retained?.includes(name))
      .map((node) => pick(node, ["name", "nodeName"])),
  ].filter((node) => !isListed(node));
  if (leaving.length > 0 && members.some(({ nodeName }) => isUnknown(nodeName)))
    return keepUnknown<FleetInputs["leaving"]>(UNKNOWN);
  return leaving.length > 0 || olds?.leaving ? leaving : undefined;
}

/** A Host that this run has not checked, as with `--target`, stays as it was. */
function firewallsOf(
  run: Run,
  { firewalls, cluster }: Sent,
  olds: FleetInputs | undefined,
): FirewallNode[] | undefined {
  const before = olds?.firewalls;
  const nodes = machinesOf<Machine>(firewalls ?? [], before).map((machine): FirewallNode => {
    const host = run.declared.hostsOf(cluster.name).get(machine.name);
    return host
      ? { ...machine, isControlPlane: host.role === "controlPlane", isPaused: host.isPaused, ports: host.ports }
      : { isControlPlane: false, ...before?.find(({ name }) => name === machine.name), ...machine };
  });
  return nodes.some(({ ports }) => ports) ? nodes : undefined;
}

const serverOf = ({
  addresses,
  kubeconfigNode = "",
}: Pick<FleetInputs, "addresses" | "kubeconfigNode">): string | undefined => addresses?.[kubeconfigNode];

export const fleet = (run: Run): Definition<FleetInputs, ObservedBy<"Fleet">, Sent> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  leasedOn: itsControlPlanes,
  place: placeInCluster,

  check(raw, olds, warn) {
    const cluster = clusterOf(run, raw);
    const hasNetwork = raw.hasNetwork === true;
    if (olds && olds.hasNetwork !== false && !hasNetwork) warn(networkWarning(olds.hasNetwork));
    const { tokens } = raw;
    if (!hasUnknown(tokens) && tokens.every((token) => typeof token === "string"))
      run.declared.fleets.set(raw.clusterId, {
        tokens: new Set(tokens),
        hasNetwork,
        dependents: raw.dependents ?? [],
        leaving: leavingAmong(olds?.dependents ?? [], raw.dependents ?? []),
      });
    const before = new Map(olds?.members.map((member) => [member.hostId, member]));
    // While a Host is updated, a preview does not know its Node's name, which stays the same.
    const members = raw.members
      .map((one): FleetNode => ({
        ...one,
        nodeName: isUnknown(one.nodeName) ? (before.get(one.hostId)?.nodeName ?? one.nodeName) : one.nodeName,
        isPaused: keepUnknown(one.isPaused),
        isChecked: keepUnknown(one.isChecked),
      }))
      .sort((a, b) => a.name.localeCompare(b.name, "en"));
    const pausedPools = raw.pools.filter((pool) => poolSettings(cluster, pool).paused === true);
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
    const stranded = members.find(({ isPaused, role }) => isPaused === true && role === "worker");
    if (leaver && stranded && cluster.settings.endpoint === undefined)
      throw new InvalidInput([
        `The control plane "${leaver.name}" cannot leave while "${stranded.name}" is paused, since that node's HAProxy would not follow. Unpause it.`,
      ]);
    const news = {
      ...ofCluster(raw, cluster),
      adopt: cluster.settings.adopt || undefined,
      restoreId: restoreIdOf(cluster.settings, olds),
      controlPlanes,
      members,
      hasNetwork,
      verifiesKubelets: cluster.settings.certificates.kubeletServing || undefined,
      addresses: mapValues(raw.addresses ?? {}, (address, name) =>
        isUnknown(address)
          ? (olds?.addresses?.[name] ?? address)
          : address + (run.declared.hostsOf(cluster.name).get(name)?.routeSuffix ?? ""),
      ),
      retained: raw.retained,
      firewalls: firewallsOf(run, raw, olds),
      dependents: raw.dependents,
      kubeconfigNode:
        cluster.settings.endpoint === undefined && cluster.settings.kubeconfig.server === undefined
          ? raw.members[0]?.name
          : undefined,
      leaving: leavingNodes(run, raw.clusterId, members, olds),
    };
    const [unpinned] = run.declared.unpinnedProviders.get(cluster.name) ?? [];
    if (unpinned && olds?.kubeconfigNode && news.kubeconfigNode && serverOf(olds) !== serverOf(news))
      throw unpinnedProviderRefusal(cluster.name, unpinned);
    return news;
  },

  plan: (changed, news, olds) => [
    ...verificationPlan(news, olds),
    ...(news.firewalls && touches(changed, "firewalls") ? ["open the nodes' firewalls to each other alone"] : []),
  ],

  summary(raw, news, olds) {
    const actions = olds ? verificationPlan(news, olds) : [];
    return fleetSummary(
      run,
      clusterOf(run, raw).settings,
      news,
      olds,
      actions.length > 0 ? [{ kind: "Fleet", name: "", actions }] : [],
    );
  },

  // Pulumi stores new inputs even without an update, and `check` needs only those. So most changes need no update.
  diff({ state, news, changed }: Omit<Change<FleetInputs, ObservedBy<"Fleet">>, "news"> & { news: DiffInputs }) {
    const { members } = news;
    if (Array.isArray(members)) closeFirewallsAfterRemovals(run, { ...news, members });
    const isIdle =
      !Array.isArray(members) ||
      [state, { ...news, members }].every((one) => !hasTargets(one) && pausedNames(one).length === 0);
    return {
      replaces: touched(changed, "clusterId"),
      updates:
        (!isIdle && touches(changed, "members", "controlPlanes", "cluster")) ||
        (!!news.adopt && touches(changed, "members", "adopt")) ||
        touches(changed, "restoreId", "verifiesKubelets", "firewalls") ||
        // `delete` is given only the outputs, and a rename needs this list there.
        !isDeepStrictEqual(usersAndAddons(state), usersAndAddons(news)),
      // The summary is printed before Pulumi shows the Fleet its own state.
      warning: [
        news.verifiesKubelets &&
          state.areKubeletsUnverified &&
          "`pulumi up` restarts each API server, to verify kubelets, once every kubelet has its certificate.",
        state.strayUsers &&
          `\`pulumi up\` ends the access of ${state.strayUsers.join(", ")}, whom the program does not list.`,
      ]
        .filter(Boolean)
        .join(" "),
    };
  },

  look: (task, { state, news }) => lookAtFleet(task, news, state),

  async create({ task }, news) {
    closeFirewallsAfterRemovals(run, news);
    return { id: randomUUID(), observed: await publishFleet(task, news) };
  },
  update(task, { state, news }) {
    if (news.verifiesKubelets && (!state.verifiesKubelets || state.areKubeletsUnverified))
      holdOutsideWindow(run, news.cluster.name);
    return publishFleet(task, news, state);
  },

  read: async (task, _id, state) => ({ drift: await fleetDrift(task, state) }),

  delete(_operation, _id, state) {
    const names = pausedNames(state);
    deletionsOf(run).formerDependents.set(state.clusterId, state.dependents ?? []);
    if (names.length === 0) return Promise.resolve(void deletionsOf(run).completedClusters.add(state.clusterId));
    const which = `${names.slice(0, 5).join(", ")}${names.length > 5 ? " and others" : ""}`;
    throw new Error(
      `Cluster "${state.cluster.name}" cannot be deleted while these are paused: ${which}. Unpause them and run \`pulumi up\` first.`,
    );
  },
});
