// The inputs of the Cluster resource.
import type { ObservedBy } from "../stored/state";
import type { Machine } from "./machine";
import type { ClusterForControlPlane, MemberSettings } from "./resource-inputs";
import type { Restore } from "./schema/backup";
import type { Rotate } from "./schema/cluster";

/** The settings with which a control plane runs `kubeadm init`. */
export type InitSettings = MemberSettings & { name: string };

export interface FirstControlPlane extends InitSettings {
  /** The control planes that may start with it, in a new cluster. A map, since a list with a secret is secret as a whole. */
  peers?: Record<string, InitSettings>;
}

export interface ClusterInputs extends ClusterForControlPlane {
  controlPlanes: Machine[];
  paused: boolean;
  adopt?: boolean;
  restore?: Restore;
  rotate?: Rotate;
  upgradeVia?: string[];
  /**
   * The first control plane's settings, kept only while the Cluster may have to run `kubeadm init`. The key is in
   * existing state, so it cannot be renamed.
   */
  founder?: FirstControlPlane;
}

export type ClusterObserved = Omit<ObservedBy<"Cluster">, "members"> & { members: Machine[] };

/** The restore that the program asks for, unless it is done. */
export const dueRestore = (
  { restores = [] }: Partial<ClusterObserved>,
  { restore }: ClusterInputs,
): Restore | undefined => (restore && !restores.includes(restore.id) ? restore : undefined);
