// pods.json: what a control plane's static pods were last made from. A backup holds a copy.
// The file's keys `wishes`, `deviations` and `excuses` are frozen, and have plainer names once it is read.
import { z } from "zod";
import { foreignSettings, shaped, strings } from "./json";
import type { Container, StaticPod } from "./static-pod";

const byComponent = <T extends z.ZodType>(schema: T): z.ZodType<ByComponent<z.output<T>>> =>
  z.partialRecord(z.enum(["etcd", "apiServer", "controllerManager", "scheduler"]), schema);
export type ByComponent<T> = Partial<Record<"etcd" | "apiServer" | "controllerManager" | "scheduler", T>>;

const quantities = z.record(z.string(), z.string());

interface HostVolume {
  name: string;
  hostPath: string;
  mountPath: string;
  readOnly?: boolean;
  pathType?: NonNullable<StaticPod["spec"]["volumes"][number]["hostPath"]>["type"];
}

/** What the program says about one static pod. */
const podSettings = z.object({
  flags: strings,
  probes: z.partialRecord(z.enum(["liveness", "readiness", "startup"]), z.record(z.string(), z.number())).optional(),
  resources: z.object({ requests: quantities, limits: quantities }).partial().optional(),
  env: z.record(z.string(), z.string()).optional(),
  /** etcd's `extraVolumes`. Those of the other pods are in kubeadm's configuration. */
  volumes: shaped<HostVolume[]>(z.array(z.object({ name: z.string() }))).optional(),
  /** Host files, each mounted at the same path in the container. */
  mounts: strings,
  /** A hash of what the manifest does not show, such as the content of mounted files. */
  inputsHash: z.string(),
  /** Under `emulate`: the release of its image. */
  binaryVersion: z.string().optional(),
});
export type PodSettings = z.output<typeof podSettings>;

/** The names of the flags, volumes and variables that we last put in a manifest. Anything else there is someone else's. */
const owned = z.object({ flags: strings, volumes: strings, env: strings.optional() });
export type Owned = z.output<typeof owned>;

const named = z.object({ name: z.string() });

/** How an adopted static pod differs from the pod that its configuration gives: hand edits, and kubeadm patches. */
const podOverrides = z.object({
  /** kubeadm's flags that have other values. Flags that kubeadm does not set are read from the live pod instead. */
  flags: strings,
  volumes: shaped<StaticPod["spec"]["volumes"]>(z.array(named)),
  mounts: shaped<Container["volumeMounts"]>(z.array(named)),
  container: foreignSettings,
  sidecars: shaped<Container[]>(z.array(z.object({}))),
  /** The pod's metadata, and the rest of its spec. */
  pod: foreignSettings,
});
export type PodOverrides = z.output<typeof podOverrides>;

/** Differences of an adopted pod that do not count until the pod restarts, or the program changes its settings. */
export interface ToleratedDrift {
  podSettings: PodSettings;
  revision?: string;
  differences: string[];
}

/** The settings of an adopted control plane that the Pulumi program does not set. */
export interface Inheritance {
  /** Part of kubeadm's ClusterConfiguration. A control plane that joins later inherits only this. */
  configuration: Record<string, unknown>;
  podOverrides?: ByComponent<PodOverrides>;
  toleratedDrift?: ByComponent<ToleratedDrift>;
  /** The SANs in the API server's certificate. */
  names?: string[];
  /** While the program gives this configuration, kubeadm's ConfigMap is left as it was found. */
  adoptedWith?: object;
}

/** Everything that a control plane's static pods are rendered from. */
export interface ControlPlaneSpec {
  /** kubeadm's ClusterConfiguration. */
  configuration: object;
  podSettings: ByComponent<PodSettings>;
}

export interface PodRecord extends ControlPlaneSpec {
  owned: ByComponent<Owned>;
  /**
   * The flags that etcd joined with. kubeadm would list only this member in --initial-cluster, which on an empty disk
   * starts a second cluster.
   */
  etcdJoinFlags: string[];
  inherited?: Inheritance;
}

const toleratedDrift = z
  .object({ wishes: podSettings, revision: z.string().optional(), differences: strings })
  .transform(({ wishes, ...rest }): ToleratedDrift => ({ podSettings: wishes, ...rest }));

const inheritance = z
  .object({
    configuration: foreignSettings,
    deviations: byComponent(podOverrides).optional(),
    excuses: byComponent(toleratedDrift).optional(),
    names: strings.optional(),
    adoptedWith: foreignSettings.optional(),
  })
  .transform(({ deviations, excuses, ...rest }): Inheritance => ({
    ...rest,
    podOverrides: deviations,
    toleratedDrift: excuses,
  }));

export const podRecordSchema: z.ZodType<PodRecord> = z
  .object({
    configuration: foreignSettings,
    wishes: byComponent(podSettings),
    owned: byComponent(owned),
    etcdJoinFlags: strings,
    inherited: inheritance.optional(),
  })
  .transform(({ wishes, ...rest }) => ({ ...rest, podSettings: wishes }));

function storedInheritance({ configuration, podOverrides, toleratedDrift, names, adoptedWith }: Inheritance): object {
  const excuses = Object.entries(toleratedDrift ?? {}).map(
    ([component, { podSettings, ...rest }]) => [component, { wishes: podSettings, ...rest }] as const,
  );
  return {
    configuration,
    deviations: podOverrides,
    excuses: toleratedDrift && Object.fromEntries(excuses),
    names,
    adoptedWith,
  };
}

export const podRecordText = ({ configuration, podSettings, owned, etcdJoinFlags, inherited }: PodRecord): string =>
  JSON.stringify({
    configuration,
    wishes: podSettings,
    owned,
    etcdJoinFlags,
    inherited: inherited && storedInheritance(inherited),
  });
