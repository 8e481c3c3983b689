# Removes what pulumi-kubeadm has set up on a machine, one feature at a time. Each function is safe to repeat.
. ./trusted-cas.sh
. ./sysctls.sh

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
