import type { Input } from "@pulumi/pulumi";
import type { Credential, Dict } from "./common";

/**
 * Where machines download binaries. In a URL, `{arch}` stands for `amd64` or `arm64`, and `{version}` for that program's
 * version in {@link Install}. Each file needs a `.sha256` file beside it. A new URL for containerd, runc or the CNI
 * plugins replaces that program, as a new version does.
 */
export interface Mirror {
  /** The URL to use in place of `https://dl.k8s.io/release`. A change affects only later downloads. By default, that URL. */
  binariesUrl?: Input<string>;
  /** The URL of a containerd release archive. By default, the upstream release. */
  containerdUrl?: Input<string>;
  /** The URL of the runc binary. By default, the upstream release. */
  runcUrl?: Input<string>;
  /** The URL of a CNI plugins release archive. By default, the upstream release. */
  cniPluginsUrl?: Input<string>;
  /** The URL of a crictl release archive, for machines that lack crictl. By default, they get none. */
  crictlUrl?: Input<string>;
}

/** How containerd reaches one registry. */
export interface Registry {
  /** Mirror URLs, tried in order before the registry itself. A change applies to the next pull. None by default. */
  mirrors?: Input<Input<string>[]>;
  /**
   * The user name for the mirrors, or for the registry itself if there are no mirrors. A change restarts containerd.
   * Unset by default.
   */
  username?: Input<string>;
  /** The password for `username`. Always secret in state. A change restarts containerd. Unset by default. */
  password?: Input<Credential>;
}

/**
 * An HTTP proxy for packages, downloads and image pulls. Pods and the control plane do not use it. A change restarts
 * containerd.
 */
export interface HttpProxy {
  /** For `http://` URLs, such as `"http://user:password@proxy.example.com:3128"`. None by default. */
  http?: Input<string>;
  /** For `https://` URLs. None by default. */
  https?: Input<string>;
  /**
   * Names, domains, addresses and ranges to reach directly. The cluster's ranges, each node's subnet and the endpoint
   * are added. Empty by default.
   */
  noProxy?: Input<Input<string>[]>;
}

/** Where software comes from. A machine keeps the containerd, runc and CNI plugins that it has, until an edit names others. */
export interface Install {
  /**
   * `"upstream"` downloads the official releases, and a {@link Mirror} downloads from your own servers.
   * `"preinstalled"` checks that the software is there and installs nothing. See {@link Mirror} for what a change does.
   * @defaultValue `"upstream"`
   */
  source?: Input<"upstream" | "preinstalled" | Mirror>;
  /**
   * The repository of Kubernetes' own images. A change pulls them everywhere, and then restarts containerd, each
   * static pod, kube-proxy and CoreDNS.
   * @defaultValue `"registry.k8s.io"`
   */
  imageRepository?: Input<string>;
  /**
   * The release of containerd, such as `"2.3.7"`. A change drains one node after another and replaces it there. A node
   * on which it does not work gets the old one back. By default, a machine keeps what it has, and a bare one gets the
   * release that this package pins.
   */
  containerdVersion?: Input<string>;
  /** The release of runc. A change acts like one of `containerdVersion`, and so does the default. */
  runcVersion?: Input<string>;
  /** The release of the CNI plugins. A change acts like one of `containerdVersion`, and so does the default. */
  cniPluginsVersion?: Input<string>;
  /** TOML, merged into containerd's configuration. A change restarts containerd. Empty by default. */
  containerdConfig?: Input<string>;
  /**
   * Mirrors and logins by registry host, such as `"docker.io"`. A change of mirrors applies to the next pull; a change
   * of login restarts containerd. None by default.
   */
  registries?: Input<Dict<Registry>>;
  /**
   * CA certificates, as PEM text, to add to each machine's trust store. A change restarts containerd. None by default.
   */
  trustedCAs?: Input<Input<string>[]>;
  /** An HTTP proxy for downloads. A change restarts containerd. None by default. */
  proxy?: Input<HttpProxy>;
}
