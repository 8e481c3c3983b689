// The parts of the settings that each resource keeps, so that an edit updates only those it concerns.
import { scryptSync } from "node:crypto";
import { type ClusterArgumentSentTo, HOST_ARGUMENTS, type HostOnlyArgument } from "./arguments";
import { type StoredBackup, storedBackup } from "./backup";
import type { RuntimeReleases } from "./container-runtime";
import { effectiveFlags } from "./flag-rules";
import type { NodeSettings } from "./node-settings";
import { cascadeProbes } from "./probes";
import type { UserFile } from "./schema/node";
import type { ClusterSettings } from "./settings";
import type { PodComponent } from "./values/components";
import { overlayFlags } from "./values/flags";
import { entryOf, mapValues, omit, pick } from "./values/objects";
import { hasUnknown, isUnknown } from "./values/unknown";

export type ClusterAccess = Pick<ClusterSettings, "ssh" | "timeouts"> & { name: string };

/** The cluster's settings that a worker stores. Each must be one that the argument table sends it. */
const WORKER_SETTINGS = ["version", "endpoint", "profile"] as const satisfies ClusterArgumentSentTo<"WorkerNode">[];
export type ClusterForWorker = ClusterAccess &
  Pick<ClusterSettings, (typeof WORKER_SETTINGS)[number]> & { isPreinstalled: boolean; allocatesRanges: boolean };
/** These have done their work once the settings are merged. */
const LAYER_ARGUMENTS = ["featureGates", "profileExceptions", "podSecurity", "oidc", "metrics"] as const;
/** Only the run that is given these reads them. */
const RUN_ARGUMENTS = ["emulate", "acceptRisks", "window"] as const;
/** The cluster's settings that a control plane stores, and renders kubeadm's files from. A new setting joins them unasked. */
export type KubeadmSettings = Omit<
  ClusterSettings,
  | "backup"
  | "ssh"
  | "install"
  | "timeouts"
  | "probes"
  | "paused"
  | "adopt"
  | "restore"
  | "rotate"
  | (typeof LAYER_ARGUMENTS)[number]
  | (typeof RUN_ARGUMENTS)[number]
  | "upgradeVia"
> & {
  imageRepository: string;
  backup?: StoredBackup;
};

export type ClusterForControlPlane = ClusterForWorker & KubeadmSettings;

export const clusterAccess = (name: string, settings: ClusterSettings): ClusterAccess => ({
  name,
  ...pick(settings, ["ssh", "timeouts"]),
});

export const ALLOCATOR_OFF = "--allocate-node-cidrs=false";

/** When nodes set their own `podCidrs`, the controller manager must not allocate pod CIDRs. */
export function withRangesOf({ podCidrs }: NodeSettings, settings: ClusterSettings): ClusterSettings {
  const { controllerManager } = settings;
  if (!podCidrs || !Array.isArray(controllerManager.extraArgs)) return settings;
  const extraArgs = overlayFlags(controllerManager.extraArgs, [ALLOCATOR_OFF]);
  return { ...settings, controllerManager: { ...controllerManager, extraArgs } };
}

export const allocatesRanges = ({ controllerManager }: ClusterSettings): boolean =>
  !controllerManager.extraArgs?.includes(ALLOCATOR_OFF);

export const clusterForWorker = (name: string, settings: ClusterSettings): ClusterForWorker => ({
  ...clusterAccess(name, settings),
  ...pick(settings, WORKER_SETTINGS),
  allocatesRanges: allocatesRanges(settings),
  isPreinstalled: settings.install.source === "preinstalled",
});

function merged(name: Exclude<PodComponent, "etcd">, settings: ClusterSettings): ClusterSettings["apiServer"] {
  const component = settings[name];
  if (isUnknown(component)) return component;
  return {
    ...component,
    extraArgs: effectiveFlags(name, component.extraArgs),
    probes: cascadeProbes(settings.probes, component.probes),
  };
}

/** Only the Cluster keeps the key of a company's CA. */
export const withoutAuthority = ({ certificates }: ClusterSettings): ClusterSettings["certificates"] =>
  isUnknown(certificates) ? certificates : omit(certificates, ["authority"]);

export const clusterForControlPlane = (name: string, settings: ClusterSettings): ClusterForControlPlane => ({
  ...omit(settings, [
    "install",
    "probes",
    "paused",
    "adopt",
    "restore",
    "rotate",
    "upgradeVia",
    ...LAYER_ARGUMENTS,
    ...RUN_ARGUMENTS,
  ]),
  certificates: withoutAuthority(settings),
  backup: storedBackup(settings),
  apiServer: merged("apiServer", settings),
  controllerManager: merged("controllerManager", settings),
  scheduler: merged("scheduler", settings),
  etcd: isUnknown(settings.etcd)
    ? settings.etcd
    : {
        ...settings.etcd,
        extraArgs: effectiveFlags("etcd", settings.etcd.extraArgs),
        probes: settings.etcd.probes && cascadeProbes(undefined, settings.etcd.probes),
        hostService: settings.etcd.hostService || undefined,
      },
  ...clusterForWorker(name, settings),
  imageRepository: settings.install.imageRepository ?? settings.install,
});

/** `version` is the kubelet's. `runtime` is its Host's: a change makes the node take what the Host has staged. */
export type MemberSettings = Omit<NodeSettings, HostOnlyArgument> & { version: string; runtime?: RuntimeReleases };

/** A cache of file hashes, since many nodes may share a file. */
export type FileHashes = Map<string, string>;

const hashKey = (path: string, { content }: UserFile): string => `${path}\0${content}`;

/** Takes the hashes that a resource has stored, so that only a file which has changed is hashed again. */
export function rememberHashes(hashes: FileHashes, stored: Record<string, UserFile & { hash?: string }> = {}): void {
  for (const [path, file] of Object.entries(stored)) if (file.hash) hashes.set(hashKey(path, file), file.hash);
}

/**
 * Adds a hash, which a preview shows in place of secret content. The hash is slow and salted, since a file may hold a
 * short password.
 */
function withHash(file: UserFile, path: string, hashes: FileHashes): UserFile & { hash?: string } {
  if (hasUnknown(file)) return file;
  return {
    ...file,
    hash: entryOf(hashes, hashKey(path, file), () => scryptSync(file.content, path, 8).toString("hex")),
  };
}

export const memberSettings = (
  node: NodeSettings,
  clusterVersion: string,
  hashes: FileHashes = new Map(),
): MemberSettings => ({
  ...omit(node, HOST_ARGUMENTS),
  version: node.version ?? clusterVersion,
  kubeletExtraArgs: effectiveFlags("kubelet", node.kubeletExtraArgs),
  files: isUnknown(node.files) ? node.files : mapValues(node.files, (file, path) => withHash(file, path, hashes)),
});

/** The inputs with which a resource that only calls the Kubernetes API reaches its cluster. */
export interface OfCluster {
  clusterId: string;
  cluster: ClusterAccess;
}
