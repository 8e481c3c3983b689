// What an Addon may prune or release, as objects pass from one Addon to another or are shared.
import type { Api } from "../../clients/kubernetes";
import type { KubeObject } from "../../config/values/manifests";
import { installedObjects, isHook } from "../../plan/life-cycle";
import { isFoundation, managerOf } from "../../plan/manifests";
import { locator } from "./discovery";
import { isIn, isNotIn, otherHolders, releaseShared, wantedPaths } from "./owners";
import { prune } from "./prune";
import { isWorkloadPath } from "./roll-out";

export async function pathsOf(api: Api, objects: KubeObject[]): Promise<string[]> {
  const [locate, paths] = [locator(api), [] as string[]];
  for (const object of objects) paths.push((await locate(object)) ?? "");
  return paths.filter(Boolean);
}

/** Whether other Addons have one of its workloads or most of its objects, as after a rename. Then there is nothing to install or to uninstall. */
export async function isHandedOver(api: Api, id: string, objects: KubeObject[]): Promise<boolean> {
  const holders = await otherHolders(api, managerOf(id));
  const ordinary = objects.filter((one) => !isHook(one));
  // Many Addons may list one Namespace, so that counts only where there is nothing else.
  const telling = [
    ordinary.filter((one) => !isFoundation(one)),
    ordinary.filter(({ kind }) => kind !== "Namespace"),
    installedObjects(objects).filter(isHook),
  ].find(({ length }) => length > 0);
  const own = await pathsOf(api, telling ?? ordinary);
  const shared = own.filter((path) => holders.some(({ applied }) => isIn(applied)(path)));
  return shared.some(isWorkloadPath) || shared.length > own.length / 2;
}

/** Returns those of `leavers` that stay because another Addon, or the network, has them. */
export async function pruneUnwanted(api: Api, id: string, leavers: string[]): Promise<string[]> {
  if (leavers.length === 0) return [];
  const holders = await otherHolders(api, managerOf(id));
  const wanted = await wantedPaths(api, holders);
  await prune(api, managerOf(id), leavers.filter(isNotIn(wanted)));
  // An Addon that has yet to apply such an object learns from this record that it may delete it.
  return leavers.filter(isIn(wanted)).filter((path) => !holders.some(({ created }) => isIn(created)(path)));
}

export async function releaseObjects(api: Api, id: string, paths: string[]): Promise<void> {
  if (paths.length > 0) await releaseShared(api, managerOf(id), await otherHolders(api, managerOf(id)), paths);
}
