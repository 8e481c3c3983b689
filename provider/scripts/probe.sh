# Looks a machine over before anything is installed on it, and changes nothing.

# fact NAME COMMAND...
# Prints a record separator (U+001E), the name on a line, and what the command prints. A missing program prints nothing.
fact() {
  printf '\036%s\n' "$1"
  shift
  "$@" 2>/dev/null || true
}

# disks FOLDER...
# One line for each: the folder, its free MiB, its mount options and its mount point.
disks() (
  for path; do
    shift
    [ ! -d "$path" ] || set -- "$@" "$path"
  done
  df -B1M --output=file,avail,target "$@" | awk '
    NR == FNR { options[$2] = $4; next }
    FNR > 1 { print $1, $2, options[$3], $3 }' /proc/self/mounts -
)

# existing PATH...
existing() (
  for path; do [ ! -e "$path" ] && [ ! -L "$path" ] || echo "$path"; done
)

# first_line FILE
first_line() (
  read -r line <"$1"
  echo "$line"
)

# programs NAME...
programs() (
  for name; do ! command -v "$name" >/dev/null || echo "$name"; done
)

stable_addresses() {
  ip -o addr show scope global | grep -Ev ' (temporary|deprecated|dadfailed) '
}

# The file that the kubelet will give to pods.
resolver() {
  if systemctl -q is-active systemd-resolved; then cat /run/systemd/resolve/resolv.conf; else cat /etc/resolv.conf; fi
}

containerd_config() {
  containerd config dump | grep -E 'disabled_plugins|SystemdCgroup'
}

# etcd_data FOLDER
# A folder that the user chose may hold other things too.
etcd_data() {
  [ -e "$1" ] || return 0
  if [ "$1" = /var/lib/etcd ]; then find "$1/" -mindepth 1 -maxdepth 1 ! -name lost+found; else ls -d "$1/member"; fi
}

# probe HOST FOLDERS PROGRAMS ETCD_FOLDER
# HOST is the address that the program gives. FOLDERS and PROGRAMS are lists of words.
# shellcheck disable=SC2086
probe() {
  fact machine uname -m
  fact systemd existing /run/systemd/system
  fact cpus nproc
  fact memory first_line /proc/meminfo
  fact disks disks $2
  fact cgroup existing /sys/fs/cgroup/cgroup.controllers
  fact hostname first_line /proc/sys/kernel/hostname
  fact addresses stable_addresses
  fact hostAddresses timeout 3 getent ahosts "$1"
  fact routes4 ip -4 route show default
  fact routes6 ip -6 route show default
  fact ports ss -ltnH
  fact resolver resolver
  fact programs programs $3
  fact containerd containerd --version
  fact clusterFiles existing /etc/kubernetes/kubelet.conf /etc/kubernetes/admin.conf /etc/kubernetes/manifests/etcd.yaml \
    /etc/kubernetes/manifests/kube-apiserver.yaml /etc/kubernetes/manifests/kube-controller-manager.yaml \
    /etc/kubernetes/manifests/kube-scheduler.yaml
  fact etcdData etcd_data "$4"
  fact cniFiles ls -A /etc/cni/net.d
}

# The further facts of a machine whose software the program says is preinstalled.
probe_preinstalled() {
  fact containerdConfig containerd_config
  fact kubeadm kubeadm version -o short
  fact kubelet kubelet --version
}
