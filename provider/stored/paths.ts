// Where things live on a host. Released versions have written these paths, so they cannot move without a migration.

export const RECORD_DIR = "/var/lib/pulumi-kubeadm";
export const CONFIG_DIR = "/etc/pulumi-kubeadm";
export const PATCHES_DIR = `${CONFIG_DIR}/patches`;
export const HOST_SCRIPT = `${CONFIG_DIR}/host.sh`;
export const CLEAN_FILE = `${CONFIG_DIR}/clean.sh`;
export const SOFTWARE_DIR = "/opt/pulumi-kubeadm";
export const RUN_DIR = "/run/pulumi-kubeadm";
export const LOG_DIR = "/var/log/pulumi-kubeadm";
export const UNIT_DIR = "/etc/systemd/system";

export const stagedBinaries = (version: string): string => `${SOFTWARE_DIR}/v${version}/bin`;

export const PKI_DIR = "/etc/kubernetes/pki";
export const MANIFESTS_DIR = "/etc/kubernetes/manifests";
export const ETCD_DATA_DIR = "/var/lib/etcd";
export const CNI_CONFIG_DIR = "/etc/cni/net.d";
export const CNI_PLUGIN_DIR = "/opt/cni/bin";
export const CRI_SOCKET = "unix:///run/containerd/containerd.sock";

export const EXTERNAL_ETCD_FILES = {
  caFile: `${PKI_DIR}/etcd/ca.crt`,
  certFile: `${PKI_DIR}/apiserver-etcd-client.crt`,
  keyFile: `${PKI_DIR}/apiserver-etcd-client.key`,
};

export const RECORD_FILE = `${RECORD_DIR}/record.json`;
/** Exists from before an init, join or removal until it has ended. Only a machine marked so is reset unasked. */
export const INCOMPLETE_MARKER = `${RECORD_DIR}/incomplete`;
/** Exists from a join until its afterJoin hooks have all run. */
export const AFTER_JOIN_MARKER = `${RECORD_DIR}/after-join`;
export const CA_FILE = `${PKI_DIR}/ca.crt`;

export const PENDING_DIR = `${RECORD_DIR}/pending`;

/** The names of the static pods' files that the machine had before its first claim, one to a line. */
export const KEPT_MANIFESTS_FILE = `${RECORD_DIR}/kept-manifests`;

export const KEPT_FILE = `${RECORD_DIR}/kept.json`;

/** The node's copy of the pod network's list of peers. */
export const PEERS_FILE = `${RECORD_DIR}/network-peers`;

/** The names of the CNI files that we have written, one to a line. */
export const OUR_CNI_FILES = `${RECORD_DIR}/network-files`;

export const RUNTIME_RECORD_DIR = `${RECORD_DIR}/runtime`;

/** The commands that take back each rule which we added to ufw or firewalld, one to a line. */
export const FIREWALL_FILE = `${RECORD_DIR}/firewall`;

/** The same for the rules that each name another node. */
export const NODE_RULES_FILE = `${RECORD_DIR}/firewall-nodes`;

export const UNDO_DIR = `${RECORD_DIR}/undo`;

export const POD_RECORD_FILE = `${RECORD_DIR}/pods.json`;

/** Exists from a renewal of certificates until every pod has restarted. */
export const RESTART_MARKER = `${RECORD_DIR}/restart-pods`;

export const FLAGS_FILE = "/var/lib/kubelet/kubeadm-flags.env";
export const GUARD_FILE = `${CONFIG_DIR}/check-membership.sh`;
export const PINNING_FILE = `${RECORD_DIR}/kubelet-pinning.yaml`;
export const INHERITANCE_FILE = `${RECORD_DIR}/kubelet-inherited.json`;
export const UID_FILE = `${RECORD_DIR}/node-uid`;
export const KUBELET_CERTIFICATE = "/var/lib/kubelet/pki/kubelet-client-current.pem";

export const KUBELET_SERVING_CERTIFICATE = "/var/lib/kubelet/pki/kubelet-server-current.pem";
export const APPROVER_SCRIPT = `${CONFIG_DIR}/approve.sh`;
export const KUBELET_CONFIG = "/var/lib/kubelet/config.yaml";
/** The kubelet's configuration as kubeadm last wrote it, to show what someone has changed since. */
export const KUBELET_CONFIG_COPY = `${RECORD_DIR}/kubelet-config.yaml`;

/** The `containerdConfig` last merged in, so that a setting taken out of it is taken out of the file. */
export const APPLIED_FILE = "/etc/containerd/pulumi-kubeadm.applied";

/** The proxy's login is kept out of containerd's unit, whose variables anyone can read. */
export const PROXY_FILE = `${CONFIG_DIR}/proxy.env`;

/** The certificates that were last put in the machine's trust store. */
export const TRUSTED_FILE = `${CONFIG_DIR}/trusted-cas.pem`;

export const BACKUP_STATE_DIR = `${RECORD_DIR}/backup`;
/** The file's modification time is that of the last successful backup. */
export const SUCCESS_MARKER = `${BACKUP_STATE_DIR}/succeeded`;

/** When the last drill passed, and the time of its archive. */
export const DRILL_FILE = `${BACKUP_STATE_DIR}/drilled.json`;
export const BACKUP_SCRIPT = `${CONFIG_DIR}/backup.sh`;

/** Releasing a machine leaves this folder. */
export const UPGRADE_BACKUP_DIR = `${RECORD_DIR}/snapshots`;

export const RESTORE_DIR = `${RECORD_DIR}/restore`;
/** On each control plane, from before a restore stops it until every node has followed. See `restoreRecordSchema`. */
export const RESTORE_RECORD_FILE = `${RESTORE_DIR}/under-way.json`;
/** One line: the number of the latest lease that the machine has seen, the run that held it, and the machine's token. */
export const LEASE_FILE = `${RECORD_DIR}/lease`;

export const DROP_IN = `${UNIT_DIR}/kubelet.service.d/20-pulumi-kubeadm.conf`;

/** On each control plane while the endpoint moves. See `endpointMoveSchema`. */
export const ENDPOINT_MOVE_FILE = `${RECORD_DIR}/endpoint-move.json`;
/** On a control plane that was adopted with `etcd.hostService`. It names etcd's folder until that runs as a pod. */
export const HOST_ETCD_FILE = `${RECORD_DIR}/host-etcd`;

/** Those that kubeadm writes on a control plane, besides the kubelet's. */
export const CONTROL_PLANE_KUBECONFIGS = ["admin", "super-admin", "controller-manager", "scheduler"].map(
  (name) => `/etc/kubernetes/${name}.conf`,
);

export const KUBELET_PATCH_FILE = `${PATCHES_DIR}/kubeletconfiguration+merge.yaml`;
