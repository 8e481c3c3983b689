import { randomUUID } from "node:crypto";
import { parsedManifest, parsedManifests } from "../components/manifests/parsed";
import { addonObjects, addonSchema } from "../config/schema/addon";
import { InvalidInput, parse } from "../config/schema/parse";
import { asStored, type KubeObject, objectKey, qualifiedName } from "../config/values/manifests";
import { entryOf, pick, unique } from "../config/values/objects";
import { hasUnknown, UNKNOWN } from "../config/values/unknown";
import { type AddonInputs, applyAddon, formerIdOf, refreshAddon } from "../operations/addon";
import { deleteAddon } from "../operations/delete-addon";
import { disrupts } from "../plan/actions";
import { touched, touches } from "../plan/changes";
import { hooksOf, installedObjects, runsToCompletion } from "../plan/life-cycle";
import { appliedForm, contestedField, objectChanges } from "../plan/manifests";
import { someOf } from "../plan/summary";
import type { Definition, Named } from "../pulumi/definition";
import { perRun, Run } from "../runtime/run";
import { holdOutsideWindow, refuseOutsideWindow } from "../runtime/window";
import { hasUnfinishedWork, type ObservedBy } from "../stored/state";
import {
  clusterOf,
  itsControlPlanes,
  keepUnknown,
  machinesOf,
  ofCluster,
  placeInCluster,
  restoreIdOf,
  type SentClusterId,
  type SentControlPlanes,
} from "./inputs";

/** Deleting these loses data, or all that is in them. */
const HOLDS_DATA = /^delete (Namespace|CustomResourceDefinition|PersistentVolume|PersistentVolumeClaim) /;

/** By the cluster's name and the object's key: each Addon that lists it, by URN. */
const listings = perRun(() => new Map<string, Map<string, { name: string; object: KubeObject }>>());

/** Two Addons may share an object, but each run would give a field that they disagree on to whichever came last. */
function checkIsUncontested(run: Run, clusterName: string, { name, resourceUrn }: Named, objects: KubeObject[]): void {
  for (const object of installedObjects(objects)) {
    const listed = entryOf(listings(run), `${clusterName}/${objectKey(object)}`, () => new Map<string, never>());
    listed.delete(resourceUrn);
    for (const other of listed.values()) {
      const field = contestedField(appliedForm(object), appliedForm(other.object));
      if (field)
        throw new InvalidInput([
          `The Addons "${name}" and "${other.name}" give ${qualifiedName(object)} different values of ${field}. Take that out of one.`,
        ]);
    }
    listed.set(resourceUrn, { name, object });
  }
}

export const addon = (
  run: Run,
): Definition<AddonInputs, ObservedBy<"Addon">, SentClusterId & SentControlPlanes & { isRetained?: boolean }> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  leasedOn: itsControlPlanes,
  place: placeInCluster,

  check(raw, olds, warn) {
    const cluster = clusterOf(run, raw);
    const owner = `Addon "${raw.name}"`;
    const { manifests: given, wait } = parse(addonSchema, pick(raw, ["manifests", "wait"]), owner);
    const manifests = asStored(given, olds?.manifests);
    const known = addonObjects(owner, manifests, (text) => parsedManifest(run, text));
    const objects = hasUnknown(manifests) ? undefined : known;
    checkIsUncontested(run, cluster.name, raw, known);
    run.declared.declareAddonObjects(cluster.name, raw.name, installedObjects(known));
    if (raw.isRetained) run.declared.retainedAddons.add(raw.resourceUrn);
    run.declared.unseenAddons.get(cluster.name)?.delete(raw.name);
    const changes = olds && objects ? objectChanges(parsedManifests(run, olds.manifests), objects) : [];
    const losses = changes.filter((line) => HOLDS_DATA.test(line));
    if (losses.length > 0) warn(`Unless another Addon takes it over, this edit will ${losses.join(", and ")}.`);
    return {
      ...ofCluster(raw, cluster),
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
      manifests,
      objects: keepUnknown(objects?.map(qualifiedName) ?? UNKNOWN),
      wait: wait ?? true,
      paused: cluster.settings.paused,
      restoreId: restoreIdOf(cluster.settings, olds),
    };
  },

  plan(changed, news, olds) {
    if (touches(changed, "restoreId")) return [disrupts("apply its objects again after the restore")];
    if (!touches(changed, "manifests")) return [];
    if (hasUnknown(news.manifests)) return [disrupts("apply manifests that are not known yet")];
    const objects = parsedManifests(run, news.manifests);
    const changes = objectChanges(parsedManifests(run, olds.manifests), objects);
    const hooks = unique([...hooksOf(objects, "pre-upgrade"), ...hooksOf(objects, "post-upgrade")]).filter(
      runsToCompletion,
    );
    if (changes.length > 0) changes.push(...hooks.map((hook) => `run ${qualifiedName(hook)}`));
    const doomed = changes.filter((line) => HOLDS_DATA.test(line)).map((line) => line.slice("delete ".length));
    const loss = doomed.length > 0 ? `DELETES ${someOf(doomed)}, unless another Addon takes over.` : undefined;
    const verbs = unique(changes.map((line) => line.split(" ")[0]!));
    return changes.length > 0 ? [...changes, { brief: `${someOf(verbs)} objects`, loss }] : [];
  },

  creation: () => [disrupts("apply its objects")],

  diff: ({ changed }) => ({ replaces: touched(changed, "clusterId") }),

  look(_task, { id, news: { clusterId, name } }) {
    run.declared.dependentsOf(clusterId).push({ kind: "Addon", name, id });
    return false;
  },

  async create({ task, recordAs }, news) {
    if (news.paused) return { id: randomUUID(), observed: { incomplete: true } };
    const id = (await formerIdOf(task, news)) ?? randomUUID();
    run.declared.dependentsOf(news.clusterId).push({ kind: "Addon", name: news.name, id, isNew: true });
    recordAs(id, {});
    return { id, observed: await applyAddon(task, id, news) };
  },

  async update(task, { id, state, news, changed }) {
    if (touches(changed, "manifests")) holdOutsideWindow(run, news.cluster.name);
    const hasWork = hasUnfinishedWork(state) || touches(changed, "manifests", "wait", "restoreId", "name");
    return hasWork ? applyAddon(task, id, news, state) : {};
  },

  read: refreshAddon,
  delete(task, id, state) {
    refuseOutsideWindow(run, state.cluster.name, `Addon "${state.name}"`);
    return deleteAddon(task, id, state);
  },
});
