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
