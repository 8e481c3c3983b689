// What resources must know of each other when no program runs, as in a refresh. Each note is a ConfigMap.
import type { Api } from "./kubernetes";

interface StateConfigMaps {
  /** The names of the Nodes in each group of a health check. */
  health: Record<string, string[]>;
  /** `objects` are the API paths of those that the network's manifests created. */
  network: { plugin: string; objects: string[] };
  /** The id of the newest CniConfig. An older one, from before a rename, may still await its deletion. */
  "network-owner": string;
}

const nameOf = (topic: keyof StateConfigMaps): string => `pulumi-kubeadm-${topic}`;
const pathOf = (topic: keyof StateConfigMaps): string => `/api/v1/namespaces/kube-system/configmaps/${nameOf(topic)}`;

export async function readStateConfigMap<T extends keyof StateConfigMaps>(
  api: Pick<Api, "get">,
  topic: T,
): Promise<StateConfigMaps[T] | undefined> {
  const text = (await api.get<{ data?: { json?: string } }>(pathOf(topic)))?.data?.json;
  return text ? (JSON.parse(text) as StateConfigMaps[T]) : undefined;
}

export async function writeStateConfigMap<T extends keyof StateConfigMaps>(
  api: Api,
  topic: T,
  note: StateConfigMaps[T],
): Promise<void> {
  const body = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: nameOf(topic) } };
  await api.apply(pathOf(topic), { ...body, data: { json: JSON.stringify(note) } });
}

export const deleteStateConfigMap = (api: Api, topic: keyof StateConfigMaps): Promise<void> =>
  api.delete(pathOf(topic));
