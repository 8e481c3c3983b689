import { randomUUID } from "node:crypto";
import { addonSchema } from "../config/schema/addon";
import { parse } from "../config/schema/parse";
import { distinctObjects, qualifiedName } from "../config/values/manifests";
import { pick, unique } from "../config/values/objects";
import { hasUnknown, UNKNOWN } from "../config/values/unknown";
import { type AddonInputs, applyAddon, deleteAddon, formerIdOf, refreshAddon } from "../operations/addon";
import { disrupts } from "../plan/actions";
import { touched, touches } from "../plan/changes";
import { objectChanges } from "../plan/manifests";
import { someOf } from "../plan/summary";
import type { Definition } from "../pulumi/definition";
import { Run } from "../runtime/run";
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

export const addon = (run: Run): Definition<AddonInputs, ObservedBy<"Addon">, SentClusterId & SentControlPlanes> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  leasedOn: itsControlPlanes,
  place: placeInCluster,

  check(raw, olds, warn) {
    const cluster = clusterOf(run, raw);
    const { manifests, wait } = parse(addonSchema, pick(raw, ["manifests", "wait"]), `Addon "${raw.name}"`);
    const objects = hasUnknown(manifests) ? undefined : distinctObjects(manifests);
    run.declared.declareAddonObjects(cluster.name, objects ?? []);
    run.declared.unseenAddons.get(cluster.name)?.delete(raw.name);
    const losses = (olds && objects ? objectChanges(distinctObjects(olds.manifests), objects) : []).filter((line) =>
      HOLDS_DATA.test(line),
    );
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
    const changes = objectChanges(distinctObjects(olds.manifests), distinctObjects(news.manifests));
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
    const hasWork = hasUnfinishedWork(state) || touches(changed, "manifests", "wait", "restoreId", "name");
    return hasWork ? applyAddon(task, id, news, touches(changed, "manifests") ? {} : state) : {};
  },

  read: refreshAddon,
  delete: deleteAddon,
});
