// Pulumi state. A resource's outputs are its checked inputs, under the arguments' public names, and what it observed.
import { z } from "zod";
import { foreignSettings, strings } from "./json";
import { identitySchema, machineSchema } from "./machine-record";

export const STATE_VERSION = 1;

export function refuseNewerState({ stateVersion }: Record<string, unknown>): void {
  if (Number(stateVersion) > STATE_VERSION)
    throw new Error("A newer release of pulumi-kubeadm wrote this stack's state. Upgrade the package.");
}

export type Kind = keyof typeof OBSERVED;

export const typeToken = (kind: Kind): string => `pulumi-nodejs:dynamic/kubeadm:${kind}`;

/** Stored in every stack's state in place of serialized code, so that old state runs the newest release. It can never change. */
export const providerStub = (kind: Kind): string =>
  `exports.handler = () => require("node:module").createRequire(process.cwd() + "/")` +
  `("pulumi-kubeadm/provider").providerFor(${JSON.stringify(kind)});`;

export const progressSchema = z
  .object({
    /** What a refresh or an adoption found to differ, or what a machine missed while it was down. */
    pending: strings,
    /**
     * What the next update has to disturb, though no input may have changed. Its preview names these. They are the ids of
     * procedures for a Cluster, and `Effect`s for a Host or a node.
     */
    needs: strings,
    /** The last create or update failed partway. A refresh clears Pulumi's own record of that, so we keep ours. */
    incomplete: z.boolean(),
    /** The last update was left for the cluster's window. The outputs then have older inputs than Pulumi has stored. */
    isWaiting: z.boolean(),
    /** The last refresh could not read the resource. The next `pulumi up` tries with the new program, and fails if it cannot either. */
    unread: z.boolean(),
  })
  .partial();
export type Progress = z.output<typeof progressSchema>;

export const pendingIf = (pending: string[], needs: string[] = []): Progress => ({
  ...(pending.length > 0 && { pending: [...new Set(pending)] }),
  ...(needs.length > 0 && { needs: [...new Set(needs)] }),
});

export const hasUnfinishedWork = ({ pending, needs, incomplete }: Progress): boolean =>
  !!incomplete || !!pending?.length || !!needs?.length;

const node = z.object({
  /** The UID of the Node. Empty until the machine has joined. */
  uid: z.string(),
  /** The Node's pod ranges, whoever chose them. */
  ranges: strings,
  /** By component: the flags that others have added. */
  foreignFlags: z.partialRecord(z.enum(["etcd", "apiServer", "controllerManager", "scheduler", "kubelet"]), strings),
  /** When a control plane's earliest certificate expires, or a worker's kubelet certificate. */
  certificatesExpireAt: z.string().optional(),
  /** As the programs report them. */
  runtimeVersions: z.object({ containerd: z.string(), runc: z.string() }).partial().optional(),
  /** When the node's last update began. A new value makes its PoolStatus read the nodes again. */
  settledAt: z.string(),
  /** Set while its health check finds the node unhealthy. */
  health: z
    .object({
      reason: z.string(),
      isDue: z.boolean(),
      isStarting: z.boolean(),
      unhealthy: z.number(),
      total: z.number(),
    })
    .optional(),
  /** The last repair, if the node was not seen to be healthy after it. */
  tried: z
    .object({ remediation: z.enum(["report", "restart", "reboot", "rejoin"]), awaitsNetwork: z.boolean() })
    .optional(),
});

/** By kind of resource: the outputs that are not inputs. */
export const OBSERVED = {
  Host: z.object({ identity: identitySchema }),
  Cluster: z.object({
    /** The control planes that were members at the last update, whether or not the program still listed them. */
    members: z.array(machineSchema),
    caExpiresAt: z.string().optional(),
    /** When this resource ran `kubeadm init`, by the clock of the machine that ran Pulumi. Unset if it did not. */
    foundedAt: z.string().optional(),
    /** The ids of the restores that are done. */
    restores: strings.optional(),
    /** What an adopted cluster's kube-proxy has beyond the program. */
    inheritedKubeProxy: foreignSettings.optional(),
    /** By id: the rotations that are done, and those that `keepOldCa` holds. */
    rotations: z.record(z.string(), z.enum(["done", "held"])).optional(),
    /** The hash of the CA that signs. Older state may lack it. */
    caHash: z.string().optional(),
    /** The Secrets with long-lived service account tokens, as a refresh last saw them. */
    tokenSecrets: strings.optional(),
    /** The name in the administrator's kubeconfig. Unset in older state. */
    adminUser: z.string().optional(),
  }),
  ControlPlaneNode: node,
  WorkerNode: node,
  CniConfig: z.object({
    /** The names of the nodes that were down for the last update. */
    missedNodes: strings.optional(),
    /** What becomes of NetworkPolicies on a `bridge` network. */
    policies: z.enum(["enforced", "refused", "ignored"]).optional(),
  }),
  Kubeconfig: z.object({
    credential: z.object({ certificateAuthority: z.string(), certificate: z.string(), key: z.string() }),
    expiresAt: z.string(),
  }),
  ClusterUser: z.object({}),
  Addon: z.object({
    /** Objects that have left its manifests wait for the next run, since a later Addon may take them over. */
    isPruneDeferred: z.boolean().optional(),
    /** As "kind/namespace/name": the workloads whose roll-out was not awaited. */
    heldWorkloads: strings.optional(),
  }),
  ClusterReady: z.object({}),
  PoolStatus: z.object({ replicas: z.number(), readyReplicas: z.number(), ready: z.boolean(), providerIds: strings }),
  Fleet: z.object({
    /** `certificates.kubeletServing` is on, and some API server does not verify kubelets yet. */
    areKubeletsUnverified: z.boolean().optional(),
    /** The users who have access, though the program no longer lists them. The next update revokes it. */
    strayUsers: strings.optional(),
  }),
};

export type ObservedBy<K extends Kind> = z.output<(typeof OBSERVED)[K]>;

export const observedKeysOf = (kind: Kind): string[] => Object.keys(OBSERVED[kind].shape);

/** The Cluster's inputs that are not its arguments. `founder` holds the settings of the first control plane. */
export const CLUSTER_WIRING = [
  "controlPlanes",
  "founder",
  "pausedNodes",
  "workerNames",
  "addonObjects",
  "unseenAddons",
  "unpinnedProviders",
  "hasProgramThrown",
];
