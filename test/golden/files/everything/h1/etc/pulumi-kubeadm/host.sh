set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
grep -qw overlay /proc/filesystems || modprobe overlay
[ -d /proc/sys/net/bridge ] || modprobe br_netfilter
sysctl -q -p '/etc/sysctl.d/99-zz-pulumi-kubeadm.conf'
[ "$(wc -l </proc/swaps)" -le 1 ] || swapoff -a
if ! [ "$(grep ' # pulumi-kubeadm$' /etc/hosts)" = '192.0.2.1 api.example.com # pulumi-kubeadm' ]; then
  others=$(grep -v ' # pulumi-kubeadm$' /etc/hosts || true)
  printf '%s\n' '192.0.2.1 api.example.com # pulumi-kubeadm' "$others" >/etc/hosts
fi
