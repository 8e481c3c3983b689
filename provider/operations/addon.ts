// Applies, observes and deletes an Addon.
import { Api, apiOf } from "../clients/kubernetes";
import { readStateConfigMap } from "../clients/state-config-maps";
import {
  deleteAddonRecord,
  readAddonRecords,
  wantedByAddons,
  writeAddonRecord,
} from "../components/manifests/addon-records";
import { applyObjects, objectDrift } from "../components/manifests/apply";
import { prune } from "../components/manifests/prune";
import { awaitRollOut, isWorkloadPath } from "../components/manifests/roll-out";
import type { Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import { distinctObjects } from "../config/values/manifests";
import { unique } from "../config/values/objects";
import { HostError } from "../errors";
import { unversioned } from "../plan/manifests";
import { awaitsOtherAddon, rollOutObstacle, type Workload, workloadSchema } from "../plan/workloads";
import { onEach, together } from "../runtime/concurrency";
import { operation } from "../runtime/operation";
import type { Task } from "../runtime/task";
import { readUntil } from "../runtime/waiting";
import { type AddonRecord, addonRecordName } from "../stored/cluster-objects";
import { type ObservedBy, pendingIf, type Progress } from "../stored/state";

export interface AddonInputs extends OfCluster {
  controlPlanes: Machine[];
  manifests: string[];
  /** The objects' names, for a preview, which shows nothing of manifests that hold a Secret. */
  objects: string[];
  wait: boolean;
  paused: boolean;
  restoreId?: string;
}
type Observed = ObservedBy<"Addon">;
type Addon = AddonInputs & { resourceUrn: string };

/** How long nodes get to become Ready through another Addon, before a wait that depends on it is given up. */
const OTHER_ADDON_MS = 45_000;

const resourceOf = ({ resourceUrn }: Addon): string => resourceUrn.split("::").slice(2).join("::");
const has = (paths: string[], path: string): boolean => paths.some((one) => unversioned(one) === unversioned(path));

/** The id that an interrupted create, or an earlier stack, has given the same resource. */
export const formerIdOf = async (task: Task, addon: Addon): Promise<string | undefined> =>
  (await readAddonRecords(apiOf(task, addon))).find(({ resource }) => resource === resourceOf(addon))?.id;

/** Whether another Addon or the network has created the object. */
async function isCreatedByProgram(api: Api, path: string): Promise<boolean> {
  const [records, network] = await together(readAddonRecords(api), readStateConfigMap(api, "network"));
  return has([...records.flatMap(({ created }) => created), ...(network?.objects ?? [])], path);
}

interface Applying {
  api: Api;
  id: string;
  addon: Addon;
  /** The last run has left objects for this one to delete. */
  wasDeferred: boolean;
}

/** An object that existed before any program applied it is never deleted. */
async function applyAndRecord({ api, id, addon }: Applying): Promise<{ record: AddonRecord; paths: string[] }> {
  const found = (await readAddonRecords(api)).find((one) => one.id === id);
  const record: AddonRecord = { id, applied: [], created: [], ...found, resource: resourceOf(addon) };
  const applied = await applyObjects(api, distinctObjects(addon.manifests), async ({ path }, exists) => {
    const isNewlyOurs = !has(record.created, path) && (!exists || (await isCreatedByProgram(api, path)));
    if (!isNewlyOurs && has(record.applied, path)) return has(record.created, path);
    if (isNewlyOurs) record.created.push(path);
    record.applied = unique([...record.applied, path]);
    await writeAddonRecord(api, record);
    return has(record.created, path);
  });
  return { record, paths: applied.map(({ path }) => path) };
}

/** Returns those of `leavers` that stay because another Addon, or the network, has them. */
async function pruneUnwanted(api: Api, id: string, leavers: string[]): Promise<string[]> {
  if (leavers.length === 0) return [];
  const others = (await readAddonRecords(api)).filter((one) => one.id !== id);
  const [isWantedByAddon, network] = await together(wantedByAddons(api, others), readStateConfigMap(api, "network"));
  const isWanted = (path: string): boolean =>
    isWantedByAddon(path) || has(network?.applied ?? network?.objects ?? [], path);
  await prune(
    api,
    leavers.filter((path) => !isWanted(path)),
  );
  // An Addon that has yet to apply such an object learns from this record that it may delete it.
  return leavers.filter((path) => isWanted(path) && !others.some(({ created }) => has(created, path)));
}

const DEFERRED = "objects that have left its manifests are not deleted yet";
const CHECK_MS = 5000;

/** An Addon whose manifests are Outputs, and that comes after this one, may be about to take a leaver over. */
async function isHandOverPossible({ api: { task }, addon }: Applying): Promise<boolean> {
  const unseen = (): Promise<boolean> =>
    Promise.resolve(!!task.run.declared.unseenAddons.get(addon.cluster.name)?.size);
  return readUntil(task, CHECK_MS, unseen, (isUnseen) => !isUnseen);
}

async function pruneLeavers(
  applying: Applying & { record: AddonRecord; paths: string[] },
): Promise<{ isDeferred: boolean }> {
  const { api, id, record, paths, wasDeferred } = applying;
  const leavers = record.created.filter((path) => !has(paths, path));
  const isDeferred = leavers.length > 0 && !wasDeferred && (await isHandOverPossible(applying));
  if (isDeferred)
    await api.task.warn(
      `The ${DEFERRED}, since a later Addon may take them over. The next \`pulumi up\` deletes the rest.`,
    );
  const staying = isDeferred ? leavers : await pruneUnwanted(api, id, leavers);
  const created = [...paths.filter((path) => has(record.created, path)), ...staying];
  await writeAddonRecord(api, { ...record, applied: paths, created });
  return { isDeferred };
}

const heldLine = ({ kind, metadata }: Workload): string => `${kind} ${metadata.name} has not rolled out`;

/** The Addon that makes the nodes Ready may be waiting for this one, so pods that need it are not awaited for long. */
async function awaitWorkloads({ api, paths }: Applying & { paths: string[] }): Promise<{ held: Workload[] }> {
  const { run, slowness } = api.task;
  const deadline = run.now() + OTHER_ADDON_MS * slowness;
  const held = await awaitRollOut(api, paths, {
    problem: "the add-on did not roll out",
    isExcused: (workload, nodes) => run.now() > deadline && awaitsOtherAddon(workload, nodes),
  });
  if (held.length > 0)
    await api.task.warn(
      `${held.map(heldLine).join(", and ")}, since every node still waits for a pod network or a cloud controller. The next \`pulumi up\` checks again.`,
    );
  return { held };
}

const workloadKey = ({ kind, metadata }: Workload): string => `${kind}/${metadata.namespace}/${metadata.name}`;

const leftovers = (held: Workload[], isDeferred = false): { drift: string[]; observed: Observed } => ({
  drift: [...held.map(heldLine), ...(isDeferred ? [DEFERRED] : [])],
  observed: {
    heldWorkloads: held.length > 0 ? held.map(workloadKey) : undefined,
    isPruneDeferred: isDeferred || undefined,
  },
});

const APPLY = operation<Applying>()
  .find("apply the objects", applyAndRecord)
  // What has left may be what keeps its successor from starting, as by holding a port.
  .find("delete what has left the manifests", pruneLeavers)
  .find("wait for the roll-outs", (applying) => (applying.addon.wait ? awaitWorkloads(applying) : { held: [] }));

/** `before` is the resource's state, unless the manifests have changed since. */
export async function applyAddon(
  task: Task,
  id: string,
  addon: Addon,
  before: Observed = {},
): Promise<Observed & Progress> {
  const wasDeferred = !!before.isPruneDeferred;
  task.run.declared.addonIds.add(id);
  const { held, isDeferred } = await APPLY.run(task, { api: apiOf(task, addon), id, addon, wasDeferred });
  const { drift, observed } = leftovers(held, isDeferred);
  return { ...observed, ...pendingIf(drift) };
}

/** The workloads that the last update did not wait for, and that still have not rolled out. */
async function stillHeld(api: Api, paths: string[], held: string[] = []): Promise<Workload[]> {
  const awaited = held.length > 0 ? paths.filter(isWorkloadPath) : [];
  const workloads = await onEach(awaited, (path) => api.get(path, workloadSchema));
  return workloads.flatMap((one) => (one && held.includes(workloadKey(one)) && rollOutObstacle(one, 0) ? one : []));
}

export async function refreshAddon(
  task: Task,
  id: string,
  state: Addon & Observed,
): Promise<{ drift: string[]; observed: Observed }> {
  const api = apiOf(task, state);
  const record = (await readAddonRecords(api)).find((one) => one.id === id);
  const { drift, observed } = leftovers(
    await stillHeld(api, record?.applied ?? [], state.heldWorkloads),
    state.isPruneDeferred,
  );
  const missing = record ? [] : [`the ConfigMap ${addonRecordName(id)} is missing`];
  return { drift: [...drift, ...(await objectDrift(api, distinctObjects(state.manifests))), ...missing], observed };
}

export async function deleteAddon(
  task: Task,
  id: string,
  state: OfCluster & { controlPlanes: Machine[] },
): Promise<void> {
  // `--replace` has given its record to the new resource.
  if (task.run.declared.addonIds.has(id)) return;
  const api = apiOf(task, state);
  if (task.run.declared.clusters.get(state.clusterId)?.inputs.paused)
    throw new HostError(api.controlPlanes.label, {
      problem: "cannot lose an add-on while it is paused",
      next: "Put the Addon back, and unpause the cluster first.",
    });
  const record = (await readAddonRecords(api)).find((one) => one.id === id);
  if (!record) return;
  // Two Addons that are deleted together must not each leave a shared object to the other.
  await writeAddonRecord(api, { ...record, applied: [] });
  await pruneUnwanted(api, id, record.created);
  await deleteAddonRecord(api, id);
}
