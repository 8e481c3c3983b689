// Applies and observes an Addon.
import { Api, apiOf } from "../clients/kubernetes";
import { readAddonRecord, readAddonRecords, writeAddonRecord } from "../components/manifests/addon-records";
import { applyObjects, objectDrift } from "../components/manifests/apply";
import { isHandedOver, pathsOf, pruneUnwanted, releaseObjects } from "../components/manifests/hand-over";
import { warnOfWorkloads } from "../components/manifests/health";
import { runHooks } from "../components/manifests/hooks";
import { isIn, isNotIn, otherHolders, type Owner, ownerOf, pathSet } from "../components/manifests/owners";
import { parsedManifests } from "../components/manifests/parsed";
import { awaitRollOut, isWorkloadPath } from "../components/manifests/roll-out";
import type { Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import type { KubeObject } from "../config/values/manifests";
import { unique } from "../config/values/objects";
import { hooksOf, installedObjects, isHook } from "../plan/life-cycle";
import { isFoundation, isShortLived, managerOf, objectChanges, withoutTimeToLive } from "../plan/manifests";
import { awaitsOtherAddon, rollOutObstacle, type Workload, workloadSchema } from "../plan/workloads";
import { onEach } from "../runtime/concurrency";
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

/** The id that an interrupted create, or an earlier stack, has given the same resource. */
export const formerIdOf = async (task: Task, addon: Addon): Promise<string | undefined> =>
  (await readAddonRecords(apiOf(task, addon))).find(({ resource }) => resource === resourceOf(addon))?.id;

interface Applying {
  api: Api;
  id: string;
  addon: Addon;
  objects: KubeObject[];
  /** The objects of the state's manifests. Unset for a new resource. */
  previous?: KubeObject[];
  /** The last run has left objects for this one to delete. */
  wasDeferred: boolean;
}
type Recorded = Applying & { record: AddonRecord; owner: Owner };

/** A stage that an earlier run has left is finished first. Mending drift is no upgrade. */
async function stageOf(
  { api, id, objects, previous }: Applying,
  found: AddonRecord | undefined,
): Promise<AddonRecord["stage"]> {
  if (found?.stage) return found.stage === "upgrade" ? "upgrade" : "install";
  if (found) return previous && objectChanges(previous, objects).length > 0 ? "upgrade" : undefined;
  return (await isHandedOver(api, id, objects)) ? undefined : "install";
}

async function openRecord(applying: Applying): Promise<Pick<Recorded, "record" | "owner">> {
  const { api, id, addon, previous } = applying;
  const found = await readAddonRecord(api, id);
  const stage = await stageOf(applying, found);
  const isRetained = api.task.run.declared.retainedAddons.has(addon.resourceUrn);
  const record = { id, applied: [], created: [], ...found, resource: resourceOf(addon), isRetained, stage };
  if (found && stage !== found.stage) {
    api.task.hasChanged = true;
    await writeAddonRecord(api, record);
  }
  return { record, owner: ownerOf(api, record, previous) };
}

async function runHooksOfStage(
  { api, objects, record: { stage }, owner }: Recorded,
  when: "pre" | "post",
): Promise<void> {
  if (stage !== "install" && stage !== "upgrade") return;
  if (when === "pre" && hooksOf(objects, `pre-${stage}`).length > 0)
    await applyObjects(
      api,
      objects.filter((one) => isFoundation(one) && !isHook(one)),
      owner,
    );
  await runHooks(api, objects, `${when}-${stage}`, owner);
}

async function applyOrdinary({ api, addon, objects, owner }: Recorded): Promise<{ paths: string[] }> {
  const ordinary = objects.filter((one) => !isHook(one));
  const applied = await applyObjects(api, addon.wait ? ordinary.map(withoutTimeToLive) : ordinary, owner);
  return { paths: applied.map(({ path }) => path) };
}

const DEFERRED = "objects that have left its manifests are not deleted yet";
const CHECK_MS = 5000;

/** An Addon whose manifests are Outputs, and that comes after this one, may be about to take a leaver over. */
async function isHandOverPossible({ api: { task }, addon }: Applying): Promise<boolean> {
  const unseen = (): Promise<boolean> =>
    Promise.resolve(!!task.run.declared.unseenAddons.get(addon.cluster.name)?.size);
  return readUntil(task, CHECK_MS, unseen, (isUnseen) => !isUnseen);
}

/** The paths of the hooks that have run, also under the Addon's former name. */
async function claimHooks({ api, objects, record, owner }: Recorded): Promise<string[]> {
  const paths = await pathsOf(api, installedObjects(objects).filter(isHook));
  const holders = paths.length > 0 ? await otherHolders(api, owner.manager) : [];
  const inherited = paths.filter((path) => holders.some(({ created }) => isIn(created)(path)));
  await owner.claim(inherited.map((path) => ({ path, isNewlyOurs: true })));
  return paths.filter(isIn(pathSet(record.applied)));
}

async function pruneLeavers(applying: Recorded & { paths: string[] }): Promise<{ isDeferred: boolean }> {
  const { api, id, record, wasDeferred } = applying;
  const paths = unique([...(await claimHooks(applying)), ...applying.paths]);
  const leavers = record.created.filter(isNotIn(pathSet(paths)));
  const isDeferred = leavers.length > 0 && !wasDeferred && (await isHandOverPossible(applying));
  if (isDeferred)
    await api.task.warn(
      `The ${DEFERRED}, since a later Addon may take them over. The next \`pulumi up\` deletes the rest.`,
    );
  await releaseObjects(api, id, record.applied.filter(isNotIn(pathSet(paths))));
  const staying = isDeferred ? leavers : await pruneUnwanted(api, id, leavers);
  Object.assign(record, { applied: paths, created: [...paths.filter(isIn(pathSet(record.created))), ...staying] });
  await writeAddonRecord(api, record);
  return { isDeferred };
}

const heldLine = ({ kind, metadata }: Workload): string => `${kind} ${metadata.name} has not rolled out`;

/** The Addon that makes the nodes Ready may be waiting for this one, so pods that need it are not awaited for long. */
async function awaitWorkloads({
  api,
  paths,
  objects,
  owner,
}: Recorded & { paths: string[] }): Promise<{ held: Workload[] }> {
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
  const isHeld = ({ metadata }: KubeObject): boolean => held.some((one) => one.metadata.name === metadata.name);
  await applyObjects(
    api,
    objects.filter((one) => isShortLived(one) && !isHook(one) && !isHeld(one)),
    owner,
  );
  return { held };
}

async function endStage(applying: Recorded): Promise<void> {
  await runHooksOfStage(applying, "post");
  await writeAddonRecord(applying.api, { ...applying.record, stage: undefined });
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
  .find("read its record", openRecord)
  .phase("run the hooks that come first", (applying) => runHooksOfStage(applying, "pre"))
  .find("apply the objects", applyOrdinary)
  // What has left may be what keeps its successor from starting, as by holding a port.
  .find("delete what has left the manifests", pruneLeavers)
  .find("wait for the roll-outs", (applying) => (applying.addon.wait ? awaitWorkloads(applying) : { held: [] }))
  .phaseIf(({ record, held }) => !!record.stage && held.length === 0, "run the hooks that come last", endStage);

/** `state` is unset for a new resource. */
export async function applyAddon(
  task: Task,
  id: string,
  addon: Addon,
  state?: Addon & Observed,
): Promise<Observed & Progress> {
  const [objects, previous] = [
    parsedManifests(task.run, addon.manifests),
    state && parsedManifests(task.run, state.manifests),
  ];
  const wasDeferred = !!state?.isPruneDeferred && objectChanges(previous!, objects).length === 0;
  task.run.declared.addonIds.add(id);
  const { held, isDeferred } = await APPLY.run(task, {
    api: apiOf(task, addon),
    id,
    addon,
    objects,
    previous,
    wasDeferred,
  });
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
  const [api, objects] = [apiOf(task, state), parsedManifests(task.run, state.manifests)];
  const record = await readAddonRecord(api, id);
  await warnOfWorkloads(api, record?.applied ?? []);
  const { drift, observed } = leftovers(
    await stillHeld(api, record?.applied ?? [], state.heldWorkloads),
    state.isPruneDeferred,
  );
  if (record?.stage && objects.some(isHook)) drift.push("its hooks have not finished");
  drift.push(
    ...(await objectDrift(
      api,
      managerOf(id),
      objects.filter((one) => !isHook(one)),
    )),
  );
  return { drift: record ? drift : [...drift, `the ConfigMap ${addonRecordName(id)} is missing`], observed };
}
