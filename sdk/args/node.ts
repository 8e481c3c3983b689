import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";
import type { Budget, Dict, Duration, Flags, Ssh } from "./common";

/** A taint of a Node. */
export interface Taint {
  /** Such as `"example.com/gpu"`. */
  key: Input<string>;
  /** Empty by default. */
  value?: Input<string>;
  /** What it does to pods that do not tolerate it. */
  effect: Input<"NoSchedule" | "PreferNoSchedule" | "NoExecute">;
}

/** How pods leave a node. A removal uses the values of the last `pulumi up` that listed the node. */
export interface Drain {
  /**
   * `false` cordons the node and evicts nothing.
   * @defaultValue `true`
   */
  enabled?: Input<boolean>;
  /**
   * How long to go on evicting.
   * @defaultValue `"10m"`
   */
  timeout?: Input<Duration>;
  /** How long each pod gets to stop. By default, its own `terminationGracePeriodSeconds`. */
  gracePeriod?: Input<Duration>;
  /**
   * `"fail"` puts the node back in service. `"force"` deletes the remaining pods, whatever their budgets say.
   * @defaultValue `"fail"`
   */
  onTimeout?: Input<"fail" | "force">;
  /**
   * `false` refuses to drain while a pod has an emptyDir volume.
   * @defaultValue `true`
   */
  deleteEmptyDirData?: Input<boolean>;
  /**
   * How long to wait for volumes to detach, before going on with a warning.
   * @defaultValue `"2m"`
   */
  volumeDetachTimeout?: Input<Duration>;
  /**
   * First label the node `node.kubernetes.io/exclude-from-external-load-balancers=true`.
   * @defaultValue `false`
   */
  excludeFromLoadBalancers?: Input<boolean>;
  /**
   * How long load balancers get to act on that label.
   * @defaultValue `"30s"`
   */
  loadBalancerDelay?: Input<Duration>;
}

/**
 * A script that runs as root, with `HOOK`, `CLUSTER_NAME`, `KUBERNETES_VERSION`, `NODE_NAME`, `NODE_IP`, `NODE_HOST`
 * and `NODE_ROLE` set, and on a control plane `KUBECONFIG`. After an interruption it may run again.
 */
export interface Hook {
  /** Run by `sh -e`, unless it starts with `#!`. */
  run: Input<string>;
  /**
   * `"controlPlane"` runs it on a healthy control plane, even when the node is dead.
   * @defaultValue `"node"`
   */
  on?: Input<"node" | "controlPlane">;
  /** More environment variables. None by default. */
  env?: Input<Dict<string>>;
  /** By default, the cluster's `timeouts.command`. */
  timeout?: Input<Duration>;
  /** @defaultValue `"fail"` */
  onFailure?: Input<"fail" | "warn">;
}

/** Scripts by name, run in the order of their names. Changing one runs nothing. A destroy runs none. */
export interface Hooks {
  /** Before `kubeadm init` or `kubeadm join`. */
  beforeJoin?: Input<Dict<Hook>>;
  /** Once the Node exists and has its labels. */
  afterJoin?: Input<Dict<Hook>>;
  /** Before the node is cordoned. */
  beforeDrain?: Input<Dict<Hook>>;
  /** Once its pods have left. */
  afterDrain?: Input<Dict<Hook>>;
  /** Before a node that was cordoned here goes back in service. */
  beforeUncordon?: Input<Dict<Hook>>;
  /** Before the node leaves etcd and is reset. */
  beforeReset?: Input<Dict<Hook>>;
}

/** A file on a node. If what it restarts does not come up, the old content is put back. */
export interface HostFile {
  /** Text, up to 1 MiB. Of a secret, a preview shows only the hash. */
  content: Input<string>;
  /**
   * Octal digits, in a string.
   * @defaultValue `"0600"`
   */
  mode?: Input<string>;
  /** On a control plane, the components that see it at the same path, and restart when it changes. None by default. */
  mountInto?: Input<("apiServer" | "controllerManager" | "scheduler" | "etcd")[]>;
  /** What else restarts when it changes. Nothing by default. */
  restart?: Input<("kubelet" | "containerd")[]>;
}

/** A condition of a Node that makes it unhealthy once it has lasted. */
export interface UnhealthyCondition {
  /** Such as `"Ready"` or `"DiskPressure"`. */
  type: Input<string>;
  /** `"False"` and `"Unknown"` each need an entry of their own. */
  status: Input<"True" | "False" | "Unknown">;
  /** By the cluster's clock. */
  timeout: Input<Duration>;
}

/**
 * Judged by a refresh, and acted on by `pulumi up`. A Node that is gone is always unhealthy. A stronger layer's check
 * replaces a weaker one's whole, unless it holds only `enabled`. A change restarts nothing.
 */
export interface HealthCheck {
  /** By default, it is on if any layer defines it. */
  enabled?: Input<boolean>;
  /** By default, `Ready` being `False` or `Unknown` for 5 minutes. */
  unhealthyConditions?: Input<Input<UnhealthyCondition>[]>;
  /**
   * How long a new Node may take to become Ready. `"0s"` waits for ever.
   * @defaultValue `"10m"`
   */
  nodeStartupTimeout?: Input<Duration>;
  /**
   * With more than this unhealthy in a pool, or among the control planes, none is repaired.
   * @defaultValue `"100%"`
   */
  maxUnhealthy?: Input<Budget>;
  /** Repair only while the number of unhealthy nodes is within this. It overrides `maxUnhealthy`. Unset by default. */
  unhealthyRange?: Input<{ min: Input<number>; max: Input<number> }>;
  /**
   * `"restart"` restarts containerd and the kubelet. `"rejoin"` drains and resets the machine, and joins it again.
   * @defaultValue `"report"`
   */
  remediation?: Input<"report" | "restart" | "reboot" | "rejoin">;
}

/** Work that each node does once, drained. */
export interface Maintenance {
  /** A new one starts a roll-out over the nodes that are already there. */
  id: Input<string>;
  /** Run as a {@link Hook} is, with `MAINTENANCE_ID` set. Changing only this runs nothing. None by default. */
  run?: Input<string>;
  /**
   * Reboots after the script. Changing only this reboots nothing.
   * @defaultValue `false`
   */
  reboot?: Input<boolean>;
}

/** What any node can be told. */
export interface NodeSettings {
  /** Merged over the cluster's `ssh`. */
  ssh?: Input<Ssh>;
  /** A change applies at once. Labels that others set are left alone. None by default. */
  labels?: Input<Dict<string>>;
  /** A change applies at once. Annotations that others set are left alone. None by default. */
  annotations?: Input<Dict<string>>;
  /**
   * A change applies at once. Taints that others set are left alone.
   * @defaultValue kubeadm's taint on the control planes of a cluster that has workers, and else none
   */
  taints?: Input<Input<Taint>[]>;
  /** Part of a KubeletConfiguration, empty by default. A change restarts the kubelet, and only one to CPU or memory pinning drains. The preview warns of an unknown key or a wrong type. */
  kubelet?: Input<object>;
  /** They come last, in your order. A change restarts the kubelet, and pods keep running. None by default. */
  kubeletExtraArgs?: Input<Flags>;
  /** By absolute path, written before the node joins. One that is taken out is removed, or gets back what it held before; that is refused while a flag names it. Paths of kubeadm's keys and etcd's data cannot be added. None by default. */
  files?: Input<Dict<HostFile>>;
  /** Lines for `/etc/hosts`, as `{ name: address }`. A change applies at once. None by default. */
  hostAliases?: Input<Dict<string>>;
  /** How pods leave the node. */
  drain?: Input<Drain>;
  /** Scripts to run as it joins and leaves. */
  hooks?: Input<Hooks>;
  /** When the node counts as unhealthy, and what is done then. None by default. */
  healthCheck?: Input<HealthCheck>;
  /** Patches and reboots. None by default. */
  maintenance?: Input<Maintenance>;
  /**
   * Holds every change and repair, and refuses deletion. Unpausing applies what was held.
   * @defaultValue `false`
   */
  paused?: Input<boolean>;
}

/** Arguments of {@link ControlPlaneNode}, and most of those of {@link WorkerNode}. */
export interface NodeArgs extends NodeSettings {
  /** The cluster to join. */
  cluster: Cluster;
  /** The machine's address or DNS name, for SSH. A change joins the new machine, and then removes the old one. */
  host: Input<string>;
  /** By default the machine's own name, in lower case. It cannot change once the node has joined. */
  nodeName?: Input<string>;
  /**
   * The address at which other nodes reach it; for dual stack, one of each family with a comma between. It cannot change once the node has joined.
   * @defaultValue `host` if the machine has that address, and else the one on its default route
   */
  nodeIp?: Input<string>;
  /**
   * Its pods' own ranges, in the families of `networking.podSubnet`. Give them to every node or to none. They cannot
   * change once it has joined. By default, Kubernetes hands out parts of `podSubnet`.
   */
  podCidrs?: Input<Input<string>[]>;
  /** Anything that names this very machine, such as a VM's id. A change means a new machine, even at the same address. Unset by default. */
  instanceId?: Input<string>;
}

/** Arguments of {@link WorkerNode}. */
export interface WorkerNodeArgs extends NodeArgs {
  /** Holds its kubelet back, by up to three minor releases. Raising it drains and upgrades the node. By default, the cluster's. */
  version?: Input<string>;
}
