import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";
import type { Credential, Duration } from "./common";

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
  /**
   * A CA of your company's, which signs the cluster's. A client that trusts only the company's root then reaches the API.
   * A change signs again, and restarts nothing. None by default.
   */
  authority?: Input<CertificateAuthority>;
}

/** A CA that may sign other CAs. What else it has issued does not log in to the cluster. */
export interface CertificateAuthority {
  /** Its certificate, as PEM. */
  certificate: Input<string>;
  /** Its RSA or ECDSA key, as PEM with no passphrase. It never reaches a machine, and is read only when there is something to sign. */
  privateKey: Credential;
  /** The CAs between it and the root, as PEM. None by default. */
  chain?: Input<string>;
}

/** The levels of Kubernetes' Pod Security Standards. `kube-system` is always exempt. */
export interface PodSecurity {
  /** A new pod below this level is refused. By default `"baseline"` with `profile`, and otherwise `"privileged"`. */
  enforce?: Input<"privileged" | "baseline" | "restricted">;
  /** A pod below this level draws a warning, also in the audit log. By default `"restricted"` with `profile`, and otherwise as `enforce`. */
  warn?: Input<"privileged" | "baseline" | "restricted">;
  /** Namespaces in which nothing is checked. None by default. */
  exemptNamespaces?: Input<Input<string>[]>;
}

/** An OpenID Connect issuer. Its users have no rights until a role binding names them or their groups. */
export interface OidcIssuer {
  /** The URL in its tokens' `iss` claim. The control planes must reach it. */
  issuer: Input<string>;
  /** A token must be for one of these, which is usually a client's id. */
  audiences: Input<Input<string>[]>;
  /** The claim with the user's name. By default, `sub`. */
  usernameClaim?: Input<string>;
  /** The claim with the user's groups. By default, `groups`. */
  groupsClaim?: Input<string>;
  /** Goes before each name and group. By default, `oidc:`. */
  prefix?: Input<string>;
  /** The CA of the issuer's own certificate, as PEM. By default, those that the API server's image trusts. */
  caCertificate?: Input<string>;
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
