// Fails the build if a public argument, at any depth, is missing from its schema, or the other way round.
// The compiler's error names the argument's path. provider/config/arguments.ts is tied to the schemas in the same way.
import type { OutputInstance } from "@pulumi/pulumi";
import type { AddonArgs as ParsedAddon } from "../../provider/config/schema/addon";
import type { CniArgs } from "../../provider/config/schema/cni";
import type { UserArgs } from "../../provider/config/schema/user";
import type { AddonArgs } from "./addon";
import type { ClusterArgs } from "./cluster";
import type { BridgeNetwork, CustomNetwork, ManifestNetwork, UpstreamNetwork } from "./cni";
import type { WorkerNodeArgs } from "./node";
import type { PoolArgs } from "./pool";
import type { ClusterUserArgs } from "./security";
import type * as parsedCluster from "../../provider/config/schema/cluster";
import type * as parsedNode from "../../provider/config/schema/node";

/** Arguments whose content is free-form, holds itself, or repeats what is checked elsewhere. */
type Leaf =
  "extraArgs" | "kubeletExtraArgs" | "kubelet" | "kubeProxy" | "machineSpec" | "resources" | "bastion" | "clusterClass";

/** The dotted path of every argument in `T`. A map's keys and a list's indexes are left out. */
type Paths<T> = T extends Promise<unknown> | OutputInstance<unknown> | string | number | boolean | null | undefined
  ? never
  : T extends readonly (infer Item)[]
    ? Paths<Item>
    : string extends keyof T
      ? Paths<T[keyof T]>
      : { [Key in keyof T & string]: Key | (Key extends Leaf ? never : `${Key}.${Paths<T[Key]>}`) }[keyof T & string];

type Mismatch<Public, Schema> =
  | `the schema lacks ${Exclude<Paths<Public>, Paths<Schema>>}`
  | `sdk/args lacks ${Exclude<Paths<Schema>, Paths<Public>>}`;

type None<Problem extends never> = Problem;

/** @public Exported only so that it counts as used. */
export type Checked = [
  None<Mismatch<ClusterArgs, parsedCluster.ClusterArgs>>,
  None<Mismatch<Omit<WorkerNodeArgs, "cluster">, parsedNode.NodeArgs>>,
  None<Mismatch<Omit<PoolArgs, "cluster" | "after" | "role">, parsedNode.PoolArgs>>,
  None<Mismatch<Omit<ClusterUserArgs, "cluster">, UserArgs>>,
  None<Mismatch<Omit<AddonArgs, "cluster">, ParsedAddon>>,
  None<Mismatch<BridgeNetwork, CniArgs<"bridge">>>,
  None<Mismatch<Omit<CustomNetwork, "config">, CniArgs<"custom">>>,
  None<Mismatch<ManifestNetwork, CniArgs<"manifest">>>,
  None<Mismatch<UpstreamNetwork, CniArgs<"flannel" | "calico">>>,
];
