// Which kinds the API serves, and at which paths.
import { z } from "zod";
import { Api } from "../../clients/kubernetes";
import type { KubeObject } from "../../config/values/manifests";
import { strings } from "../../stored/json";

const apiResource = z.object({
  name: z.string(),
  kind: z.string(),
  namespaced: z.boolean(),
  verbs: strings.default([]),
});
type ApiResource = z.output<typeof apiResource>;

const rootOf = (apiVersion: string): string => `/${apiVersion.includes("/") ? "apis" : "api"}/${encodeURI(apiVersion)}`;

/** Subresources are left out. */
async function resourcesAt(api: Api, root: string): Promise<ApiResource[]> {
  const { resources = [] } = (await api.get(root, z.object({ resources: z.array(apiResource) }))) ?? {};
  return resources.filter(({ name }) => !name.includes("/"));
}

/** Finds an object's API path, or nothing while its kind is not served. */
export function locator(api: Api): (object: KubeObject) => Promise<string | undefined> {
  const served = new Map<string, ApiResource[]>();
  return async ({ apiVersion, kind, metadata }) => {
    const root = rootOf(apiVersion);
    const find = (): ApiResource | undefined => served.get(root)?.find((one) => one.kind === kind);
    if (!find()) served.set(root, await resourcesAt(api, root));
    const resource = find();
    const scope = resource?.namespaced ? `/namespaces/${encodeURIComponent(metadata.namespace || "default")}` : "";
    return resource && `${root}${scope}/${resource.name}/${encodeURIComponent(metadata.name)}`;
  };
}
