// Reads the clusters in what `pulumi stack export` prints, and how their resources differ from it.
import { z } from "zod";
import type { StoredCluster, StoredResource } from "../config/stored-cluster";
import { type Bag, entryOf, isBag, keysOf, mapValues } from "../config/values/objects";
import { setUpDrift } from "../operations/network";
import type { DriftReader } from "../operations/status";
import { hideSecrets, SECRET_SIGNATURE } from "../pulumi/secrets";
import { MASK, type Secrets } from "../redaction";
import { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import { type Kind, OBSERVED, refuseNewerState, typeToken } from "../stored/state";
import { migratedState } from "../stored/state-migrations";
import { addon } from "./addon";
import { cluster } from "./cluster";
import { clusterUser } from "./cluster-user";
import { fleet } from "./fleet";

const bag = z.record(z.string(), z.unknown());
const resourceSchema = z.object({
  urn: z.string(),
  type: z.string(),
  id: z.string().default(""),
  delete: z.boolean().optional(),
  inputs: bag.default({}),
  outputs: bag.default({}),
});

export const exportSchema = z.object({
  deployment: z
    .object({
      resources: z.array(resourceSchema).nullish(),
      pending_operations: z.array(z.object({ type: z.string(), resource: resourceSchema })).nullish(),
    })
    .nullish(),
});

const KINDS = new Map(keysOf(OBSERVED).map((kind) => [typeToken(kind), kind]));

/** The export wraps each secret, as JSON. */
function replaceSecrets(value: unknown, by: (secret: unknown) => unknown): unknown {
  if (Array.isArray(value)) return value.map((item) => replaceSecrets(item, by));
  if (!isBag(value)) return value;
  if (!keysOf(SECRET_SIGNATURE).some((key) => key in value))
    return mapValues(value, (inner) => replaceSecrets(inner, by));
  return by(replaceSecrets(JSON.parse(String(value.plaintext)), by));
}

const clusterNameOf = (kind: Kind, properties: Bag): unknown =>
  kind === "Cluster"
    ? properties.name
    : (properties.clusterName ?? (isBag(properties.cluster) ? properties.cluster.name : undefined));

/** Also registers the resources' secrets for redaction. */
export function storedClusters({ deployment }: z.output<typeof exportSchema>, secrets: Secrets): StoredCluster[] {
  const byName = new Map<string, Pick<StoredCluster, "resources" | "pendingOperations">>();
  const file = (resource: z.output<typeof resourceSchema>, operation: string | undefined): void => {
    const kind = KINDS.get(resource.type);
    if (!kind) return;
    const given = operation ? resource.inputs : resource.outputs;
    // A list is wrapped as a whole if one item is secret, so `hideSecrets` picks those.
    const outputs = replaceSecrets(given, (secret) =>
      typeof secret === "string" ? secrets.hide(secret) : secret,
    ) as StoredResource["outputs"];
    refuseNewerState(outputs);
    Object.assign(outputs, migratedState(kind, outputs));
    hideSecrets(secrets, outputs);
    // A rename with an alias updates few resources, and reaches only the inputs of the rest.
    const name =
      clusterNameOf(kind, replaceSecrets(resource.inputs, (secret) => secret) as Bag) ?? clusterNameOf(kind, outputs);
    const own = entryOf(byName, String(name), () => ({ resources: [], pendingOperations: [] }));
    if (operation) own.pendingOperations.push(`${operation} ${kind} ${outputs.name}`);
    else own.resources.push({ kind, id: resource.id, outputs, maskedOutputs: replaceSecrets(given, () => MASK) });
  };
  const resources = deployment?.resources ?? [];
  const urns = new Set(resources.map(({ urn }) => urn));
  for (const resource of resources) file(resource, resource.delete ? "deleting the former" : undefined);
  // Pulumi keeps its record of a killed create after a later run has done it.
  for (const { type, resource } of deployment?.pending_operations ?? [])
    if (type !== "creating" || !urns.has(resource.urn)) file(resource, type);
  return [...byName].map(([name, own]) => {
    // The casts are safe because this package wrote the outputs.
    const ofKind = <T>(kind: Kind): T[] =>
      own.resources
        .filter((one) => one.kind === kind)
        .sort((a, b) => a.outputs.name.localeCompare(b.outputs.name, "en", { numeric: true })) as T[];
    type Node = StoredCluster["nodes"][number];
    return {
      name,
      ...own,
      cluster: ofKind<StoredCluster["cluster"]>("Cluster")[0],
      hosts: ofKind<StoredCluster["hosts"][number]>("Host"),
      nodes: [...ofKind<Node>("ControlPlaneNode"), ...ofKind<Node>("WorkerNode")],
      kubeconfig: ofKind<StoredResource<NonNullable<StoredCluster["kubeconfig"]> & { user?: string }>>(
        "Kubeconfig",
      ).find(({ outputs }) => !outputs.user)?.outputs,
    };
  });
}

/** What a refresh reports, but for its proof of the pod network, which sets up links and pods on the machines. */
export const driftOfResource: DriftReader = async (task, { kind, id, outputs }) => {
  // Flannel's and Calico's manifests would be downloaded at each look, which a monitor must not depend on.
  if (kind === "CniConfig")
    return ["flannel", "calico"].includes(String(outputs.plugin)) ? [] : setUpDrift(task, outputs as never);
  const definitions: Partial<
    Record<Kind, (run: Run) => { read(task: Task, id: string, state: never): Promise<{ drift: string[] } | "gone"> }>
  > = { Cluster: cluster, Addon: addon, ClusterUser: clusterUser, Fleet: fleet };
  const found = await definitions[kind]?.(task.run).read(task, id, outputs as never);
  return typeof found === "object" ? found.drift : [];
};
