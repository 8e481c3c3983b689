// The Fleet is checked after all else of its cluster, and so can sum up the preview.
import type { ClusterSettings } from "../config/settings";
import { splitHostPort } from "../config/values/addresses";
import { isUnknown } from "../config/values/unknown";
import { describeWindow } from "../config/values/window";
import type { FleetInputs } from "../operations/fleet";
import { disrupts } from "../plan/actions";
import { formerMachineOf, joinsAndRemovals, type NewNode } from "../plan/membership-plan";
import { type PlannedChange, someOf, summarize, type Summary, type Topology } from "../plan/summary";
import { previewOf } from "../pulumi/preview";
import { type Dependent, leavingAmong } from "../runtime/declarations";
import type { Run } from "../runtime/run";
import { closedWindow } from "../runtime/window";

const isNewNode = (change: PlannedChange): change is PlannedChange & Pick<NewNode, "kind"> =>
  !!change.isNew && (change.kind === "ControlPlaneNode" || change.kind === "WorkerNode");

function membershipChanges(
  run: Run,
  news: FleetInputs,
  olds: FleetInputs | undefined,
  planned: PlannedChange[],
): PlannedChange[] {
  const hosts = run.declared.hostsOf(news.cluster.name);
  const hostIds = new Set(news.members.map(({ hostId }) => hostId));
  const leavers = (olds?.members ?? [])
    .filter(({ hostId }) => !hostIds.has(hostId))
    .map(({ name }) => ({ name, address: olds?.addresses?.[name], isRetained: !!olds?.retained?.includes(name) }));
  const newcomers = planned.filter(isNewNode).map(({ kind, name }): NewNode => {
    const { address, routeSuffix, machine, former } = hosts.get(name) ?? {};
    return {
      kind,
      name,
      address: address && !isUnknown(address) ? address + routeSuffix : undefined,
      host: machine ? "kept" : former ? "replaced" : "new",
    };
  });
  return joinsAndRemovals(leavers, newcomers, !!news.adopt);
}

function deletions(news: FleetInputs, olds: FleetInputs | undefined): PlannedChange[] {
  const deleted = leavingAmong(olds?.dependents ?? [], news.dependents ?? []);
  const namesOf = (kind: Dependent["kind"]): string =>
    someOf(deleted.filter((one) => one.kind === kind).map(({ name }) => name));
  const actions = {
    CniConfig: disrupts("remove it; pods reach nothing until there is another"),
    Addon: disrupts("delete its objects", {
      loss: `DELETES the objects of the Addon ${namesOf("Addon")}, unless another Addon takes them over.`,
    }),
    ClusterUser: disrupts(`end the access of ${namesOf("ClusterUser")}`),
  };
  return deleted.map(({ kind, name }) => ({ kind, name, actions: [actions[kind]] }));
}

/** Only the Fleet knows which workers leave. */
function removalConditions(olds: FleetInputs | undefined, changes: PlannedChange[]): PlannedChange[] {
  const [argument] = changes.flatMap(({ actions }) =>
    actions.flatMap((action) => (typeof action !== "string" && action.needsEveryWorker) || []),
  );
  const workers = (olds?.members ?? []).flatMap(({ role, name }) =>
    role === "worker" &&
    changes.some((change) => change.kind === "removal" && [name, formerMachineOf(name)].includes(change.name))
      ? name
      : [],
  );
  if (!argument || workers.length === 0) return [];
  const condition = `REFUSED if ${workers.length > 1 ? "any of " : ""}${someOf(workers)} is running, since ${argument} changes too. Remove or replace a worker in an edit of its own.`;
  return [{ kind: "Fleet", name: "", actions: [{ condition }] }];
}

/** A Cluster that is renamed without an alias gets a new Fleet, which does not know who the members were. */
function unseenRemovals(run: Run, news: FleetInputs): PlannedChange[] {
  const isRenamed = [...run.declared.hostsOf(news.cluster.name).values()].some(({ former }) => former?.isRenamed);
  const loss =
    "ERASES any node that this edit also removes, and deletes the objects of any such Addon. Look for rows that delete a Host, an Addon or a ClusterUser.";
  return isRenamed
    ? [{ kind: "removal", name: "Any such node", actions: [{ brief: "drain, reset, and delete the Node", loss }] }]
    : [];
}

/** Without an endpoint, the kubeconfigs name the first control plane. */
function kubeconfigChanges(news: FleetInputs, olds: FleetInputs | undefined): PlannedChange[] {
  const former = olds?.controlPlanes.find(({ name }) => name === olds.kubeconfigNode);
  const address = olds?.addresses?.[former?.name ?? ""];
  const stays = news.controlPlanes.some(
    ({ name, hostId }) => hostId === former?.hostId || news.addresses?.[name] === address,
  );
  if (!former || !news.kubeconfigNode || stays) return [];
  const text = `point the kubeconfigs at ${news.kubeconfigNode}; every copy that names ${former.address} stops working`;
  return [{ kind: "Kubeconfig", name: "", actions: [disrupts(text)] }];
}

/** A preview is not told which resources it deletes, so it cannot know whether the last run's removals have ended. */
function retriedRemovals({ members }: FleetInputs, olds: FleetInputs | undefined): string | undefined {
  const names = (olds?.leaving ?? [])
    .map(({ name }) => name)
    .filter((name) => !members.some((one) => one.name === name));
  return names.length > 0
    ? `The last run was to remove ${someOf(names)}. If a row above still deletes such a node, this run drains and ERASES it.`
    : undefined;
}

function windowConditions(run: Run, clusterName: string, changes: PlannedChange[]): PlannedChange[] {
  const window = changes.length > 0 && closedWindow(run, clusterName);
  if (!window) return [];
  const removals = changes.some(({ kind }) => kind === "removal")
    ? " The removal of a running node is REFUSED until then."
    : "";
  const condition = `The window is closed. What restarts or drains, but for repairs, WAITS until it is open, ${describeWindow(window)}.${removals}`;
  return [{ kind: "Fleet", name: "", actions: [{ condition }] }];
}

function topologyOf(
  run: Run,
  { etcd, endpoint }: ClusterSettings,
  news: FleetInputs,
  olds: FleetInputs | undefined,
): Topology {
  const hosts = run.declared.hostsOf(news.cluster.name);
  const staying = news.controlPlanes.filter(({ name, hostId }) =>
    olds?.controlPlanes.some((old) => old.hostId === hostId || old.address === hosts.get(name)?.address),
  );
  const host = typeof endpoint === "string" ? splitHostPort(endpoint)?.host : undefined;
  return {
    // If all are replaced, whatever the Cluster restarts is on the old ones.
    controlPlanes: (staying.length > 0 ? staying : (olds?.controlPlanes ?? [])).map(({ name }) => name),
    hasStackedEtcd: !etcd.external,
    endpointOwner:
      host && olds?.controlPlanes.find(({ address, identity }) => [address, identity.nodeIp].includes(host))?.name,
  };
}

export function fleetSummary(
  run: Run,
  settings: ClusterSettings,
  news: FleetInputs,
  olds: FleetInputs | undefined,
  own: PlannedChange[],
): Summary | undefined {
  const { name } = news.cluster;
  const planned = [...previewOf(run, name).changes.values()];
  const others = planned.filter((change) => !isNewNode(change));
  const membership = membershipChanges(run, news, olds, planned);
  const summary = summarize(
    name,
    [
      ...others,
      ...own,
      ...(olds ? [] : unseenRemovals(run, news)),
      ...membership,
      ...removalConditions(olds, [...others, ...membership]),
      ...deletions(news, olds),
      ...kubeconfigChanges(news, olds),
      ...(olds ? windowConditions(run, name, [...others, ...membership]) : []),
    ],
    topologyOf(run, settings, news, olds),
  );
  const retried = retriedRemovals(news, olds);
  return retried
    ? { losesData: false, ...summary, text: [summary?.text, retried].filter(Boolean).join("\n") }
    : summary;
}
