import type { Input } from "@pulumi/pulumi";
import type { Credential, Dict, Duration, Flags, Ssh } from "./common";
import type { NodeSettings } from "./node";
import type { PoolSettings } from "./pool";

/**
 * The cluster's address ranges. They cannot change once it exists. For dual stack, list a range of each family; nodes
 * talk to each other in the first. A subnet that is left out has the families of the other.
 */
export interface Networking {
  /**
   * For pods: IPv4 from /8 to /24, IPv6 from /48 to /64. Each node takes a /24 and a /64.
   * @defaultValue `"10.244.0.0/16"`, and for IPv6 `"fd00:10:244::/56"`
   */
  podSubnet?: Input<string | Input<string>[]>;
  /**
   * For Services: IPv4 from /12 to /28, IPv6 from /108 to /124.
   * @defaultValue `"10.96.0.0/12"`, and for IPv6 `"fd00:10:96::/112"`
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
  /** The login is for the mirrors, or with none for the registry itself. A change restarts containerd. Unset by default. */
  username?: Input<string>;
  /** Always secret in state. A change restarts containerd. Unset by default. */
  password?: Input<Credential>;
}

/** For packages, downloads and images. Pods and the control plane do not use it. */
export interface HttpProxy {
  /** For `http://` URLs, such as `"http://user:password@proxy.example.com:3128"`. None by default. */
  http?: Input<string>;
  /** For `https://` URLs. None by default. */
  https?: Input<string>;
  /** Names, domains, addresses and ranges to reach directly. The cluster's ranges, each node's subnet and the endpoint are added. */
  noProxy?: Input<Input<string>[]>;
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
  /** TOML, merged into containerd's configuration. A change restarts containerd. Empty by default. */
  containerdConfig?: Input<string>;
  /** By host, such as `"docker.io"`. A change applies to the next pull. None by default. */
  registries?: Input<Dict<Registry>>;
  /** PEM text of authorities to add to each machine's trust store. A change restarts containerd. None by default. */
  trustedCAs?: Input<Input<string>[]>;
  /** A change restarts containerd. None by default. */
  proxy?: Input<HttpProxy>;
}

/** The timing of one probe. An unset field inherits: from the cluster's `probes`, and then from kubeadm. */
export interface Probe {
  /** 0 or more. */
  initialDelaySeconds?: Input<number>;
  /** 1 or more. */
  timeoutSeconds?: Input<number>;
  /** 1 or more. */
  periodSeconds?: Input<number>;
  /** Only a readiness probe can have more than 1. */
  successThreshold?: Input<number>;
  /** 1 or more. */
  failureThreshold?: Input<number>;
}

/** Delay, timeout and period are in seconds. A change restarts the component. */
export interface Probes {
  /** By default, delay 10, timeout 15, period 10, and 8 failures. */
  liveness?: Input<Probe>;
  /** By default, no delay, timeout 15, period 1, and 3 failures. */
  readiness?: Input<Probe>;
  /** By default, delay 10, timeout 15, period 10, and 24 failures. */
  startup?: Input<Probe>;
}

/** A path of the host, mounted into a component. */
export interface Volume {
  /** Lower-case letters, digits and dashes. */
  name: Input<string>;
  /** Absolute. */
  hostPath: Input<string>;
  /** Absolute. */
  mountPath: Input<string>;
  /** @defaultValue `false` */
  readOnly?: Input<boolean>;
  /** A hostPath type, such as `"DirectoryOrCreate"`. By default, nothing is checked. */
  pathType?: Input<string>;
}

/** The API server, the controller manager or the scheduler. A change restarts it on one control plane at a time, and is undone if it does not come up. */
export interface Component {
  /** They come last, in your order. One that the cluster depends on is ignored, and `null` removes one that someone else added. The preview refuses an edit that is sure to break the cluster. None by default. */
  extraArgs?: Input<Flags>;
  /** None by default. */
  extraVolumes?: Input<Input<Volume>[]>;
  /** Merged by field over the cluster's `probes`. */
  probes?: Input<Probes>;
  /** `{ requests, limits }`, as in a pod. By default, kubeadm's CPU request. */
  resources?: Input<object>;
}

/** Another etcd for one kind of object. It must accept the API servers' etcd client certificate, and be signed by the same CA. */
export interface ResourceServer {
  /** Such as `"events"` or `"coordination.k8s.io/leases"`. */
  resource: Input<string>;
  /** Client URLs. `https://` is assumed. */
  endpoints: Input<Input<string>[]>;
}

/** How long certificates last. */
export interface Certificates {
  /**
   * Of the control planes' certificates and the kubeconfig. A change applies at their next renewal.
   * @defaultValue `"365d"`
   */
  validity?: Input<Duration>;
  /**
   * It cannot change once the cluster exists.
   * @defaultValue `"3650d"`
   */
  caValidity?: Input<Duration>;
  /**
   * With less than this left, `pulumi up` renews them, and restarts one control plane at a time.
   * @defaultValue 30 days, or a third of `validity` if that is less
   */
  renewBefore?: Input<Duration>;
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

/** By default, each control plane runs an etcd member. */
export interface Etcd {
  /** By default, the tag that kubeadm chooses for `version`. A change restarts one member at a time, and can raise the series by one. */
  imageTag?: Input<string>;
  /** As a {@link Component}'s. A change restarts one member at a time. None by default. */
  extraArgs?: Input<Flags>;
  /** A change restarts the API servers, and does not move objects that are already stored. None by default. */
  resourceServers?: Input<Input<ResourceServer>[]>;
  /** Use this etcd, and run none on the control planes. It cannot be turned on or off later; other changes restart the API servers. */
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
   * How long one long command may run: installing packages, a download, an image pull, init, join, upgrade or a hook.
   * @defaultValue `"15m"`
   */
  command?: Input<Duration>;
}

/** Each control plane saves an etcd snapshot, the cluster's keys and its encryption configuration as one archive. */
export interface Backup {
  /** On each control plane. After a change, archives in the old one stay there. */
  directory: Input<string>;
  /**
   * A systemd calendar event, such as `"hourly"` or `"*-*-* 02:30"`, in the machine's time zone.
   * @defaultValue `"daily"`
   */
  schedule?: Input<string>;
  /**
   * How many archives each control plane keeps. Older ones go after the next success.
   * @defaultValue `7`
   */
  keep?: Input<number>;
  /** A shell command that root runs on each new archive. Its path is `$1`, and is appended if the command does not use it. None by default. */
  upload?: Input<string>;
}

/** An archive on a control plane. */
export interface HostArchive {
  /** Absolute. */
  hostPath: Input<string>;
  /** The control plane's resource or Node name. By default, the first that has the file. */
  node?: Input<string>;
}

/** An archive on the machine that runs Pulumi. */
export interface LocalArchive {
  /** A relative one starts at the program's folder. */
  localPath: Input<string>;
}

/** Rolls all that is stored in the cluster back to a backup. */
export interface Restore {
  /** A new one restores, once. Taking `restore` out afterwards changes nothing. */
  id: Input<string>;
  /** Changing only this restores nothing. */
  from: Input<HostArchive | LocalArchive>;
}

/** What clusters can share. It is plain data, so it can come from code, stack configuration or {@link loadClusterClass}. */
export interface ClusterClass {
  /**
   * The Kubernetes release, from 1.31 to 1.37, such as `"1.34.3"`. The cluster or a class must set it. A change
   * upgrades the cluster, by at most one minor release.
   */
  version?: Input<string>;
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
  /** Probes of the three components above. */
  probes?: Input<Probes>;
  /** Under the settings of every node. Control planes ignore `version`, `maxUnavailable` and `machineSpec`. None by default. */
  nodeDefaults?: Input<PoolSettings>;
  /** Over `nodeDefaults`, for every control plane. None by default. */
  controlPlane?: Input<NodeSettings>;
  /** Over `nodeDefaults`, for the pools that name one as their `poolClass`. None by default. */
  poolClasses?: Input<Dict<PoolSettings>>;
  /**
   * Leaves new nodes tainted until a cloud controller manager, which you install, has initialized them. A change
   * restarts the kubelets and the controller managers. None by default.
   */
  cloudProvider?: Input<"external">;
  /** How long certificates last. */
  certificates?: Input<Certificates>;
  /** Settings of etcd. */
  etcd?: Input<Etcd>;
  /** Part of a KubeProxyConfiguration, or `false` to run no kube-proxy. A change restarts it, first on one node. Empty by default. */
  kubeProxy?: Input<false | object>;
  /** A timer on each control plane, and a last backup before a destroy. A change restarts nothing. None by default. */
  backup?: Input<Backup>;
  /** Deadlines. */
  timeouts?: Input<Timeouts>;
}

/** Arguments of {@link Cluster}. */
export interface ClusterArgs extends ClusterClass {
  /** Merged under the cluster's own arguments, weakest first. Moving a value between them changes nothing. None by default. */
  clusterClass?: Input<ClusterClass | Input<ClusterClass>[]>;
  /**
   * How nodes reach the API: your load balancer as `"name:port"`, or a virtual IP. It cannot change once the cluster exists.
   * @defaultValue HAProxy on each node's loopback, which follows the control planes
   */
  endpoint?: Input<string | VirtualIp>;
  /** More names and addresses for the API servers' certificates. A change reissues them, and restarts nothing. None by default. */
  certSANs?: Input<Input<string>[]>;
  /** How the exported kubeconfig reaches the cluster. */
  kubeconfig?: Input<KubeconfigOptions>;
  /**
   * Holds every change and repair of the cluster, its nodes and its network, and refuses their deletion.
   * @defaultValue `false`
   */
  paused?: Input<boolean>;
  /**
   * Takes over machines that are in a running cluster, and restarts nothing. It never starts a new cluster. Taking it
   * out afterwards changes nothing.
   * @defaultValue `false`
   */
  adopt?: Input<boolean>;
  /** With no control plane left, the first one in the program must be a new machine. None by default. */
  restore?: Input<Restore>;
}
