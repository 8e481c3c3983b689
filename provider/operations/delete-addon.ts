// Deletes an Addon, with its hooks.
import { Api, apiOf } from "../clients/kubernetes";
import { deleteAddonRecord, readAddonRecord, writeAddonRecord } from "../components/manifests/addon-records";
import { isHandedOver, pruneUnwanted, releaseObjects } from "../components/manifests/hand-over";
import { runHooks } from "../components/manifests/hooks";
import { ownerOf } from "../components/manifests/owners";
import { parsedManifests } from "../components/manifests/parsed";
import { isFoundationPath } from "../components/manifests/prune";
import type { Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import type { KubeObject } from "../config/values/manifests";
import { HostError } from "../errors";
import { hooksOf, isHook } from "../plan/life-cycle";
import { operation } from "../runtime/operation";
import type { Task } from "../runtime/task";
import type { AddonRecord } from "../stored/cluster-objects";

interface Deleting {
  api: Api;
  record: AddonRecord;
  /** None if its hooks are not to run. */
  objects: KubeObject[];
}

async function reachStage({ api, record, objects }: Deleting, stage: "delete" | "deleted"): Promise<void> {
  await runHooks(api, objects, stage === "delete" ? "pre-delete" : "post-delete", ownerOf(api, record));
  await releaseObjects(api, record.id, record.applied);
  // Two Addons that are deleted together must not each leave a shared object to the other.
  await writeAddonRecord(api, Object.assign(record, { applied: [], stage }));
}

const DELETE = operation<Deleting>()
  .phaseIf(
    ({ record }) => !record.stage?.startsWith("delete"),
    "run the hooks that come first",
    (one) => reachStage(one, "delete"),
  )
  .phaseIf(
    ({ record, objects }) => record.stage === "delete" && hooksOf(objects, "post-delete").length > 0,
    "delete the objects, and run the hooks that come last",
    async (deleting) => {
      const { api, record } = deleting;
      await pruneUnwanted(
        api,
        record.id,
        record.created.filter((path) => !isFoundationPath(path)),
      );
      record.created = record.created.filter(isFoundationPath);
      await reachStage(deleting, "deleted");
    },
  )
  .phase("delete the objects that are left", ({ api, record }) => pruneUnwanted(api, record.id, record.created))
  .phase("delete its record", ({ api, record }) => deleteAddonRecord(api, record.id));

/** An Addon that no state has is deleted without its `manifests`, and so without its hooks. */
export async function deleteAddon(
  task: Task,
  id: string,
  state: OfCluster & { controlPlanes: Machine[]; manifests?: string[] },
): Promise<void> {
  // `--replace` has given its record to the new resource.
  if (task.run.declared.addonIds.has(id)) return;
  const api = apiOf(task, state);
  if (task.run.declared.clusters.get(state.clusterId)?.inputs.paused)
    throw new HostError(api.controlPlanes.label, {
      problem: "cannot lose an add-on while it is paused",
      next: "Put the Addon back, and unpause the cluster first.",
    });
  const record = await readAddonRecord(api, id);
  if (!record) return;
  const objects = parsedManifests(task.run, state.manifests ?? []);
  const runsHooks = objects.some(isHook) && record.stage !== "install" && !(await isHandedOver(api, id, objects));
  await DELETE.run(task, { api, record, objects: runsHooks ? objects : [] });
}
