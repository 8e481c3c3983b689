// Who holds an object: the Addons and the network. Two may share one, or hand one over, as when an Addon is renamed or split.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { bodyOf } from "../../clients/api-request";
import type { Api } from "../../clients/kubernetes";
import { readStateConfigMap } from "../../clients/state-config-maps";
import type { KubeObject } from "../../config/values/manifests";
import { pick } from "../../config/values/objects";
import { orIfHostError } from "../../errors";
import {
  appliedForm,
  FIELD_MANAGER,
  isProgramManager,
  managedFieldsSchema,
  managerOf,
  unversioned,
} from "../../plan/manifests";
import { together } from "../../runtime/concurrency";
import type { AddonRecord } from "../../stored/cluster-objects";
import { strings } from "../../stored/json";
import { addonNameOf, readAddonRecords, readRetention, writeAddonRecord } from "./addon-records";
import { locator } from "./discovery";

export const NETWORK_MANAGER = managerOf("network");

export const liveObject = z.looseObject({
  apiVersion: z.string(),
  kind: z.string(),
  metadata: z.looseObject({
    name: z.string(),
    uid: z.string(),
    managedFields: managedFieldsSchema,
    annotations: z.record(z.string(), z.string()).optional(),
    finalizers: strings.optional(),
  }),
});
export type LiveObject = z.output<typeof liveObject>;

export interface Holder {
  manager: string;
  /** Unset for the network. */
  addonName?: string;
  isRetained?: boolean;
  /** Both hold `unversioned` paths. */
  applied: Set<string>;
  created: Set<string>;
}

export const pathSet = (paths: string[]): Set<string> => new Set(paths.map(unversioned));

export const isIn = (paths: Set<string>) => (path: string) => paths.has(unversioned(path));
export const isNotIn = (paths: Set<string>) => (path: string) => !paths.has(unversioned(path));

/** An Addon or the network. */
export interface Owner {
  manager: string;
  /** The objects of its manifests before this edit. */
  previous?: KubeObject[];
  /**
   * Is called before objects are applied, so that the run after an interruption still knows whose they are. `isNewlyOurs` says that
   * an object is absent, or that the program has created it. Returns the `unversioned` paths that the owner may delete.
   */
  claim(objects: { path: string; isNewlyOurs: boolean }[]): Promise<Set<string>>;
}

/** Keeps `record` up to date. An object that existed before any program applied it is never deleted. */
export const ownerOf = (api: Api, record: AddonRecord, previous?: KubeObject[]): Owner => ({
  manager: managerOf(record.id),
  previous,
  async claim(objects) {
    const applied = objects.map(({ path }) => path).filter(isNotIn(pathSet(record.applied)));
    const created = objects
      .flatMap(({ path, isNewlyOurs }) => (isNewlyOurs ? path : []))
      .filter(isNotIn(pathSet(record.created)));
    record.applied = [...record.applied, ...applied];
    record.created = [...record.created, ...created];
    if (applied.length + created.length > 0) await writeAddonRecord(api, record);
    return pathSet(record.created);
  },
});

/** Every holder but the one of `manager`. */
export async function otherHolders(api: Api, manager: string): Promise<Holder[]> {
  const [records, network] = await together(readAddonRecords(api), readStateConfigMap(api, "network"));
  const isRetained = await readRetention(api);
  const { objects = [], applied = objects } = network ?? {};
  return [
    ...records.map((record) => ({
      manager: managerOf(record.id),
      addonName: addonNameOf(record),
      isRetained: isRetained(record),
      applied: pathSet(record.applied),
      created: pathSet(record.created),
    })),
    { manager: NETWORK_MANAGER, applied: pathSet(applied), created: pathSet(objects) },
  ].filter((holder) => holder.manager !== manager);
}

/** The `unversioned` paths that one of `holders` has applied, or that an Addon of the program is about to. */
export async function wantedPaths(api: Api, holders: Holder[]): Promise<Set<string>> {
  const locate = locator(api);
  const paths = holders.flatMap(({ applied }) => [...applied]);
  for (const objects of api.task.run.declared.addonObjectsOf(api.controlPlanes.clusterName).values())
    for (const object of objects.values())
      paths.push(unversioned((await locate(object).catch(orIfHostError(undefined))) ?? ""));
  return new Set(paths);
}

/** Those of `holders` that have the object, and that the program does not take it away from. */
function sharersOf({ task, controlPlanes }: Api, holders: Holder[], path: string, object: KubeObject): Holder[] {
  return holders.filter(
    ({ applied, addonName, isRetained }) =>
      isIn(applied)(path) &&
      !(addonName && task.run.declared.hasDropped(controlPlanes.clusterName, { addonName, isRetained }, object)),
  );
}

const fieldsOf = ({ metadata }: LiveObject, manager: string): unknown =>
  metadata.managedFields.find((entry) => entry.manager === manager && entry.operation === "Apply")?.fieldsV1;

/**
 * The field managers of former holders, whose fields `manager` now answers for. An earlier release had one manager for all, so on
 * a shared object that one counts only if its fields are those of `previous`, which `manager` applied last.
 */
export async function formerManagers(
  api: Api,
  { manager, holders }: { manager: string; holders: Holder[] },
  { path, live, previous }: { path: string; live: LiveObject; previous: KubeObject },
): Promise<string[]> {
  const sharers = sharersOf(api, holders, path, previous).map((holder) => holder.manager);
  const former = live.metadata.managedFields
    .filter((entry) => entry.operation === "Apply" && isProgramManager(entry.manager))
    .map((entry) => entry.manager)
    .filter((other) => other !== manager && !sharers.includes(other));
  if (sharers.length === 0 || !former.includes(FIELD_MANAGER)) return former;
  const tried = await api.apply(path, appliedForm(previous), { isDryRun: true, expects: [400, 422, 500] });
  const after = tried.status < 300 && bodyOf(api.controlPlanes.label, path, tried, liveObject);
  const isOwn = after && isDeepStrictEqual(fieldsOf(after, FIELD_MANAGER), fieldsOf(live, FIELD_MANAGER));
  return former.filter((other) => isOwn || other !== FIELD_MANAGER);
}

/** Takes away the fields that only `manager` has set. Those that the object cannot do without stay. */
export function releaseFields(
  api: Api,
  path: string,
  live: LiveObject,
  manager: string,
  owner = manager,
): Promise<unknown> {
  const body = { ...pick(live, ["apiVersion", "kind"]), metadata: pick(live.metadata, ["name", "uid"]) };
  return api.apply(path, body, { manager, owner, expects: [404, 409, 422] });
}

/**
 * For objects that `manager` no longer lists. Where no other holder has set a field yet, all stay, since they may be all that the
 * object has. A Namespace is whole without any.
 */
export async function releaseShared(api: Api, manager: string, holders: Holder[], paths: string[]): Promise<void> {
  for (const path of paths.filter((one) => holders.some(({ applied }) => isIn(applied)(one)))) {
    const live = await api.get(path, liveObject);
    if (!live || !fieldsOf(live, manager)) continue;
    const sharers = sharersOf(api, holders, path, live);
    if (sharers.some((other) => live.kind === "Namespace" || fieldsOf(live, other.manager)))
      await releaseFields(api, path, live, manager);
  }
}
