// The Fleet is checked after all else of its cluster, and so can sum up the preview.
import { disrupts } from "../plan/actions";
import { joinsAndRemovals, type NewNode } from "../plan/membership-plan";
import { type PlannedChange, someOf, summarize, type Summary } from "../plan/summary";
import type { FleetInputs } from "../operations/fleet";
import { previewOf } from "../pulumi/preview";
import type { Run } from "../runtime/run";
import { isUnknown } from "../config/values/unknown";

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
    const { address, machine, former } = hosts.get(name) ?? {};
    return {
      kind,
      name,
      address: isUnknown(address) ? undefined : address,
      host: machine ? "kept" : former ? "replaced" : "new",
    };
  });
  return joinsAndRemovals(leavers, newcomers, !!news.adopt);
}

function deletions(news: FleetInputs, olds: FleetInputs | undefined): PlannedChange[] {
  const addons = (olds?.addons ?? []).filter((name) => !news.addons?.includes(name));
  const loss = `DELETES the objects of the Addon ${someOf(addons)}, unless another Addon takes them over.`;
  const hasLostNetwork = olds?.hasNetwork && !news.hasNetwork;
  return [
    ...addons.map((name) => ({ kind: "Addon" as const, name, actions: [disrupts("delete its objects", { loss })] })),
    ...(hasLostNetwork
      ? [
          {
            kind: "CniConfig" as const,
            name: "",
            actions: [disrupts("remove it; pods reach nothing until there is another")],
          },
        ]
      : []),
  ];
}

export function fleetSummary(
  run: Run,
  news: FleetInputs,
  olds: FleetInputs | undefined,
  own: PlannedChange[],
): Summary | undefined {
  const { name } = news.cluster;
  const planned = [...previewOf(run, name).changes.values()];
  const staying = news.controlPlanes.filter(({ hostId }) => olds?.controlPlanes.some((old) => old.hostId === hostId));
  return summarize(
    name,
    [
      ...planned.filter((change) => !isNewNode(change)),
      ...own,
      ...membershipChanges(run, news, olds, planned),
      ...deletions(news, olds),
    ],
    {
      controlPlanes: staying.map((machine) => machine.name),
      hasStackedEtcd: !run.declared.clusters.get(news.clusterId)?.inputs.etcd.external,
    },
  );
}
