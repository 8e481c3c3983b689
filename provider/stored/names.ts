// Names and sentences that released versions have written to hosts and clusters. None can change without a migration.

/** Ties a Node to the machine that registered it: a replacement may have the same name and address. */
export const MACHINE_ANNOTATION = "pulumi-kubeadm/machine";
export const POOL_ANNOTATION = "pulumi-kubeadm/pool";
/** On a Node that we cordoned, and that any later run may therefore uncordon. */
export const CORDON_ANNOTATION = "pulumi-kubeadm/cordoned";
/** On a Node: when its last update began. The state has the same as `settledAt`, unless it has missed that update. */
export const UPDATED_ANNOTATION = "pulumi-kubeadm/updated";
/** On a Node, and on CoreDNS's Deployment: what the program has set there, and may therefore take back. */
export const OWNED_ANNOTATION = "pulumi-kubeadm/owned";
/** On a Node that we took out of load balancers. Holds the earlier value of the exclusion label, as JSON. */
export const EXCLUDED_ANNOTATION = "pulumi-kubeadm/excluded";
/** On a Node: the workloads that its drain has disturbed, as JSON, until they have recovered. */
export const DISTURBED_ANNOTATION = "pulumi-kubeadm/disturbed";
/** The prefixes of the annotations with which other controllers hold a Node's removal, by the stage that waits. */
export const HOLD_PREFIXES = {
  beforeDrain: "before-drain.hold.pulumi-kubeadm/",
  beforeReset: "before-reset.hold.pulumi-kubeadm/",
};
/** On a Node whose removal is held: the stage that waits. It tells those controllers to act. */
export const REMOVING_ANNOTATION = "pulumi-kubeadm/removing";
/** Set by a node itself: its pod network's MTU, and the hash of the list of peers that it routes to. */
export const PEERS_ANNOTATION = "pulumi-kubeadm/peers";
/**
 * Marks a cluster as deleted. It is set on kubeadm's ConfigMap, which every kubelet may read, since the Cluster does
 * not know its workers and cannot mark them.
 */
export const DELETED_ANNOTATION = "pulumi-kubeadm/cluster-deleted";

/** An environment variable that changes whenever a manifest is rewritten, to tell the new process from the old. */
export const REVISION = "PULUMI_KUBEADM_REVISION";
/** Under `emulate`, an environment variable with the release that a static pod acts as. Its image is of the next. */
export const EMULATED = "PULUMI_KUBEADM_EMULATED";
/** A hash of what the manifest does not show, such as the content of mounted files. */
export const INPUTS = "PULUMI_KUBEADM_INPUTS";
/** The name prefix of the volumes that give an API server a new encryption key ahead of its node's own update. */
export const KEY_VOLUME = "pulumi-key-";

/** Saved in pods.json and compared later, so rewording a sentence would restart adopted static pods. */
export const DIFFERENCE = {
  flag: (name: string): string => `--${name} differs`,
  order: "its flags are in another order",
  probe: (type: string): string => `its ${type} probe differs`,
  inputs: "its files or resources differ",
};

/** By a step's title: the file in PENDING_DIR that shows the step was interrupted. A title may change, and its file may not. */
export const PENDING_MARKERS = {
  "configure registry mirrors": "configure-registry-mirrors",
  "drop a staged runtime": "drop-a-staged-runtime",
  "enable the kubelet": "enable-the-kubelet",
  "give pods their network": "give-pods-their-network",
  "point HAProxy at the control planes": "point-HAProxy-at-the-control-planes",
  "approve kubelets' certificates": "approve-kubelets-certificates",
  "keep the API server's certificate chain": "keep-the-certificate-chain",
  "schedule renewals": "schedule-renewals",
  "tighten file modes": "tighten-file-modes",
  "reach the host's etcd": "reach-the-host-etcd",
  "stand in for Kubespray's proxy": "stand-in-for-kubespray-proxy",
  "remember its Node": "remember-its-Node",
  "schedule backups": "schedule-backups",
  "set the proxy": "set-the-proxy",
  "set up keepalived": "set-up-keepalived",
  "set up the kernel": "set-up-the-kernel",
  "set up the pod network": "set-up-the-pod-network",
  "start the kubelet": "start-the-kubelet",
  "switch to the staged kubeadm": "switch-to-the-staged-kubeadm",
  "trust the certificate authorities": "trust-the-certificate-authorities",
  "watch for control planes that missed the restore": "watch-for-control-planes-that-missed-the-restore",
  "write the clean-up script": "write-the-clean-up-script",
};

/** The start of the name of each ConfigMap with a Corefile of ours. A hash of the Corefile follows. */
export const COREFILE_PREFIX = "pulumi-kubeadm-coredns-";
export const COREFILE_LABEL = "pulumi-kubeadm/corefile";
