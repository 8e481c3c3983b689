// What we keep in the cluster itself. Each object is in kube-system, and holds JSON under the key "json".
import { z } from "zod";
import { foreignSettings, strings } from "./json";

export const discoverySubjectsSchema = z.array(z.looseObject({ name: z.string() }));

/** By topic: what resources must know of each other when no program runs, as in a refresh. */
export interface StateConfigMaps {
  /** The names of the Nodes in each group of a health check. */
  health: Record<string, string[]>;
  /** `objects` are the API paths of the objects that the network's manifests created, and `applied` those that they hold. */
  network: { plugin: string; objects: string[]; applied?: string[] };
  /** During an upgrade: where kube-proxy reached the API before kubeadm rewrote that. */
  "kube-proxy-server": string;
  /** During an upgrade: who could read cluster-info before kubeadm opened it to everyone. */
  "discovery-subjects": z.output<typeof discoverySubjectsSchema>;
  /** The id of the newest CniConfig. After a rename, the old CniConfig may not have been deleted yet. */
  "network-owner": string;
  /** The ids of the ClusterUsers and Addons that a program has listed without `retainOnDelete`, and of the Addons with it. */
  dependents: { users: string[]; addons: string[]; retainedAddons?: string[] };
}

export const STATE_CONFIG_MAP_SCHEMAS: { [Topic in keyof StateConfigMaps]: z.ZodType<StateConfigMaps[Topic]> } = {
  health: z.record(z.string(), strings),
  network: z.object({ plugin: z.string(), objects: strings, applied: strings.optional() }),
  "kube-proxy-server": z.string(),
  "discovery-subjects": discoverySubjectsSchema,
  "network-owner": z.string(),
  dependents: z.object({ users: strings, addons: strings, retainedAddons: strings.optional() }),
};

export const stateConfigMapName = (topic: keyof StateConfigMaps): string => `pulumi-kubeadm-${topic}`;

export const removalSecretName = (machineToken: string): string => `pulumi-kubeadm-node-${machineToken}`;

/** A node's `drain` and `hooks` arguments. `secrets` are the texts in its hooks that must stay out of logs. */
export const removalSecretSchema = z.object({ drain: foreignSettings, hooks: foreignSettings, secrets: strings });

/** The value of a Node's OWNED_ANNOTATION: the keys that the program has set, and may therefore remove. */
export const ownedMetadataSchema = z.object({ labels: strings, annotations: strings, taints: strings });
export type OwnedMetadata = z.output<typeof ownedMetadataSchema>;

/** The value of a Node's DISTURBED_ANNOTATION: the controllers of the pods that it evicted, and how many each had available. */
export const disturbedSchema = z.array(
  z.object({ kind: z.string(), namespace: z.string(), name: z.string(), uid: z.string(), available: z.number() }),
);
export type Disturbed = z.output<typeof disturbedSchema>[number];

/** On each Addon's ConfigMap. */
export const ADDON_LABEL = "pulumi-kubeadm/addon";
export const addonRecordName = (id: string): string => `pulumi-kubeadm-addon-${id}`;

export const addonRecordSchema = z.object({
  id: z.string(),
  /** The resource's URN without its stack and project, by which a rerun of an interrupted create finds the record. */
  resource: z.string(),
  /** The API paths of the objects in its manifests. */
  applied: strings,
  /** The API paths of the objects that a program has created, and that it may therefore delete, in the order of applying. */
  created: strings,
  /** Whether it had `retainOnDelete` when it was last applied. */
  isRetained: z.boolean().optional(),
  /** Set until the work and its hooks are done. A deletion is at "delete" after its first hooks, and at "deleted" after its last. */
  stage: z.enum(["install", "upgrade", "delete", "deleted"]).optional(),
});
export type AddonRecord = z.output<typeof addonRecordSchema>;
