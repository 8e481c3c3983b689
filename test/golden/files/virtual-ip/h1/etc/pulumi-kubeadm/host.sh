set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
grep -qw overlay /proc/filesystems || modprobe overlay
[ -d /proc/sys/net/bridge ] || modprobe br_netfilter
sysctl -q -p '/etc/sysctl.d/99-zz-pulumi-kubeadm.conf'
for file in /proc/sys/net/ipv6/conf/*/accept_ra; do
  case $file in */all/* | */default/* | */veth* | */kubeadm*) continue ;; esac
  [ "$(cat "$file")" != 1 ] || [ "$(cat "${file%/*}/forwarding")" = 1 ] || echo 2 >"$file"
done
sysctl -q -w 'net.ipv6.conf.all.forwarding=1' 'net.bridge.bridge-nf-call-ip6tables=1'
[ "$(wc -l </proc/swaps)" -le 1 ] || swapoff -a
if ! [ "$(grep ' # pulumi-kubeadm$' /etc/hosts)" = '' ]; then
  others=$(grep -v ' # pulumi-kubeadm$' /etc/hosts || true)
  printf '%s\n'  "$others" >/etc/hosts
fi
