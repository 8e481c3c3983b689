import type { Input } from "@pulumi/pulumi";
import type { Cluster } from "../cluster";
import type { Budget, Dict, Duration, Flags, Ssh } from "./common";

/** A taint of a Node. */
export interface Taint {
  /** Such as `"example.com/gpu"`. */
  key: Input<string>;
  /** Empty by default. */
  value?: Input<string>;
  /** What the taint does to pods that do not tolerate it. */
  effect: Input<"NoSchedule" | "PreferNoSchedule" | "NoExecute">;
}

/**
 * How a node is drained. A change restarts nothing, and applies to the next drain. Removing a node uses the values from
 * the last `pulumi up` that still listed the node.
 */
export interface Drain {
  /**
   * `false` cordons the node and evicts nothing.
   * @defaultValue `true`
   */
  enabled?: Input<boolean>;
  /**
   * How long to keep trying to evict pods. Each wait for their workloads, or for another controller's hold, gets as long.
   * @defaultValue `"10m"`
   */
  timeout?: Input<Duration>;
  /** How long each pod gets to stop. By default, its own `terminationGracePeriodSeconds`. */
  gracePeriod?: Input<Duration>;
  /**
   * What happens after `timeout`. `"fail"` puts the node back in service. `"force"` deletes the remaining pods,
   * ignoring their PodDisruptionBudgets.
   * @defaultValue `"fail"`
   */
  onTimeout?: Input<"fail" | "force">;
  /**
   * `false` refuses to drain while a pod has an emptyDir volume.
   * @defaultValue `true`
   */
  deleteEmptyDirData?: Input<boolean>;
  /** `true` also evicts pods that have no controller, as kubectl's `--force` does. They do not come back. By default, they stop the drain. */
  force?: Input<boolean>;
  /** Label selectors, as kubectl takes them, of pods that stay on the node. None by default. */
  skip?: Input<Input<string>[]>;
  /** Label selectors of pods that are evicted once all others have gone, such as a storage driver's. None by default. */
  last?: Input<Input<string>[]>;
  /** Label selectors of pods that are not evicted. The drain waits for them to complete, within `timeout`. None by default. */
  letFinish?: Input<Input<string>[]>;
  /**
   * How long to wait for volumes to detach, before going on with a warning.
   * @defaultValue `"2m"`
   */
  volumeDetachTimeout?: Input<Duration>;
  /**
   * Whether to label the node `node.kubernetes.io/exclude-from-external-load-balancers=true` before the drain.
   * @defaultValue `false`
   */
  excludeFromLoadBalancers?: Input<boolean>;
  /**
   * With `excludeFromLoadBalancers`, how long load balancers get to act on the label.
   * @defaultValue `"30s"`
   */
  loadBalancerDelay?: Input<Duration>;
}

/**
 * A script that runs as root, with `HOOK`, `CLUSTER_NAME`, `KUBERNETES_VERSION`, `NODE_NAME`, `NODE_IP`, `NODE_HOST`
 * and `NODE_ROLE` set, and on a control plane `KUBECONFIG`. After an interruption it may run again.
 */
export interface Hook {
  /** The script's text. `sh -e` runs it, unless it starts with `#!`. Required, here or in a weaker layer. */
  run?: Input<string>;
  /**
   * Where the script runs. `"controlPlane"` runs it on a healthy control plane, even when the node itself is down.
   * @defaultValue `"node"`
   */
  on?: Input<"node" | "controlPlane">;
  /** More environment variables. None by default. */
  env?: Input<Dict<string>>;
  /** How long the script may run. By default, the cluster's `timeouts.command`. */
  timeout?: Input<Duration>;
  /**
   * Whether a failing script fails the operation, or only prints a warning.
   * @defaultValue `"fail"`
   */
  onFailure?: Input<"fail" | "warn">;
}

/**
 * Scripts by name, run in the order of their names. There are none by default. Changing a hook does not run it, and
 * `pulumi destroy` runs no hooks.
 */
export interface Hooks {
  /** Before `kubeadm init` or `kubeadm join`. */
  beforeJoin?: Input<Dict<Hook>>;
  /** Once the Node exists and has its labels. */
  afterJoin?: Input<Dict<Hook>>;
  /** Before the node is cordoned. */
  beforeDrain?: Input<Dict<Hook>>;
  /** Once the node's pods have left. */
  afterDrain?: Input<Dict<Hook>>;
  /** Before a node that this package cordoned is uncordoned. */
  beforeUncordon?: Input<Dict<Hook>>;
  /** Before the node leaves etcd and is reset. */
  beforeReset?: Input<Dict<Hook>>;
}

/** A file on a node. If a change restarts a component that then does not come up, the old content is put back. */
export interface HostFile {
  /** Text, up to 1 MiB. If the content is secret, a preview shows only its hash. Required, here or in a weaker layer. */
  content?: Input<string>;
  /**
   * The file's permissions, as a string of octal digits.
   * @defaultValue `"0600"`
   */
  mode?: Input<string>;
  /**
   * On a control plane, the components that mount the file at the same path, and restart when it changes. None by
   * default.
   */
  mountInto?: Input<("apiServer" | "controllerManager" | "scheduler" | "etcd")[]>;
  /** The services to restart when the file changes. None by default. */
  restart?: Input<("kubelet" | "containerd")[]>;
}

/** A Node condition that makes the node unhealthy once it has lasted for `timeout`. */
export interface UnhealthyCondition {
  /** Such as `"Ready"` or `"DiskPressure"`. */
  type: Input<string>;
  /** The status that counts as unhealthy. `"False"` and `"Unknown"` each need an entry of their own. */
  status: Input<"True" | "False" | "Unknown">;
  /** How long the condition must last, measured by the cluster's clock. */
  timeout: Input<Duration>;
}

/**
 * A refresh evaluates the health check, and `pulumi up` repairs the nodes that failed it. A Node that has been deleted
 * is always unhealthy. A health check replaces an inherited one instead of merging with it, unless it sets only
 * `enabled`. A change restarts nothing.
 */
export interface HealthCheck {
  /** Turns the check on or off. By default, on if the node sets or inherits a `healthCheck`. */
  enabled?: Input<boolean>;
  /** The conditions that make a node unhealthy. By default, `Ready` being `False` or `Unknown` for 5 minutes. */
  unhealthyConditions?: Input<Input<UnhealthyCondition>[]>;
  /**
   * How long a new Node may take to become Ready. `"0s"` waits for ever.
   * @defaultValue `"10m"`
   */
  nodeStartupTimeout?: Input<Duration>;
  /**
   * If more nodes than this are unhealthy in a pool, or among the control planes, none of them is repaired.
   * @defaultValue `"100%"`
   */
  maxUnhealthy?: Input<Budget>;
  /**
   * Repair only while the number of unhealthy nodes is within this range. It needs both ends, and overrides
   * `maxUnhealthy`. Unset by default.
   */
  unhealthyRange?: Input<{ min?: Input<number>; max?: Input<number> }>;
  /**
   * How to repair an unhealthy node. `"report"` only reports it. `"restart"` restarts containerd and the kubelet.
   * `"reboot"` reboots the machine. `"rejoin"` drains and resets the machine, and joins it again.
   * @defaultValue `"report"`
   */
  remediation?: Input<"report" | "restart" | "reboot" | "rejoin">;
}

/** A script or a reboot that each node goes through once, while it is drained. */
export interface Maintenance {
  /** Changing `id` rolls the maintenance out over the existing nodes. Required, here or in another layer. */
  id?: Input<string>;
  /**
   * A script that runs like a {@link Hook}, with `MAINTENANCE_ID` also set. Changing `run` without changing `id` runs
   * nothing. None by default.
   */
  run?: Input<string>;
  /**
   * Whether to reboot after the script. `"ifNeeded"` reboots only a machine that asks for it, and without `run` drains no
   * other. Changing `reboot` without changing `id` reboots nothing.
   * @defaultValue `false`
   */
  reboot?: Input<boolean | "ifNeeded">;
}

/** Settings that every node accepts. */
export interface NodeSettings {
  /** Overrides the cluster's `ssh`, field by field. A change restarts nothing. No overrides by default. */
  ssh?: Input<Ssh>;
  /** The Node's labels. A change applies at once. Labels set outside this program are left alone. None by default. */
  labels?: Input<Dict<string>>;
  /**
   * The Node's label `topology.kubernetes.io/zone`. A roll-out takes workers out of one zone at a time. A change applies at
   * once. None by default.
   */
  zone?: Input<string>;
  /**
   * The Node's annotations. A change applies at once. Annotations set outside this program are left alone. None by
   * default.
   */
  annotations?: Input<Dict<string>>;
  /**
   * The Node's taints. A change applies at once. Taints set outside this program are left alone.
   * @defaultValue kubeadm's taint on the control planes of a cluster that has workers, and else none
   */
  taints?: Input<Input<Taint>[]>;
  /**
   * Part of a KubeletConfiguration. A change restarts the kubelet, and drains the node first only if it affects CPU or
   * memory pinning. The preview warns of an unknown key or a wrong type. Empty by default.
   */
  kubelet?: Input<object>;
  /**
   * Extra kubelet flags, placed after all others in the order you give. A change restarts the kubelet, and pods keep
   * running. None by default.
   */
  kubeletExtraArgs?: Input<Flags>;
  /**
   * Files by absolute path, written before the node joins. A change rewrites the file, and restarts what its
   * `mountInto` and `restart` name. Removing an entry deletes the file, or puts back its earlier content, and is
   * refused while a flag names the file. Paths of kubeadm's keys and etcd's data cannot be added. None by default.
   */
  files?: Input<Dict<HostFile>>;
  /** Lines for `/etc/hosts`, as `{ name: address }`. A change applies at once. None by default. */
  hostAliases?: Input<Dict<string>>;
  /**
   * Kernel settings, such as `{ "vm.max_map_count": "262144" }`. A name may have `*`. A change applies at once, and lasts
   * over reboots. Removing an entry puts back the value from before. None by default.
   */
  sysctls?: Input<Dict<string | number>>;
  /**
   * Kernel modules to load, now and at each boot. A module that leaves the list stays loaded until the next boot. None
   * by default.
   */
  kernelModules?: Input<Input<string>[]>;
  /**
   * System packages to install with apt or dnf, by their names there. A change installs what is missing, and never
   * upgrades or removes a package. None by default.
   */
  packages?: Input<Input<string>[]>;
  /** TOML, merged over the cluster's `install.containerdConfig`. A change restarts containerd. Empty by default. */
  containerdConfig?: Input<string>;
  /**
   * What to do about ufw or firewalld. `"check"` fails with the command to run, if one is in the way. `"open"` opens
   * the API to everyone, etcd to the control planes, and the other ports to the nodes, and trusts the pod subnet. The rules
   * follow joins and removals. After a change back to `"check"`, they stay as they are until the node is removed.
   * @defaultValue `"check"`
   */
  firewall?: Input<"check" | "open">;
  /** How the node is drained. A change applies to the next drain. See {@link Drain} for the defaults. */
  drain?: Input<Drain>;
  /** Scripts to run as the node joins, is drained and leaves. Changing a hook does not run it. None by default. */
  hooks?: Input<Hooks>;
  /** When the node counts as unhealthy, and how it is repaired. A change restarts nothing. None by default. */
  healthCheck?: Input<HealthCheck>;
  /** Rolling patches and reboots, which start when `maintenance.id` changes. None by default. */
  maintenance?: Input<Maintenance>;
  /**
   * Postpones every change and repair, and refuses deletion. Unpausing applies the postponed changes.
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
  /** The Node's name. Cannot change once the node has joined. By default, the machine's hostname in lower case. */
  nodeName?: Input<string>;
  /**
   * The address at which other nodes reach this node. For dual stack, give one address of each family, separated by a
   * comma. Cannot change once the node has joined.
   * @defaultValue `host` if the machine has that address, and else the one on its default route
   */
  nodeIp?: Input<string>;
  /**
   * The node's pod CIDRs, in the IP families of `networking.podSubnet`. Set them on every node or on none. Cannot
   * change once the node has joined. By default, Kubernetes allocates them from `podSubnet`.
   */
  podCidrs?: Input<Input<string>[]>;
  /**
   * Any string that identifies the machine, such as a VM's id. A change replaces the node, even if `host` stays the
   * same. Unset by default.
   */
  instanceId?: Input<string>;
}

/** Arguments of {@link WorkerNode}. */
export interface WorkerNodeArgs extends NodeArgs {
  /**
   * The kubelet's version, up to three minor releases behind the cluster's. Raising it drains and upgrades the node. By
   * default, the cluster's `version`.
   */
  version?: Input<string>;
}
