set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
# Erases a machine's part in its Kubernetes cluster, and never deletes across a mount. Installed software stays.

# Removes what pulumi-kubeadm has set up on a machine, one feature at a time. Each function is safe to repeat.

# Keeps `install.trustedCAs` in the machine's own certificate store.

# Manages systemd units.

# remove_unit NAME
remove_unit() {
  [ -e "/etc/systemd/system/$1.service" ] || return 0
  systemctl -q disable --now --no-reload "$1"
  rm "/etc/systemd/system/$1.service"
  systemctl daemon-reload
}

# restart_if_running NAME
restart_if_running() {
  systemctl -q is-active "$1" || return 0
  systemctl restart "$1" 2>/dev/null && return 0
  # systemctl says only that the unit failed. The journal says why.
  journalctl -u "$1" -n 8 -o cat --no-pager >&2
  return 1
}

# store_trusted_cas PEM...
# Replaces the certificates that an earlier call stored. Debian wants one file for each.
store_trusted_cas() (
  dir=/etc/pki/ca-trust/source/anchors
  [ -d "$dir" ] || dir=/usr/local/share/ca-certificates
  mkdir -p "$dir"
  rm -f "$dir"/pulumi-kubeadm-*.crt
  index=0
  for pem; do
    printf '%s\n' "$pem" >"$dir/pulumi-kubeadm-$index.crt"
    index=$((index + 1))
  done
  case $dir in
    */anchors) set -- update-ca-trust ;;
    *) set -- update-ca-certificates --fresh ;;
  esac
  # Where the tool is missing, installing its package later picks the files up.
  ! command -v "$1" >/dev/null || "$@" >/dev/null
  # containerd reads the store only as it starts.
  restart_if_running containerd
)

config_dir=/etc/pulumi-kubeadm
record_dir=/var/lib/pulumi-kubeadm

remove_keepalived() {
  remove_unit pulumi-kubeadm-keepalived
  rm -f "$config_dir/keepalived.conf" "$config_dir/check-api.sh"
}

remove_haproxy() {
  remove_unit pulumi-kubeadm-haproxy
  rm -f "$config_dir/haproxy.cfg"
}

remove_fence() {
  remove_unit pulumi-kubeadm-fence
  rm -f "$config_dir/fence.sh"
}

# The archives stay.
remove_backup_timer() (
  unit=pulumi-kubeadm-backup
  [ -e "/etc/systemd/system/$unit.timer" ] || return 0
  systemctl -q disable --now --no-reload "$unit.timer"
  systemctl stop "$unit" || true
  systemctl reset-failed "$unit" 2>/dev/null || true
  rm -f "$config_dir/backup.sh" "$record_dir/backup/succeeded"
  rm -f "/etc/systemd/system/$unit.service" "/etc/systemd/system/$unit.timer"
  systemctl daemon-reload
)

# remove_user_file STEM PATH
# STEM.entry records an entry of the program's `files`. STEM.original is the file that PATH held before, if any.
remove_user_file() {
  if [ -e "$1.original" ] || [ -L "$1.original" ]; then mv -fT "$1.original" "$2"; else rm -f "$2"; fi
  rm "$1.entry"
}

remove_user_files() (
  for entry in "$record_dir"/files/*.entry; do
    [ ! -e "$entry" ] || remove_user_file "${entry%.entry}" "$(cut -d ' ' -f 2- "$entry")"
  done
)

# remove_link NAME
remove_link() {
  [ ! -e "/sys/class/net/$1" ] || ip link del dev "$1"
}

# remove_chain IPTABLES TABLE PARENT
remove_chain() {
  "$1" -w -t "$2" -D "$3" -j PULUMI-KUBEADM || true
  "$1" -w -t "$2" -F PULUMI-KUBEADM || true
  "$1" -w -t "$2" -X PULUMI-KUBEADM || true
} 2>/dev/null

# A node's share of a `bridge` or `custom` network. Only the files and bridges that we recorded as ours go.
remove_pod_network() (
  if [ -e "$record_dir/network-files" ]; then
    while IFS= read -r name; do rm -f "/etc/cni/net.d/$name"; done <"$record_dir/network-files"
  fi
  remove_unit pulumi-kubeadm-routes
  remove_unit pulumi-kubeadm-network
  remove_link kubeadm-vx
  # 107 is the protocol number that marks our routes.
  for family in -4 -6; do ip "$family" route flush proto 107 2>/dev/null || true; done
  for tool in iptables ip6tables; do
    remove_chain "$tool" nat POSTROUTING
    remove_chain "$tool" filter FORWARD
  done
  if [ -e "$record_dir/network-bridges" ]; then
    while IFS= read -r name; do
      # Once the bridge is gone, nothing would show that these links of its pods are ours.
      for port in "/sys/class/net/$name/brif"/veth*; do remove_link "${port##*/}" || true; done
      remove_link "$name"
    done <"$record_dir/network-bridges"
  fi
  rm -f "$config_dir/routes.sh" "$config_dir/network.sh"
  rm -f "$record_dir/network-files" "$record_dir/network-bridges" "$record_dir/network-ranges"
  rm -f "$record_dir/network-peers" "$record_dir/network-peers.draft"
)

remove_boot_settings() (
  remove_unit pulumi-kubeadm-host
  # /etc/hosts may be a mount, so it is rewritten in place.
  if grep -q ' # pulumi-kubeadm$' /etc/hosts; then
    others=$(grep -v ' # pulumi-kubeadm$' /etc/hosts || true)
    printf '%s\n' "$others" >/etc/hosts
  fi
  rm -f /etc/sysctl.d/99-zz-pulumi-kubeadm.conf "$config_dir/host.sh"
  rm -f /etc/systemd/networkd.conf.d/50-pulumi-kubeadm.conf /etc/NetworkManager/conf.d/50-pulumi-kubeadm.conf
)

remove_proxy() (
  drop_in=/etc/systemd/system/containerd.service.d/20-pulumi-kubeadm-proxy.conf
  [ -e "$config_dir/proxy.env" ] || [ -e "$drop_in" ] || return 0
  rm -f "$drop_in" "$config_dir/proxy.env"
  systemctl daemon-reload
  restart_if_running containerd
)

remove_trusted_cas() {
  [ -e "$config_dir/trusted-cas.pem" ] || return 0
  # shellcheck disable=SC2119 # No certificate is to stay.
  store_trusted_cas
  rm "$config_dir/trusted-cas.pem"
}

# kubelet_mounts SUBFOLDER
# Prints the mount points below that part of the kubelet's folder, deepest first, escaped for `printf %b`.
kubelet_mounts() (
  root=$(readlink -f /var/lib/kubelet)
  # The mount table writes a space as \040, and printf wants \0040.
  cut -d ' ' -f 2 /proc/self/mounts | sed 's/\\0/\\00/g' | sort -r | while read -r escaped; do
    case $(printf %b "$escaped") in "$root/$1"*) printf '%s\n' "$escaped" ;; esac
  done
)

# `kubeadm reset` deletes across mounts, and hangs on an API server that does not answer. So it runs in a mount
# namespace of its own, with empty folders over the real ones. That leaves it only the containers to stop.
masked_kubeadm_reset() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  kubelet_mounts '' | timeout 180 unshare -m sh -ec '
    while read -r escaped; do umount -l "$(printf %b "$escaped")" || true; done
    for dir in /etc/kubernetes /var/lib/kubelet /var/lib/etcd /var/lib/cni; do
      [ ! -d "$dir" ] || mount -t tmpfs tmpfs "$dir"
    done
    kubeadm reset -f --cri-socket unix:///run/containerd/containerd.sock'
}

pod_containers() {
  timeout 20 ctr -n k8s.io containers ls -q 'labels."io.cri-containerd.kind"' 2>/dev/null
}

# remove_container ID
# Without a CNI file, containerd leaves a pod's network namespace behind, and with it the pod's link. Other runtimes
# name their namespaces alike, so only those that the container names are deleted.
remove_container() (
  for name in $(ctr -n k8s.io containers info "$1" | grep -Eo '/netns/cni-[0-9a-f-]+' | cut -d / -f 3); do
    # A connection that cannot close keeps the namespace, and its link, for minutes more.
    ip -n "$name" link del eth0 2>/dev/null || true
    ip netns del "$name" || true
  done
  ctr -n k8s.io tasks rm -f "$1" 2>/dev/null || true
  ctr -n k8s.io containers rm "$1" || true
)

stop_containers() (
  systemctl -q disable --now kubelet 2>/dev/null || true
  systemctl start containerd 2>/dev/null || true
  # An init that was stopped may have left the container of bootstrap_etcd.
  remove_container pulumi-kubeadm-bootstrap >/dev/null 2>&1
  # kubeadm gives up on a pod that takes seconds to stop, and misses a container that is created as its pod goes.
  for _ in 1 2; do
    ! command -v kubeadm >/dev/null || masked_kubeadm_reset || true
    [ -n "$(pod_containers)" ] || break
  done
  if timeout 20 ctr -n k8s.io tasks ls 2>/dev/null | grep -q RUNNING; then
    echo 'Some containers would not stop. A reboot ends them.'
    exit 1
  fi
  for id in $(pod_containers); do remove_container "$id"; done
)

unmount_volumes() {
  # sort holds the list back until the mount table has been read to its end.
  { kubelet_mounts pods/; kubelet_mounts plugins/; } | sort -r | while read -r escaped; do
    path=$(printf %b "$escaped")
    timeout 20 umount "$path" || umount -l "$path" || true
  done
}

# empty_folders FOLDER...
# A bind mount that is not recursive shows a folder without what is mounted inside it, even from the same disk.
empty_folders() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare -m sh -ec '
    view=$(mktemp -d /run/pulumi-kubeadm.XXXXXX)
    for dir; do
      [ -d "$dir" ] || continue
      mount --bind "$dir" "$view"
      find "$view" -mindepth 1 ! -path "$view/lost+found" ! -path "$view/lost+found/*" -delete 2>/dev/null || true
      umount "$view"
    done
    rmdir "$view"' sh "$@"
}

# The rules of kube-proxy and of the pod networks. The machine's own rules stay.
remove_packet_rules() (
  ours='KUBE-|CNI-|PULUMI-KUBEADM|FLANNEL-|cali[-:]'
  for tool in iptables ip6tables; do
    rules=$("$tool-save" 2>/dev/null) || continue
    printf '%s\n' "$rules" | grep -Eq "$ours" || continue
    printf '%s\n' "$rules" | grep -Ev "$ours" | "$tool-restore"
  done
  for family in ip ip6; do nft delete table "$family" kube-proxy 2>/dev/null || true; done
  ip link del kube-ipvs0 2>/dev/null || true
)

# reset_node controlPlane|worker
# Leaves the machine ready to join any cluster. The marker `incomplete` makes the next run finish a reset that was cut short.
reset_node() (
  mkdir -p "$record_dir"
  : >"$record_dir/incomplete"
  sync "$record_dir/incomplete"
  remove_keepalived
  remove_backup_timer
  remove_fence
  # Only a machine that ran etcd has data of ours in /var/lib/etcd. The marker outlives the manifest.
  if [ "$1" = controlPlane ] && [ -e /etc/kubernetes/manifests/etcd.yaml ]; then : >"$record_dir/ran-etcd"; fi
  stop_containers
  unmount_volumes
  remove_user_files
  empty_folders /etc/kubernetes/manifests /etc/kubernetes/pki /etc/kubernetes/tmp /var/lib/kubelet /var/lib/cni \
    /var/log/pods /var/log/containers "$config_dir/patches"
  if [ -e "$record_dir/ran-etcd" ]; then
    empty_folders /var/lib/etcd
    rm "$record_dir/ran-etcd"
  fi
  remove_haproxy
  remove_pod_network
  remove_packet_rules
  for name in admin super-admin kubelet bootstrap-kubelet controller-manager scheduler; do
    rm -f "/etc/kubernetes/$name.conf"
  done
  rm -f /etc/systemd/system/kubelet.service.d/20-pulumi-kubeadm.conf "$config_dir/check-membership.sh"
  for name in node-uid after-join undo kubelet-config.yaml pods.json kubelet-inherited.json restart-pods; do
    rm -rf "${record_dir:?}/$name"
  done
  systemctl daemon-reload
  sync -f "$config_dir" /var/lib
  rm "$record_dir/incomplete"
)

# remove_foreign_cni_files KEPT_NAME...
# Networks that run as pods leave a CNI file and links. The links go only if such a file came after our claim.
remove_foreign_cni_files() (
  for file in /etc/cni/net.d/*; do
    [ -f "$file" ] || continue
    ! printf '%s\n' "$@" | grep -qxF -- "${file##*/}" || continue
    for link in cni0 flannel.1 vxlan.calico; do ip link del "$link" 2>/dev/null || true; done
    rm -f "$file"
  done
)

# The backups that were taken before upgrades stay.
empty_record_dir() {
  [ -d "$record_dir" ] || return 0
  find "$record_dir" -mindepth 1 -maxdepth 1 ! -path "$record_dir/snapshots" -exec rm -rf --one-file-system {} +
  rmdir "$record_dir/snapshots" 2>/dev/null || true
  rmdir "$record_dir" 2>/dev/null || true
}

# release_machine controlPlane|worker KEPT_CNI_FILE...
# A reset that also ends our claim. record.json goes last: while it is there, the work can be repeated.
release_machine() {
  reset_node "$1"
  shift
  remove_foreign_cni_files "$@"
  remove_boot_settings
  remove_proxy
  remove_trusted_cas
  rm -f "$config_dir/clean.sh" "$record_dir/record.json"
  empty_record_dir
}

# Takes back what an unfinished adoption wrote. The node keeps running.
undo_adoption() {
  rm -f /etc/systemd/system/kubelet.service.d/20-pulumi-kubeadm.conf
  systemctl daemon-reload
  remove_boot_settings
  rm -rf --one-file-system "$config_dir"
  empty_record_dir
}
release_machine 'controlPlane' 
