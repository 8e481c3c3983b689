import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";

/** Arguments of {@link Addon}. */
export interface AddonArgs {
  /** The cluster to apply the manifests to. A change replaces the Addon. */
  cluster: Cluster;
  /**
   * YAML or JSON text, up to 16 MiB each, and none empty. A change applies the manifests, runs their upgrade hooks, and
   * deletes the objects that have left them.
   * An object that existed before the Addon first applied it is never deleted.
   */
  manifests: Input<Input<string>[]>;
  /**
   * Whether to wait until its Deployments, DaemonSets and StatefulSets have rolled out and its Jobs are complete, until
   * none has for `timeouts.command`. Hooks are awaited either way. A change restarts nothing.
   * @defaultValue `true`
   */
  wait?: Input<boolean>;
}
