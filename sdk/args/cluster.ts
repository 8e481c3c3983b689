import type { Input } from "@pulumi/pulumi";
import type { Backup, Restore } from "./backup";
import type { Dict, Duration, Flags, Ssh } from "./common";
import type { Install } from "./install";
import type { NodeSettings } from "./node";
import type { PoolSettings } from "./pool";
import { type Certificates, type OidcIssuer, type PodSecurity, type Rotate } from "./security";

/**
 * The cluster's address ranges and DNS domain, which cannot change once the cluster exists. For dual stack, list one
 * range of each IP family; nodes talk to each other in the family listed first. If you set only one subnet, the other
 * defaults to the same families.
 */
export interface Networking {
  /**
   * The range for pod addresses: from one to 65,536 nodes' ranges. Each is a /24 (IPv4) or a /64 (IPv6), unless the
   * controller manager's `node-cidr-mask-size-ipv4` or `-ipv6` says otherwise. Cannot change once the cluster exists.
   * @defaultValue `"10.244.0.0/16"`, and for IPv6 `"fd00:10:244::/56"`
   */
  podSubnet?: Input<string | Input<string>[]>;
  /**
   * The range for Service addresses: IPv4 from /12 to /28, IPv6 from /108 to /124. Cannot change once the cluster
   * exists.
   * @defaultValue `"10.96.0.0/12"`, and for IPv6 `"fd00:10:96::/112"`
   */
  serviceSubnet?: Input<string | Input<string>[]>;
  /**
   * The DNS domain of Services. Cannot change once the cluster exists.
   * @defaultValue `"cluster.local"`
   */
  dnsDomain?: Input<string>;
}

/**
 * The timing of one probe. An unset field takes its value from the cluster's `probes`, or else kubeadm's default. A
 * change restarts the component.
 */
export interface Probe {
  /** Seconds before the first probe: 0 or more. */
  initialDelaySeconds?: Input<number>;
  /** Seconds before a probe times out: 1 or more. */
  timeoutSeconds?: Input<number>;
  /** Seconds between probes: 1 or more. */
  periodSeconds?: Input<number>;
  /** Successes in a row before the probe passes. Only a readiness probe can have more than 1. */
  successThreshold?: Input<number>;
  /** Failures in a row before the probe fails: 1 or more. */
  failureThreshold?: Input<number>;
}

/**
 * The probes of a control plane component. Delay, timeout and period are in seconds. A change restarts the component.
 */
export interface Probes {
  /** By default, delay 10, timeout 15, period 10, and 8 failures. */
  liveness?: Input<Probe>;
  /** By default, no delay, timeout 15, period 1, and 3 failures. */
  readiness?: Input<Probe>;
  /** By default, delay 10, timeout 15, period 10, and 24 failures. */
  startup?: Input<Probe>;
}

/** A hostPath volume of a control plane component. A change restarts the component. */
export interface Volume {
  /** The volume's name: lower-case letters, digits and dashes. */
  name: Input<string>;
  /** The absolute path on the host. */
  hostPath: Input<string>;
  /** The absolute path in the container. */
  mountPath: Input<string>;
  /**
   * Whether the mount is read-only.
   * @defaultValue `false`
   */
  readOnly?: Input<boolean>;
  /** A hostPath type, such as `"DirectoryOrCreate"`. By default, nothing is checked. */
  pathType?: Input<string>;
}

/**
 * Settings of the API server, the controller manager or the scheduler. A change restarts the component on one control
 * plane at a time, and is rolled back if the component does not come up.
 */
export interface Component {
  /**
   * Extra flags, placed after all others in the order you give. A flag that the cluster depends on cannot be
   * overridden, and is ignored. `null` removes a flag that was added outside this program. The preview refuses an edit
   * that is sure to break the cluster. A change restarts the component. None by default.
   */
  extraArgs?: Input<Flags>;
  /** Host paths to mount. A change restarts the component. None by default. */
  extraVolumes?: Input<Input<Volume>[]>;
  /** Overrides the cluster's `probes`, field by field. A change restarts the component. No overrides by default. */
  probes?: Input<Probes>;
  /** `{ requests, limits }`, as in a pod. A change restarts the component. By default, kubeadm's CPU request. */
  resources?: Input<object>;
  /**
   * Environment variables, such as `HTTPS_PROXY`. Whoever may read pods in kube-system can read them. A change restarts
   * the component. None by default.
   */
  env?: Input<Dict<string>>;
}

/**
 * A separate etcd cluster for one kind of object. That etcd must accept the API servers' etcd client certificate, and
 * its own certificate must come from the same CA.
 */
export interface ResourceServer {
  /** Such as `"events"` or `"coordination.k8s.io/leases"`. */
  resource: Input<string>;
  /** Client URLs. `https://` is assumed. */
  endpoints: Input<Input<string>[]>;
}

/**
 * An etcd cluster that you run yourself. Each field is required, from the cluster or its class. A change restarts the
 * API servers.
 */
export interface ExternalEtcd {
  /** The `https://` client URL of each member. */
  endpoints?: Input<Input<string>[]>;
  /** PEM text of the CA that signed the etcd servers' certificates. */
  caCert?: Input<string>;
  /** PEM text of the API servers' client certificate. */
  clientCert?: Input<string>;
  /** PEM text of that certificate's key, which is always secret in state. */
  clientKey?: Input<string>;
}

/** Settings of etcd. By default, each control plane runs an etcd member. */
export interface Etcd {
  /**
   * The etcd image's tag. A change restarts one member at a time, and can go up by at most one minor release. By
   * default, the tag that kubeadm chooses for `version`.
   */
  imageTag?: Input<string>;
  /**
   * Extra etcd flags, which follow the rules of a {@link Component}'s `extraArgs`. A change restarts one member at a
   * time. None by default.
   */
  extraArgs?: Input<Flags>;
  /**
   * The folder of etcd's data on each control plane. A change stops one member at a time, and moves its data there.
   * @defaultValue `"/var/lib/etcd"`
   */
  dataDir?: Input<string>;
  /** `{ requests, limits }`, as in a pod. A change restarts one member at a time. By default, kubeadm's requests. */
  resources?: Input<object>;
  /** etcd's probes, which the cluster's `probes` leave alone. A change restarts one member at a time. By default, kubeadm's. */
  probes?: Input<Probes>;
  /** Host paths to mount. A change restarts one member at a time. None by default. */
  extraVolumes?: Input<Input<Volume>[]>;
  /**
   * For an adopted cluster whose etcd runs as `etcd.service` on each control plane, as Kubespray's does. Taking it out
   * moves one member at a time into a static pod, with its data. It cannot be turned on later. Off by default.
   */
  hostService?: Input<boolean>;
  /**
   * Separate etcd clusters for some kinds of object. A change restarts the API servers, and does not move objects that
   * are already stored. So a running cluster can add or drop only events and leases. None by default.
   */
  resourceServers?: Input<Input<ResourceServer>[]>;
  /**
   * Use this etcd, and run none on the control planes. Cannot be added or removed once the cluster exists; other
   * changes restart the API servers. Unset by default.
   */
  external?: Input<ExternalEtcd>;
}

/**
 * Settings of the cluster's DNS. A change replaces its pods, each before the old one ends, and is rolled back if they do
 * not come up.
 */
export interface CoreDns {
  /** How many pods, which are spread over the nodes. By default, as many as run, which is 2 in a new cluster. */
  replicas?: Input<number>;
  /** `{ requests, limits }`, as in a pod. A change replaces the pods. By default, kubeadm's. */
  resources?: Input<object>;
  /** The name servers for names outside the cluster, such as `"192.0.2.53"`. By default, those of the pod's node. */
  upstreams?: Input<Input<string>[]>;
  /** By domain, the name servers that answer for it. None by default. */
  stubDomains?: Input<Dict<Input<string>[]>>;
  /** A whole Corefile, in place of `upstreams` and `stubDomains`. By default, that of the ConfigMap `coredns`. */
  corefile?: Input<string>;
}

/** An address that keepalived moves between the control planes. A change moves the endpoint. */
export interface VirtualIp {
  /** A free IPv4 address on the control planes' subnet. */
  virtualIp: Input<string>;
  /** The network interface that holds the address. By default, each machine's interface on that subnet. */
  interface?: Input<string>;
  /** The VRRP router id, from 1 to 255. By default, the last byte of the address. */
  routerId?: Input<number>;
}

/** How the exported kubeconfig reaches the cluster. A change restarts nothing. */
export interface KubeconfigOptions {
  /**
   * The API server's address, as `"name:port"`. The name is added to the API servers' certificates, so a change
   * reissues them. By default `endpoint`, or else the first control plane's `host`.
   */
  server?: Input<string>;
  /** The URL of an `http`, `https` or `socks5` proxy. A change affects only the kubeconfig. None by default. */
  proxyUrl?: Input<string>;
}

/**
 * Deadlines. A change applies from the run that makes it. Raising any of them also stretches every shorter, built-in
 * limit by the same factor, up to 20: those of SSH, of single commands and health calls, and kubeadm's own.
 */
export interface Timeouts {
  /**
   * How long a new machine may take to boot and answer SSH.
   * @defaultValue `"5m"`
   */
  connect?: Input<Duration>;
  /**
   * How long to retry a temporary failure, such as a lost connection or a restarting API server.
   * @defaultValue `"3m"`
   */
  retry?: Input<Duration>;
  /**
   * How long one long command may run: installing packages, a download, an image pull, init, join, upgrade or a hook.
   * @defaultValue `"15m"`
   */
  command?: Input<Duration>;
}

/** The hours in which a run may disturb the cluster, by the clock of the machine that runs Pulumi. */
export interface MaintenanceWindow {
  /** The days on which it opens, such as `["Sat", "Sun"]`. By default, every day. */
  days?: Input<Input<string>[]>;
  /** When it opens, such as `"22:00"`. Required, here or in a class. */
  from?: Input<string>;
  /** When it closes. A time before `from` is on the next day. Required, here or in a class. */
  to?: Input<string>;
  /** An IANA time zone, such as `"Europe/Berlin"`. By default, UTC. */
  timeZone?: Input<string>;
}

/**
 * Settings that several clusters can share. A class is plain data, so it can come from code, stack configuration or
 * {@link loadClusterClass}.
 */
export interface ClusterClass {
  /**
   * The Kubernetes release, from 1.31 to 1.37, such as `"1.37.2"`. The cluster or a class must set it. A change
   * upgrades the cluster, by one minor release unless `upgradeVia` lists those in between. It can go back to an earlier
   * patch release, and to the minor release before only under `emulate`.
   */
  version?: Input<string>;
  /**
   * When a run may restart or drain anything. Outside it, such changes wait for a later run, and repairs and restores go
   * ahead. A change restarts nothing. By default, at any time.
   */
  window?: Input<MaintenanceWindow>;
  /**
   * How to log in to every machine. A node's own `ssh` overrides this field by field. A change restarts nothing. By
   * default, as root on port 22 with the SSH agent.
   */
  ssh?: Input<Ssh>;
  /** Where software comes from. By default, the upstream releases. See {@link Install} for what each change does. */
  install?: Input<Install>;
  /**
   * Address ranges and the DNS domain, which cannot change once the cluster exists. See {@link Networking} for the
   * defaults.
   */
  networking?: Input<Networking>;
  /** Settings of kube-apiserver. A change restarts it on one control plane at a time. No overrides by default. */
  apiServer?: Input<Component>;
  /**
   * Settings of kube-controller-manager. A change restarts it on one control plane at a time. No overrides by default.
   */
  controllerManager?: Input<Component>;
  /** Settings of kube-scheduler. A change restarts it on one control plane at a time. No overrides by default. */
  scheduler?: Input<Component>;
  /**
   * Probes of the API server, the controller manager and the scheduler. A change restarts the components whose probes
   * it alters. By default, kubeadm's.
   */
  probes?: Input<Probes>;
  /**
   * Default settings for every node, which pools and nodes can override. Control planes ignore `version`,
   * `maxUnavailable` and `machineSpec`. A change acts like the same change on each node. None by default.
   */
  nodeDefaults?: Input<PoolSettings>;
  /**
   * Settings for every control plane, which override `nodeDefaults`. A change acts like the same change on each control
   * plane. None by default.
   */
  controlPlane?: Input<NodeSettings>;
  /**
   * Named sets of settings, which a pool selects with `poolClass`. They override `nodeDefaults`. A change acts like the
   * same change on each of those pools. None by default.
   */
  poolClasses?: Input<Dict<PoolSettings>>;
  /**
   * Leaves new nodes tainted until a cloud controller manager, which you install, has initialized them. A change
   * restarts the kubelets and the controller managers. None by default.
   */
  cloudProvider?: Input<"external">;
  /**
   * Kubernetes' feature gates, for the API server, the controller manager, the scheduler, kube-proxy and every kubelet.
   * A gate in a component's own settings wins. A change restarts them all, and is rolled back by the first that refuses
   * it. None by default.
   */
  featureGates?: Input<Dict<boolean>>;
  /** How long certificates last. See {@link Certificates} for the defaults and what each change does. */
  certificates?: Input<Certificates>;
  /**
   * `"cis"` applies the CIS Kubernetes Benchmark, with `encryptSecrets`, `certificates.kubeletServing`, an audit log and
   * Pod Security admission. Any other setting overrides it. A change restarts the kubelets and every static pod but
   * etcd. None by default.
   */
  profile?: Input<"cis">;
  /**
   * The controls of `profile` that your settings override on purpose, as `{ "1.2.15": "the reason" }`. The preview no
   * longer warns of those. A change does nothing else. None by default.
   */
  profileExceptions?: Input<Dict<string>>;
  /** Pod Security admission, for every namespace with no label of its own. A change restarts the API servers. By default, that of `profile`, or none. */
  podSecurity?: Input<PodSecurity>;
  /**
   * Single sign-on: the issuers whose tokens log in. Adding or removing the argument restarts the API servers. Any other
   * edit, to an empty list too, restarts nothing, and applies within a minute. None by default.
   */
  oidc?: Input<Input<OidcIssuer>[]>;
  /**
   * Runs metrics-server, for `kubectl top` and autoscalers, and turns on `certificates.kubeletServing`. A change adds or
   * deletes an {@link Addon}, and so this cannot be an Output. Off by default.
   */
  metrics?: boolean;
  /**
   * Encrypts Secrets in etcd, with a key that stays on the control planes and in backups. `true` and `false` restart the
   * API servers, and encrypt or decrypt every Secret. Taking it out changes nothing. Off by default, unless `profile` is set.
   */
  encryptSecrets?: Input<boolean>;
  /** Settings of etcd. By default, each control plane runs a member. See {@link Etcd} for what each change does. */
  etcd?: Input<Etcd>;
  /**
   * Part of a KubeProxyConfiguration, or `false` to run no kube-proxy. A change restarts kube-proxy on one node, and
   * then on the others. Empty by default.
   */
  kubeProxy?: Input<false | object>;
  /**
   * Settings of CoreDNS, or `false` to bring your own DNS. Changing it to `false` deletes CoreDNS and its Service. See
   * {@link CoreDns} for what other changes do. By default, as kubeadm installs it.
   */
  coreDns?: Input<false | CoreDns>;
  /**
   * Takes scheduled backups on each control plane, and a last backup before a destroy. `false` takes neither. A change
   * restarts nothing. They are on by default, unless etcd is external or a service of the hosts.
   */
  backup?: Input<false | Backup>;
  /** Deadlines. A change applies from the run that makes it. See {@link Timeouts} for the defaults. */
  timeouts?: Input<Timeouts>;
}

/** Arguments of {@link Cluster}. */
export interface ClusterArgs extends ClusterClass {
  /**
   * Shared settings. Later classes override earlier ones, and the cluster's own arguments override them all. Moving a
   * value between a class and the cluster changes nothing. None by default.
   */
  clusterClass?: Input<ClusterClass | Input<ClusterClass>[]>;
  /**
   * How nodes reach the API: your load balancer as `"name:port"`, or a virtual IP. A change proves the new
   * way from every node, restarts the kubelets and kube-proxy, and then takes the old way down.
   * @defaultValue HAProxy on each node's loopback, which follows the control planes
   */
  endpoint?: Input<string | VirtualIp>;
  /**
   * The port of every API server, and of a virtual IP. It is also the port of an `endpoint` or a `kubeconfig.server` that names
   * none. It cannot change once the cluster exists.
   * @defaultValue `6443`
   */
  apiPort?: Input<number>;
  /** More names and addresses for the API servers' certificates. A change reissues them, and restarts nothing. None by default. */
  certSANs?: Input<Input<string>[]>;
  /**
   * How the exported kubeconfig reaches the cluster. A change restarts nothing. By default, through `endpoint`, or else
   * the first control plane.
   */
  kubeconfig?: Input<KubeconfigOptions>;
  /**
   * Postpones every change and repair of the cluster, its nodes and its network, and refuses to delete them. Unpausing
   * applies the postponed changes.
   * @defaultValue `false`
   */
  paused?: Input<boolean>;
  /**
   * Takes over machines that are already in a running cluster, and restarts nothing. With `adopt`, an empty cluster is
   * never created. Removing `adopt` afterwards changes nothing.
   * @defaultValue `false`
   */
  adopt?: Input<boolean>;
  /**
   * Restores a backup whenever `restore.id` is new. If no control plane is left, the first control plane in the program
   * must be a new machine. None by default.
   */
  restore?: Input<Restore>;
  /** Replaces credentials. See {@link Rotate} for what each change does. None by default. */
  rotate?: Input<Rotate>;
  /**
   * One release of each minor version between the running one and `version`, through which the control planes go. Others
   * in the list are ignored, so it can stay. A change by itself restarts nothing. None by default.
   */
  upgradeVia?: Input<Input<string>[]>;
  /**
   * The minor release before `version`, such as `"1.36"`, or the patch release of it that runs. The API servers, controller
   * managers and schedulers restart with `version`'s programs and act as that release, and all else stays. Taking it out
   * finishes the upgrade, and putting `version` back undoes it. None by default.
   */
  emulate?: Input<string>;
  /**
   * The ids of the risks that do not stop an upgrade, as its refusal prints them. The start of an id, such as `"pod/default"`,
   * stands for all ids below it. A change restarts nothing. None by default.
   */
  acceptRisks?: Input<Input<string>[]>;
}
