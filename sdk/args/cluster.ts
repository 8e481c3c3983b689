import type { Input } from "@pulumi/pulumi";
import type { Dict, Duration, Flags, Ssh } from "./common";

/** The cluster's address ranges. They cannot change once it exists. */
export interface Networking {
  /**
   * The IPv4 range for pods, from /8 to /24. Each node takes a /24 of it.
   * @defaultValue `"10.244.0.0/16"`
   */
  podSubnet?: Input<string | Input<string>[]>;
  /**
   * The IPv4 range for Services, from /12 to /28.
   * @defaultValue `"10.96.0.0/12"`
   */
  serviceSubnet?: Input<string | Input<string>[]>;
  /** @defaultValue `"cluster.local"` */
  dnsDomain?: Input<string>;
}

/** Where machines download programs. `{arch}` stands for `amd64` or `arm64`. Each file needs a `.sha256` beside it. */
export interface Mirror {
  /** Stands for `https://dl.k8s.io/release`. */
  binariesUrl: Input<string>;
  /** An archive like those of containerd's releases. By default, that of its makers. */
  containerdUrl?: Input<string>;
  /** The runc program. By default, that of its makers. */
  runcUrl?: Input<string>;
  /** An archive like those of the CNI plugins' releases. By default, that of their makers. */
  cniPluginsUrl?: Input<string>;
}

/** How containerd reaches one registry. */
export interface Registry {
  /** URLs tried in order before the registry itself. None by default. */
  mirrors?: Input<Input<string>[]>;
}

/** Where software comes from. A containerd, runc or CNI plugin that a machine already has is kept. */
export interface Install {
  /**
   * `"preinstalled"` checks for the software and installs none. A change affects only later downloads.
   * @defaultValue `"upstream"`
   */
  source?: Input<"upstream" | "preinstalled" | Mirror>;
  /**
   * The repository of Kubernetes' own images. It cannot change once the cluster exists.
   * @defaultValue `"registry.k8s.io"`
   */
  imageRepository?: Input<string>;
  /** TOML, merged into containerd's configuration. A change restarts containerd, and containers keep running. Empty by default. */
  containerdConfig?: Input<string>;
  /** By host, such as `"docker.io"`. A change applies to the next pull. None by default. */
  registries?: Input<Dict<Registry>>;
}

/** The API server, the controller manager or the scheduler. */
export interface Component {
  /** None by default. They cannot change once the cluster exists. */
  extraArgs?: Input<Flags>;
}

/** An etcd cluster that you run yourself. */
export interface ExternalEtcd {
  /** The `https://` client URL of each member. */
  endpoints: Input<Input<string>[]>;
  /** PEM text of the CA that signed its servers. */
  caCert: Input<string>;
  /** PEM text of the API servers' client certificate. */
  clientCert: Input<string>;
  /** PEM text of that certificate's key, which is always secret in state. */
  clientKey: Input<string>;
}

/** By default, each control plane runs an etcd member. None of this can change once the cluster exists. */
export interface Etcd {
  /** By default, the tag that kubeadm chooses for `version`. */
  imageTag?: Input<string>;
  /** None by default. */
  extraArgs?: Input<Flags>;
  /** Use this etcd, and run none on the control planes. */
  external?: Input<ExternalEtcd>;
}

/** An address that keepalived moves between the control planes. */
export interface VirtualIp {
  /** A free IPv4 address on the control planes' subnet. */
  virtualIp: Input<string>;
  /** By default, each machine's interface on that subnet. */
  interface?: Input<string>;
  /** The VRRP router id, from 1 to 255. By default, the last byte of the address. */
  routerId?: Input<number>;
}

/** How the exported kubeconfig reaches the cluster. A change restarts nothing. */
export interface KubeconfigOptions {
  /** `"name:port"`, which is added to the certificates. By default `endpoint`, or else the first control plane's `host`. */
  server?: Input<string>;
  /** An `http`, `https` or `socks5` proxy. None by default. */
  proxyUrl?: Input<string>;
}

/** Deadlines. A change applies from the run that makes it. */
export interface Timeouts {
  /**
   * How long a new machine may take to boot and answer SSH.
   * @defaultValue `"5m"`
   */
  connect?: Input<Duration>;
  /**
   * How long to retry a failure that may pass, such as a lost connection or a restarting API server.
   * @defaultValue `"3m"`
   */
  retry?: Input<Duration>;
  /**
   * How long one download, kubeadm command or hook may run.
   * @defaultValue `"15m"`
   */
  command?: Input<Duration>;
}

/** Arguments of {@link Cluster}. */
export interface ClusterArgs {
  /** The Kubernetes release, from 1.31 to 1.37, such as `"1.34.3"`. It cannot change once the cluster exists. */
  version: Input<string>;
  /** How to log in to every machine. A node's own `ssh` is merged over it. */
  ssh?: Input<Ssh>;
  /** Where software comes from. */
  install?: Input<Install>;
  /** Address ranges and the DNS domain. */
  networking?: Input<Networking>;
  /** Settings of kube-apiserver. */
  apiServer?: Input<Component>;
  /** Settings of kube-controller-manager. */
  controllerManager?: Input<Component>;
  /** Settings of kube-scheduler. */
  scheduler?: Input<Component>;
  /** Settings of etcd. */
  etcd?: Input<Etcd>;
  /** Part of a KubeProxyConfiguration, or `false` to run no kube-proxy. It cannot change once the cluster exists. */
  kubeProxy?: Input<false | object>;
  /**
   * How nodes reach the API: your load balancer as `"name:port"`, or a virtual IP. It cannot change once the cluster exists.
   * @defaultValue HAProxy on each node's loopback, which follows the control planes
   */
  endpoint?: Input<string | VirtualIp>;
  /** More names and addresses for the API servers' certificates. A change reissues them, and restarts nothing. None by default. */
  certSANs?: Input<Input<string>[]>;
  /** How the exported kubeconfig reaches the cluster. */
  kubeconfig?: Input<KubeconfigOptions>;
  /** Deadlines. */
  timeouts?: Input<Timeouts>;
}
