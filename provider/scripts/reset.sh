# Erases a machine's part in its Kubernetes cluster, and never deletes across a mount. Installed software stays.
. ./uninstall.sh
. ./folders.sh

slowness=${PULUMI_KUBEADM_SLOWNESS:-1}

# kubelet_mounts SUBFOLDER
# Prints the mount points below that part of the kubelet's folder, deepest first, escaped for `printf %b`.
kubelet_mounts() (
  root=$(readlink -f "$(kubelet_root)")
  # The mount table writes a space as \040, and printf wants \0040.
  cut -d ' ' -f 2 /proc/self/mounts | sed 's/\\0/\\00/g' | sort -r | while read -r escaped; do
    case $(printf %b "$escaped") in "$root/$1"*) printf '%s\n' "$escaped" ;; esac
  done
)

# `kubeadm reset` deletes across mounts, and hangs on an API server that does not answer. So it runs in a mount
# namespace of its own, with empty folders over the real ones. That leaves it only the containers to stop.
masked_kubeadm_reset() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  kubelet_mounts '' | timeout $((180 * slowness)) unshare -m sh -ec '
    while read -r escaped; do umount -l "$(printf %b "$escaped")" || true; done
    for dir in /etc/kubernetes /var/lib/kubelet /var/lib/etcd /var/lib/cni; do
      [ ! -d "$dir" ] || mount -t tmpfs tmpfs "$dir"
    done
    kubeadm reset -f --cri-socket unix:///run/containerd/containerd.sock'
}

pod_containers() {
  timeout $((20 * slowness)) ctr -n k8s.io containers ls -q 'labels."io.cri-containerd.kind"' 2>/dev/null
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
  status=0
  tasks=$(timeout $((20 * slowness)) ctr -n k8s.io tasks ls 2>/dev/null) || status=$?
  # A containerd that does not answer in time may still run containers.
  if [ "$status" = 124 ] || printf '%s\n' "$tasks" | grep -q RUNNING; then
    echo 'Some containers would not stop. A reboot ends them.'
    exit 1
  fi
  for id in $(pod_containers); do remove_container "$id"; done
)

unmount_volumes() {
  # sort holds the list back until the mount table has been read to its end.
  { kubelet_mounts pods/; kubelet_mounts plugins/; } | sort -r | while read -r escaped; do
    path=$(printf %b "$escaped")
    timeout $((20 * slowness)) umount "$path" || umount -l "$path" || true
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

# erase_parts FOLDER PATTERN...
# For a folder that the user chose, and that may hold other things too.
erase_parts() (
  cd "$1" 2>/dev/null || return 0
  shift
  for pattern; do
    for name in $pattern; do
      if [ ! -e "$name" ] || mountpoint -q "$name"; then continue; fi
      if [ -d "$name" ] && [ ! -L "$name" ]; then empty_folders "$PWD/$name"; fi
      if [ -d "$name" ]; then rmdir "$name" 2>/dev/null || true; else rm -f "$name"; fi
    done
  done
)

# ran-etcd lists etcd's folders, and outlives its manifest. An empty one stands for /var/lib/etcd.
erase_etcd_data() {
  [ -e "$record_dir/ran-etcd" ] || return 0
  { grep . "$record_dir/ran-etcd" || echo /var/lib/etcd; } | sort -u | while IFS= read -r dir; do
    if [ "$dir" = /var/lib/etcd ]; then
      empty_folders "$dir"
    else
      erase_parts "$dir" member restored 'before-restore-*Z' '*-*.wal' '*-*.wal.broken' '[01].tmp'
    fi
  done
  rm "$record_dir/ran-etcd"
}

# The etcd.service of a control plane that was adopted from Kubespray, and the keys that it has left.
remove_host_etcd() {
  [ -e "$record_dir/host-etcd" ] || return 0
  ! systemctl cat etcd >/dev/null 2>&1 || systemctl -q disable --now etcd
  if [ -s "$record_dir/host-etcd" ]; then
    cat "$record_dir/host-etcd" >>"$record_dir/ran-etcd"
    sync "$record_dir/ran-etcd"
  fi
  empty_folders /etc/ssl/etcd/ssl
  rm "$record_dir/host-etcd"
}

# Static pods that the machine had before our claim are the user's own, and stay.
erase_manifests() {
  [ -s "$record_dir/kept-manifests" ] || { empty_folders /etc/kubernetes/manifests; return; }
  find /etc/kubernetes/manifests/ -mindepth 1 -maxdepth 1 ! -type d 2>/dev/null | while IFS= read -r file; do
    grep -qxF -- "${file##*/}" "$record_dir/kept-manifests" || rm -f "$file"
  done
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
  nft delete table inet kube-network-policies 2>/dev/null || true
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
  remove_certificate_units
  remove_fence
  if [ "$1" = controlPlane ] && [ -e /etc/kubernetes/manifests/etcd.yaml ]; then
    { etcd_data_dir; etcd_folder wal-dir '*-*.wal'; } >>"$record_dir/ran-etcd"
    sync "$record_dir/ran-etcd"
  fi
  [ "$1" != controlPlane ] || remove_host_etcd
  stop_containers
  unmount_volumes
  # A pod's log folder ends in its UID, which for a static pod has no dashes.
  four='[0-9a-f][0-9a-f][0-9a-f][0-9a-f]'
  erase_parts "$(pod_logs_dir)" "*_*_$four$four-$four-$four-$four-$four$four$four" "*_*_$four$four$four$four$four$four$four$four"
  erase_parts "$(kubelet_root)" pods plugins plugins_registry pod-resources device-plugins '*_manager_state' '*_pods_state'
  remove_user_files
  erase_manifests
  empty_folders /etc/kubernetes/pki /etc/kubernetes/tmp /var/lib/kubelet /var/lib/cni /var/log/pods /var/log/containers \
    "$config_dir/patches"
  erase_etcd_data
  remove_haproxy
  remove_local_proxy
  remove_pod_network
  remove_packet_rules
  for name in admin super-admin kubelet bootstrap-kubelet controller-manager scheduler; do
    rm -f "/etc/kubernetes/$name.conf"
  done
  rm -f /etc/systemd/system/kubelet.service.d/20-pulumi-kubeadm.conf "$config_dir/check-membership.sh"
  # The kubelet writes this, to delay a shutdown.
  rm -f /etc/systemd/logind.conf.d/99-kubelet.conf
  for name in node-uid after-join undo kubelet-config.yaml pods.json kubelet-inherited.json restart-pods endpoint-move.json; do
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
    # The kernel keeps Calico's tunl0 for as long as its module is loaded.
    case $file in *calico*) ip addr flush dev tunl0 2>/dev/null || true ;; esac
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
  close_firewall
  remove_shell_tools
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
  [ ! -s "$record_dir/host-etcd" ] || find /etc/kubernetes/pki/etcd/ -maxdepth 1 -type l -delete || true
  rm -rf --one-file-system "$config_dir"
  empty_record_dir
}
