// Which objects each Addon has. Two may share an object, or hand one over, as when an Addon is renamed or split.
import { Api, SYSTEM_CONFIG_MAPS } from "../../clients/kubernetes";
import { HostError, orIfHostError, RERUN } from "../../errors";
import { unversioned } from "../../plan/manifests";
import { configMapSchema } from "../../plan/objects";
import { ADDON_LABEL, type AddonRecord, addonRecordName, addonRecordSchema } from "../../stored/cluster-objects";
import { parseJson } from "../../stored/json";
import { locator } from "./discovery";

export async function readAddonRecords(api: Api): Promise<AddonRecord[]> {
  const found = await api.list(SYSTEM_CONFIG_MAPS, configMapSchema, { labelSelector: ADDON_LABEL });
  return found.map(({ metadata, data }) => {
    const record = parseJson(addonRecordSchema, data?.json ?? "");
    if (record) return record;
    throw new HostError(`The ConfigMap ${metadata.name}`, {
      problem: "it is not the JSON that was written there",
      next: `Undo the edit to it, ${RERUN}`,
    });
  });
}

export async function writeAddonRecord(api: Api, record: AddonRecord): Promise<void> {
  const metadata = { name: addonRecordName(record.id), labels: { [ADDON_LABEL]: "" } };
  const data = { json: JSON.stringify(record) };
  await api.apply(`${SYSTEM_CONFIG_MAPS}/${metadata.name}`, { apiVersion: "v1", kind: "ConfigMap", metadata, data });
}

export const deleteAddonRecord = (api: Api, id: string): Promise<void> =>
  api.delete(`${SYSTEM_CONFIG_MAPS}/${addonRecordName(id)}`);

/** Tests whether one of `records` has applied the object at a path, or an Addon of the program is about to. */
export async function wantedByAddons(api: Api, records: AddonRecord[]): Promise<(path: string) => boolean> {
  const locate = locator(api);
  const paths = records.flatMap(({ applied }) => applied);
  for (const object of api.task.run.declared.addonObjectsOf(api.controlPlanes.clusterName).values())
    paths.push((await locate(object).catch(orIfHostError(undefined))) ?? "");
  const wanted = new Set(paths.map(unversioned));
  return (path) => wanted.has(unversioned(path));
}
