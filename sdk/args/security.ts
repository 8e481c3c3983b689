import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";
import type { Duration } from "./common";

/** How long certificates last, and who renews them. */
export interface Certificates {
  /**
   * The lifetime of the control planes' certificates and of the kubeconfig. A change applies at their next renewal.
   * @defaultValue `"365d"`
   */
  validity?: Input<Duration>;
  /**
   * The lifetime of the cluster's CAs. A change applies when `rotate.ca` next replaces them.
   * @defaultValue `"3650d"`
   */
  caValidity?: Input<Duration>;
  /**
   * When a certificate has less than this left, `pulumi up` renews it, restarting one control plane at a time.
   * @defaultValue 30 days, or a third of `validity` if that is less
   */
  renewBefore?: Input<Duration>;
  /**
   * Gives kubelets serving certificates from the cluster's CA, and has the API servers verify them. A change restarts
   * each kubelet and each API server. Off by default, unless `profile` is set.
   */
  kubeletServing?: Input<boolean>;
  /**
   * Has a timer on each control plane renew its certificates with no Pulumi run. The kubeconfig still needs one. A
   * change restarts nothing. Off by default.
   */
  autoRenew?: Input<boolean>;
}

/**
 * Credentials to replace. Each is replaced once for each new value, which may be any text, such as a date. On a new
 * cluster a value replaces nothing, and nor does taking one out.
 */
export interface Rotate {
  /**
   * Replaces the CAs of the cluster, of etcd and of the front proxy, and all that they signed. It restarts each static
   * pod and each kubelet, and every kubeconfig from before is refused. Unset by default.
   */
  ca?: Input<string>;
  /**
   * Replaces the key that signs service account tokens. It restarts the API servers, the controller managers and the
   * kubelets. Pods get new tokens, and tokens kept anywhere else are refused. Unset by default.
   */
  serviceAccountKey?: Input<string>;
  /** Replaces the key of `encryptSecrets`, and rewrites every Secret. It restarts the API servers. Unset by default. */
  encryptionKey?: Input<string>;
  /** Replaces `cluster.kubeconfig`, and takes all rights from the earlier ones. Nothing restarts. Unset by default. */
  kubeconfig?: Input<string>;
  /**
   * Stops `ca` and `serviceAccountKey` while the old credentials still work beside the new. Taking it out finishes
   * them. Off by default.
   */
  keepOldCa?: Input<boolean>;
}

/** One grant of a {@link ClusterUser}. */
export interface UserRole {
  /** The name of a ClusterRole, such as `"view"`. */
  clusterRole: Input<string>;
  /** Limits the grant to this namespace, which must exist. A change applies at once. By default, the whole cluster. */
  namespace?: Input<string>;
}

/** Arguments of {@link ClusterUser}. */
export interface ClusterUserArgs {
  /** The cluster that the kubeconfig is for. */
  cluster: Cluster;
  /** All that the user may do. A change applies at once, to the kubeconfig that the user has. */
  roles: Input<Input<UserRole>[]>;
  /**
   * The lifetime of the kubeconfig. A change applies at its next renewal. By default, the cluster's
   * `certificates.validity`.
   */
  validity?: Input<Duration>;
}
