// Which objects each Addon has.
import { Api, SYSTEM_CONFIG_MAPS } from "../../clients/kubernetes";
import { readStateConfigMap } from "../../clients/state-config-maps";
import { HostError, RERUN } from "../../errors";
import { configMapSchema } from "../../plan/objects";
import { ADDON_LABEL, type AddonRecord, addonRecordName, addonRecordSchema } from "../../stored/cluster-objects";
import { parseJson } from "../../stored/json";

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

/** The Fleet's list is the later word, but is written only at the end of a run that succeeds. An Addon that neither knows may be retained. */
export async function readRetention(api: Api): Promise<(record: AddonRecord) => boolean> {
  const { addons = [], retainedAddons = [] } = (await readStateConfigMap(api, "dependents")) ?? {};
  return ({ id, isRetained = true }) => retainedAddons.includes(id) || (isRetained && !addons.includes(id));
}

export async function writeAddonRecord(api: Api, record: AddonRecord): Promise<void> {
  const metadata = { name: addonRecordName(record.id), labels: { [ADDON_LABEL]: "" } };
  const data = { json: JSON.stringify(record) };
  await api.apply(`${SYSTEM_CONFIG_MAPS}/${metadata.name}`, { apiVersion: "v1", kind: "ConfigMap", metadata, data });
}

export const deleteAddonRecord = (api: Api, id: string): Promise<void> =>
  api.delete(`${SYSTEM_CONFIG_MAPS}/${addonRecordName(id)}`);

export const addonNameOf = ({ resource }: AddonRecord): string => resource.slice(resource.indexOf("::") + 2);

export const readAddonRecord = async (api: Api, id: string): Promise<AddonRecord | undefined> =>
  (await readAddonRecords(api)).find((one) => one.id === id);
