// ConfigMaps in which resources share state for runs that have no program, such as a refresh.
import { HostError, RERUN } from "../errors";
import { configMapSchema } from "../plan/objects";
import { STATE_CONFIG_MAP_SCHEMAS, stateConfigMapName, type StateConfigMaps } from "../stored/cluster-objects";
import { parseJson } from "../stored/json";
import type { Api } from "./kubernetes";

const pathOf = (topic: keyof StateConfigMaps): string =>
  `/api/v1/namespaces/kube-system/configmaps/${stateConfigMapName(topic)}`;

export async function readStateConfigMap<T extends keyof StateConfigMaps>(
  api: Pick<Api, "get">,
  topic: T,
): Promise<StateConfigMaps[T] | undefined> {
  const text = (await api.get(pathOf(topic), configMapSchema))?.data?.json;
  if (!text) return undefined;
  const content = parseJson(STATE_CONFIG_MAP_SCHEMAS[topic], text);
  if (content !== undefined) return content;
  throw new HostError(`The ConfigMap ${stateConfigMapName(topic)}`, {
    problem: "it is not the JSON that was written there",
    next: `Undo the edit to it, ${RERUN}`,
  });
}

export async function writeStateConfigMap<T extends keyof StateConfigMaps>(
  api: Api,
  topic: T,
  content: StateConfigMaps[T],
): Promise<void> {
  const body = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: stateConfigMapName(topic) } };
  await api.apply(pathOf(topic), { ...body, data: { json: JSON.stringify(content) } });
}

export const deleteStateConfigMap = (api: Api, topic: keyof StateConfigMaps): Promise<void> =>
  api.delete(pathOf(topic));
