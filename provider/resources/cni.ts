import { randomUUID } from "node:crypto";
import { cniFileProblem } from "../config/cni-file";
import { cniSettings, isPerNode } from "../config/cni-settings";
import { nodeCapacity } from "../config/node-ranges";
import { clusterAccess } from "../config/resource-inputs";
import { InvalidInput } from "../config/schema/parse";
import { type ClusterSettings, DEFAULT_REPOSITORY } from "../config/settings";
import { familyOf } from "../config/values/addresses";
import { asStored } from "../config/values/manifests";
import { hasUnknown, isUnknown, UNKNOWN } from "../config/values/unknown";
import {
  createNetwork,
  deleteNetwork,
  followRemovals,
  type NetworkInputs,
  type NetworkNode,
  refreshNetwork,
  SWITCHING,
  updateNetwork,
} from "../operations/network";
import { type Action, disrupts, disturbs } from "../plan/actions";
import { touched, touches } from "../plan/changes";
import { warningOf } from "../plan/hazards/hazard";
import { networkHazards } from "../plan/hazards/kube-proxy";
import { membershipPlan } from "../plan/membership-plan";
import type { Change, Definition } from "../pulumi/definition";
import type { Run } from "../runtime/run";
import { holdOutsideWindow, refuseOutsideWindow } from "../runtime/window";
import type { ObservedBy } from "../stored/state";
import {
  argumentsOf,
  awaitsJoin,
  clusterOf,
  controlPlanesAmongNodes,
  keepUnknown,
  listOrNone,
  machinesOf,
  type MaybeUnknownFields,
  placeInCluster,
  restoreIdOf,
  type SentClusterId,
} from "./inputs";

interface Sent extends SentClusterId {
  nodes: MaybeUnknownFields<NetworkNode>[];
  hasOwnRanges: boolean;
}

function capacityProblem(
  { cluster: { podSubnets }, nodes }: NetworkInputs,
  { controllerManager }: ClusterSettings,
): string | undefined {
  if (isUnknown(controllerManager) || hasUnknown([podSubnets, controllerManager.extraArgs])) return undefined;
  const capacity = nodeCapacity(podSubnets, controllerManager.extraArgs);
  if (nodes.length <= capacity) return undefined;
  return `networking.podSubnet ${podSubnets.join(",")} has room for ${capacity} nodes, and there are ${nodes.length}. Use a wider one, or give smaller ranges with --node-cidr-mask-size-ipv${familyOf(podSubnets[0]!)} in controllerManager.extraArgs.`;
}

function ownRepositoryOf({ install }: ClusterSettings): string | undefined {
  const repository = isUnknown(install) ? UNKNOWN : install.imageRepository;
  return repository === DEFAULT_REPOSITORY ? undefined : repository;
}

/** The state of an earlier release does not say what becomes of NetworkPolicies. */
const isUndecided = ({ state, news }: Change<NetworkInputs, ObservedBy<"CniConfig">>): boolean =>
  news.plugin === "bridge" && news.networkPolicy === undefined && !state.policies;

function fileProblem(news: NetworkInputs): string | undefined {
  const { nodes } = news;
  if (news.plugin !== "custom" || isUnknown(news.fileName)) return undefined;
  return nodes
    .map(({ name, config }) => {
      const problem = config && !isUnknown(config) && cniFileProblem(news.fileName, config);
      return problem ? `config for ${name} ${problem}` : undefined;
    })
    .find(Boolean);
}

function networkPlan(changed: string[], news: NetworkInputs, olds: NetworkInputs): Action[] {
  const hasNewFile = ({ hostId, config }: NetworkNode): boolean =>
    olds.nodes.some((old) => old.hostId === hostId && old.config !== config && !isUnknown(config));
  return [
    ...(isPerNode(news) ? membershipPlan(olds.nodes, news.nodes, "routes to") : []),
    touches(changed, "mode", "routes") &&
      disrupts("switch the routes on every node; traffic between nodes pauses until all have"),
    touches(changed, "encapsulation") &&
      disrupts("switch Calico's pool; traffic between nodes pauses until every node has"),
    news.plugin === "calico" &&
      touches(changed, "encapsulation", "mtu") &&
      disrupts("restart calico-node on one node at a time"),
    touches(changed, "mode", "mtu") && "pods that are running keep their MTU until they are recreated",
    news.plugin === "bridge" &&
      touches(changed, "networkPolicy", "imageRepository") &&
      disrupts(
        news.networkPolicy === false
          ? "neither enforce nor refuse NetworkPolicies"
          : "enforce NetworkPolicies, or else have the API refuse them",
      ),
    touches(changed, "masquerade") && "update the firewall rules on every node",
    touches(changed, "binaries") && "install CNI plugins on every node",
    (touches(changed, "fileName") || news.nodes.some(hasNewFile)) && "write CNI files; they apply to new pods",
    touches(changed, "manifests", "version", "manifestUrl") &&
      disrupts("apply the manifests, delete what has left them, and wait for the roll-out"),
  ].filter((line) => line !== false);
}

export const cniConfig = (run: Run): Definition<NetworkInputs, ObservedBy<"CniConfig">, Sent> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  leasedOn: controlPlanesAmongNodes,
  place: placeInCluster,

  check(raw, olds, warn) {
    const { name, settings } = clusterOf(run, raw);
    const news = {
      ...cniSettings(raw.name, argumentsOf(raw, "cluster", "clusterId", "nodes", "hasOwnRanges"), settings),
      clusterId: raw.clusterId,
      cluster: {
        ...clusterAccess(name, settings),
        podSubnets: keepUnknown<string[]>(isUnknown(settings.networking) ? UNKNOWN : settings.networking.podSubnet),
        hasKubeProxy: settings.kubeProxy !== false,
        hasCloudProvider: settings.cloudProvider !== undefined,
      },
      nodes: machinesOf(raw.nodes, olds?.nodes),
      paused: settings.paused,
      restoreId: restoreIdOf(settings, olds),
      imageRepository: raw.plugin === "bridge" ? ownRepositoryOf(settings) : undefined,
    };
    if (news.plugin === "manifest" && olds?.plugin === "manifest")
      news.manifests = asStored(news.manifests, olds.manifests);
    const problem = (raw.hasOwnRanges !== true && capacityProblem(news, settings)) || fileProblem(news);
    if (problem) throw new InvalidInput([`CniConfig "${raw.name}": ${problem}`]);
    networkHazards(news.plugin, news.cluster.hasKubeProxy).map(warningOf).forEach(warn);
    return news;
  },

  plan: networkPlan,

  creation: ({ plugin }) => [disrupts(`set up ${plugin}`)],

  diff(change) {
    const { state, news, changed, isDeclared } = change;
    if (isDeclared) followRemovals(run, news, listOrNone(state.nodes));
    const replaces = touched(changed, "clusterId");
    if (replaces.length === 0 && state.plugin !== news.plugin)
      throw new InvalidInput([
        `CniConfig "${news.name}": plugin cannot change from "${state.plugin}" to "${news.plugin}" in place. ${SWITCHING}`,
      ]);
    const warning =
      "`pulumi up` starts to enforce NetworkPolicies, or else has the API refuse them. If the cluster has any, it stops until you set networkPolicy.";
    return { replaces, warning: isDeclared && isUndecided(change) ? warning : undefined };
  },

  look: (_task, change) => isUndecided(change) && !!run.declared.looks.get(change.news.clusterId)?.nodes,

  async create({ task, recordAs }, news) {
    const id = randomUUID();
    return { id, observed: await createNetwork(task, id, news, () => recordAs(id, {})) };
  },
  update(task, { state, news, changed }) {
    if (disturbs(networkPlan(changed, news, state)) || news.nodes.some(awaitsJoin))
      holdOutsideWindow(run, news.cluster.name);
    return updateNetwork(task, state, news, changed);
  },
  read: (task, _id, state) => refreshNetwork(task, state),
  delete(task, id, state) {
    refuseOutsideWindow(run, state.cluster.name, `CniConfig "${state.name}"`);
    return deleteNetwork(task, id, state);
  },
});
