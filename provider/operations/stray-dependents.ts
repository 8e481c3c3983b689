// Finds the users and Addons that a cluster still has, though no resource stands for them: after a rename of the Cluster,
// a destroy that was refused, or with a state that is behind. The cluster keeps a list of those that a program has had, so
// that one which was retained, or is declared after the Fleet, is never taken for a stray.
import { isDeepStrictEqual } from "node:util";
import { Mutex } from "async-mutex";
import { type Api, apiOf } from "../clients/kubernetes";
import { readStateConfigMap, writeStateConfigMap } from "../clients/state-config-maps";
import { readAddonRecords } from "../components/manifests/addon-records";
import { areNamesakes, boundUsers, newClusterUserName } from "../components/user-bindings";
import type { Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import { unique } from "../config/values/objects";
import { deletionsOf } from "../phases/deletions";
import { readRevoked, revoke } from "../phases/revocation";
import { type DeclaredDependent, type Dependent, leavingAmong } from "../runtime/declarations";
import { perRun } from "../runtime/run";
import type { Task } from "../runtime/task";
import type { AddonRecord, StateConfigMaps } from "../stored/cluster-objects";
import { deleteAddon } from "./delete-addon";

interface Strays {
  users: string[];
  addons: AddonRecord[];
}

const listLock = perRun(() => new Mutex());

const readList = async (api: Api): Promise<StateConfigMaps["dependents"]> =>
  (await readStateConfigMap(api, "dependents")) ?? { users: [], addons: [] };

const hasUser = (dependents: Dependent[], id: string): boolean =>
  dependents.some(({ kind, name }) => kind === "ClusterUser" && areNamesakes(newClusterUserName(name), id));

const hasAddon = (dependents: Dependent[], { resource }: AddonRecord): boolean =>
  dependents.some(({ kind, name }) => kind === "Addon" && resource.endsWith(`::${name}`));

/** Also brings the cluster's list up to date. Finds none in a run that has not seen every user and Addon, as with `--target`. */
async function findStrays(api: Api, clusterId: string): Promise<Strays> {
  const { declared } = api.task.run;
  const [seen, listed] = [declared.dependentsOf(clusterId), declared.fleets.get(clusterId)?.dependents];
  const entryFor = (one: DeclaredDependent): Dependent[] =>
    listed?.filter(({ kind, name }) => kind === one.kind && name === one.name) ?? [];
  const isSeen = (one: Dependent): boolean =>
    one.kind === "CniConfig" || seen.some((other) => entryFor(other).includes(one));
  if (!listed?.every(isSeen)) return { users: [], addons: [] };
  const stored = await readList(api);
  const unseen = (ids: string[]): string[] => ids.filter((id) => !seen.some((one) => one.id === id));
  const [userIds, addonIds] = [unseen(stored.users), unseen(stored.addons)];
  const users = userIds.length > 0 ? (await boundUsers(api)).filter((id) => userIds.includes(id)) : [];
  const addons = addonIds.length > 0 ? (await readAddonRecords(api)).filter(({ id }) => addonIds.includes(id)) : [];
  const idsOf = (kind: Dependent["kind"]): string[] =>
    seen
      .filter(
        (one) => one.kind === kind && entryFor(one).length > 0 && !entryFor(one).some(({ isRetained }) => isRetained),
      )
      .map(({ id }) => id);
  const retained = seen.filter((one) => one.kind === "Addon" && entryFor(one).some(({ isRetained }) => isRetained));
  const retainedAddons = unique([...unseen(stored.retainedAddons ?? []), ...retained.map(({ id }) => id)]).sort();
  const list = {
    users: unique([...idsOf("ClusterUser"), ...users]).sort(),
    addons: unique([...idsOf("Addon"), ...addons.map(({ id }) => id)]).sort(),
    ...(retainedAddons.length > 0 && { retainedAddons }),
  };
  if (!isDeepStrictEqual(list, stored)) await writeStateConfigMap(api, "dependents", list);
  return { users, addons };
}

/**
 * Revokes the stray users whose end a preview has named, and returns the others. A preview names one in `announced`, and
 * one that a new user of the same name replaces. Pulumi is about to delete those that this edit takes out.
 */
export async function settleStrays(api: Api, clusterId: string, announced: string[] = []): Promise<Strays> {
  const { declared } = api.task.run;
  const { users, addons } = await findStrays(api, clusterId);
  const leaving = declared.fleets.get(clusterId)?.leaving ?? [];
  const successors = declared.dependentsOf(clusterId).filter(({ isNew }) => isNew);
  const revoked = users.length > 0 ? await readRevoked(api) : [];
  const ended = users.filter(
    (user) => [...announced, ...revoked].includes(user) || successors.some(({ id }) => areNamesakes(id, user)),
  );
  await revoke(api, ended);
  return {
    users: users.filter((user) => !ended.includes(user) && !hasUser(leaving, user)),
    addons: addons.filter((addon) => !hasAddon(leaving, addon)),
  };
}

/** Comes before the user's first binding, so that the cluster lists it even if the run gets no further. */
export const noteUser = (api: Api, id: string): Promise<void> =>
  listLock(api.task.run).runExclusive(async () => {
    const stored = await readList(api);
    await writeStateConfigMap(api, "dependents", { ...stored, users: [...stored.users, id].sort() });
  });

/**
 * Pulumi skips the deletion of an Addon whose Cluster is deleted, even if that has only been renamed. So it does for a user
 * whose state has `deletedWith`. The evidence is that the last program listed it, and this one does not.
 */
export async function deleteSkippedDependents(
  task: Task,
  state: OfCluster & { controlPlanes: Machine[] },
): Promise<void> {
  const { declared } = task.run;
  const fleet = declared.fleets.get(state.clusterId);
  const former = deletionsOf(task.run).formerDependents.get(state.clusterId);
  const leaving = fleet ? [...fleet.leaving, ...leavingAmong(former ?? [], fleet.dependents)] : [];
  if (leaving.length === 0) return;
  const api = apiOf(task, state);
  const isUnseen = (id: string): boolean => !declared.dependentsOf(state.clusterId).some((one) => one.id === id);
  await revoke(
    api,
    (await boundUsers(api)).filter((id) => isUnseen(id) && hasUser(leaving, id)),
  );
  for (const addon of await readAddonRecords(api))
    if (isUnseen(addon.id) && hasAddon(leaving, addon)) await deleteAddon(task, addon.id, state);
}
