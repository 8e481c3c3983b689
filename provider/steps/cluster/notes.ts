// What resources must know of each other when no program runs, as in a refresh. Each note is a ConfigMap.
import type { Api } from "./api";

interface Notes {
  /** The names of the Nodes in each group of a health check. */
  health: Record<string, string[]>;
  /** `objects` are the API paths of those that the network's manifests created. */
  network: { plugin: string; objects: string[] };
  /** The id of the newest CniConfig. An older one, from before a rename, may still await its deletion. */
  "network-owner": string;
}

const nameOf = (topic: keyof Notes): string => `pulumi-kubeadm-${topic}`;
const pathOf = (topic: keyof Notes): string => `/api/v1/namespaces/kube-system/configmaps/${nameOf(topic)}`;

export async function readNote<T extends keyof Notes>(api: Pick<Api, "get">, topic: T): Promise<Notes[T] | undefined> {
  const text = (await api.get<{ data?: { json?: string } }>(pathOf(topic)))?.data?.json;
  return text ? (JSON.parse(text) as Notes[T]) : undefined;
}

export async function writeNote<T extends keyof Notes>(api: Api, topic: T, note: Notes[T]): Promise<void> {
  const body = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: nameOf(topic) } };
  await api.apply(pathOf(topic), { ...body, data: { json: JSON.stringify(note) } });
}

export const deleteNote = (api: Api, topic: keyof Notes): Promise<void> => api.delete(pathOf(topic));
