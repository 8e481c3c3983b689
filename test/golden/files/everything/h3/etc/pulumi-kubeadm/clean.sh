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
  # systemctl says only that the unit failed. The journal says why, behind a line for each container that still runs.
  journalctl -u "$1" -n 2000 -o cat --no-pager |
    grep -Ev 'remains running after|left-over process|indicates unclean termination' | tail -n 8 >&2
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

# Remembers what each of the program's sysctls was before, so that one which leaves the program gets that value back.

# print_sysctls NAME_OR_PATTERN
print_sysctls() {
  case $1 in
    *[*?[]*) sysctl -a | while read -r line; do
      # shellcheck disable=SC2254 # It is a pattern.
      case ${line%% *} in $1) printf '%s\n' "$line" ;; esac
    done ;;
    *) sysctl "$1" ;;
  esac
}

# track_sysctls NAME...
# Takes the names that the program sets from now on.
# shellcheck disable=SC2120 # A reset gives no names.
track_sysctls() (
  originals=/var/lib/pulumi-kubeadm/sysctls
  [ $# -gt 0 ] || rm -f /etc/sysctl.d/99-zy-pulumi-kubeadm.conf
  for file in "$originals"/*; do
    [ -e "$file" ] || continue
    ! printf '%s\n' "$@" | tr / % | grep -qxF "${file##*/}" || continue
    sysctl -q -p "$file" || true
    rm "$file"
  done
  for name; do
    mkdir -p "$originals"
    file=$originals/$(printf %s "$name" | tr / %)
    # The file stays empty for a setting whose module is not loaded yet.
    [ -e "$file" ] || print_sysctls "$name" >"$file" 2>/dev/null || true
  done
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

# What a worker has in place of the proxy that Kubespray runs as a static pod.
remove_local_proxy() {
  remove_unit pulumi-kubeadm-local-proxy
  rm -f "$config_dir/local-proxy.cfg"
}

remove_fence() {
  remove_unit pulumi-kubeadm-fence
  rm -f "$config_dir/fence.sh"
}

# remove_triggered_unit NAME timer|path
remove_triggered_unit() {
  [ -e "/etc/systemd/system/$1.$2" ] || return 0
  systemctl -q disable --now --no-reload "$1.$2"
  systemctl stop "$1" || true
  systemctl reset-failed "$1" 2>/dev/null || true
  rm -f "/etc/systemd/system/$1.service" "/etc/systemd/system/$1.$2"
  systemctl daemon-reload
}

remove_renewal_timer() {
  remove_triggered_unit pulumi-kubeadm-renew timer
  rm -f "$config_dir/renew.sh" "$config_dir/renew.yaml"
}

remove_certificate_units() {
  remove_renewal_timer
  remove_triggered_unit pulumi-kubeadm-chain path
  remove_unit pulumi-kubeadm-approver
  rm -f "$config_dir/chain.sh" "$config_dir/approve.sh"
}

# The archives stay.
remove_backup_timer() {
  remove_triggered_unit pulumi-kubeadm-backup timer
  rm -f "$config_dir/backup.sh" "$record_dir/backup/succeeded"
}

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
  # shellcheck disable=SC2119 # No setting is to stay.
  track_sysctls
  # /etc/hosts may be a mount, so it is rewritten in place.
  if grep -q ' # pulumi-kubeadm$' /etc/hosts; then
    others=$(grep -v ' # pulumi-kubeadm$' /etc/hosts || true)
    printf '%s\n' "$others" >/etc/hosts
  fi
  rm -f /etc/sysctl.d/99-zz-pulumi-kubeadm.conf "$config_dir/host.sh" /etc/needrestart/conf.d/pulumi-kubeadm.conf
  rm -f /etc/systemd/networkd.conf.d/50-pulumi-kubeadm.conf /etc/NetworkManager/conf.d/50-pulumi-kubeadm.conf
)

# A firewall that is stopped by now cannot be told, and keeps the rules.
close_firewall() (
  for file in "$record_dir/firewall-nodes" "$record_dir/firewall"; do
    [ ! -e "$file" ] || sh "$file" >/dev/null 2>&1 || true
    rm -f "$file"
  done
)

# crictl itself stays, as all software does.
remove_shell_tools() (
  for file in /etc/crictl.yaml /usr/local/bin/etcdctl; do
    ! grep -qsxF '# Written by pulumi-kubeadm.' "$file" || rm "$file"
  done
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

# Finds the folders that a node's own settings may have moved.

# The kubelet's --root-dir. As on its command line, the last one counts.
kubelet_root() (
  root=$({ cat /var/lib/kubelet/kubeadm-flags.env /etc/default/kubelet /etc/sysconfig/kubelet || true; systemctl cat kubelet; } 2>/dev/null |
    grep -v '^ *#' | sed -nE "s/.*--root[-_]dir[= ][\"']?(([^\"' ]| [^-\"'\$\\\\])+).*/\\1/p" | tail -n 1)
  case $root in /?*) printf '%s\n' "${root%/}" ;; *) echo /var/lib/kubelet ;; esac
)

pod_logs_dir() {
  sed -nE 's/^podLogsDir: *"?(\/[^"]+).*/\1/p' /var/lib/kubelet/config.yaml 2>/dev/null | grep . || echo /var/log/pods
}

# etcd_manifest_values PATTERN
# Prints what follows PATTERN on the lines of etcd's manifest that start with it.
etcd_manifest_values() {
  sed -nE "s/^[ -]*[\"']?$1[\"']?(\\/[^\"']*[^\"' /]).*/\\1/p" /etc/kubernetes/manifests/etcd.yaml
}

# etcd_folder FLAG CONTENT_PATTERN
# Prints the machine's folder for one of etcd's flags. That is the flag's own path, if a volume has it in the same place.
# Otherwise it is the one volume that has such content, if there is just one.
etcd_folder() (
  dir=$(etcd_manifest_values "--$1=" | tail -n 1)
  [ -n "$dir" ] || return 0
  found=$(etcd_manifest_values 'path: *' | while IFS= read -r volume; do
    case $dir/ in "$volume"/*) echo same ;; esac
    # shellcheck disable=SC2086 # It is a pattern.
    ! ls -d "$volume"/$2 >/dev/null 2>&1 || printf '%s\n' "$volume"
  done)
  if printf '%s\n' "$found" | grep -qx same; then
    printf '%s\n' "$dir"
  elif [ "$(printf '%s\n' "$found" | wc -l)" = 1 ]; then
    printf '%s\n' "$found"
  fi
)

etcd_data_dir() {
  etcd_folder data-dir member/snap 2>/dev/null | grep . || echo /var/lib/etcd
}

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
release_machine 'worker' 
