set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
if [ "$(cat '/var/lib/pulumi-kubeadm/network-ranges' 2>/dev/null)" != '10.244.1.0/24' ]; then
  [ ! -e '/var/lib/pulumi-kubeadm/network-bridges' ] || while IFS= read -r line; do [ ! -e /sys/class/net/"$line" ] || ip link del dev "$line"; done <'/var/lib/pulumi-kubeadm/network-bridges'; [ ! -e /sys/class/net/'kubeadm-vx' ] || ip link del 'kubeadm-vx'; echo '10.244.1.0/24' >'/var/lib/pulumi-kubeadm/network-ranges'
fi
printf %s 'route replace 10.244.2.0/24 via 10.213.0.12 proto 107
route replace 10.244.3.0/24 via 10.213.0.13 proto 107
' | 'ip' -batch -
[ ! -e /sys/class/net/'kubeadm-vx' ] || ip link del 'kubeadm-vx'
for entry in $({ ip -4 route show proto 107; ip -6 route show proto 107 2>/dev/null; } | cut -d ' ' -f 1 | grep -vxF '10.244.2.0/24
10.244.3.0/24'); do ip route del "$entry" proto 107; done
printf '%s\n' '*nat
:PULUMI-KUBEADM - [0:0]
-A PULUMI-KUBEADM -d 10.244.0.0/16 -j RETURN
-A PULUMI-KUBEADM -s 10.244.1.0/24 -j MASQUERADE --random-fully
COMMIT
*filter
:PULUMI-KUBEADM - [0:0]
-A PULUMI-KUBEADM -s 10.244.0.0/16 -j ACCEPT
-A PULUMI-KUBEADM -d 10.244.0.0/16 -j ACCEPT
COMMIT' | 'iptables'-restore -w --noflush
'iptables' -w -t 'nat' -C 'POSTROUTING' -j 'PULUMI-KUBEADM' 2>/dev/null || 'iptables' -w -t 'nat' -A 'POSTROUTING' -j 'PULUMI-KUBEADM'
'iptables' -w -t 'filter' -C 'FORWARD' -j 'PULUMI-KUBEADM' 2>/dev/null || 'iptables' -w -t 'filter' -A 'FORWARD' -j 'PULUMI-KUBEADM'
printf '%s\n' '*nat
:PULUMI-KUBEADM - [0:0]
-A PULUMI-KUBEADM -d fd00:10:244::/56 -j RETURN
COMMIT
*filter
:PULUMI-KUBEADM - [0:0]
-A PULUMI-KUBEADM -s fd00:10:244::/56 -j ACCEPT
-A PULUMI-KUBEADM -d fd00:10:244::/56 -j ACCEPT
COMMIT' | 'ip6tables'-restore -w --noflush
'ip6tables' -w -t 'nat' -C 'POSTROUTING' -j 'PULUMI-KUBEADM' 2>/dev/null || 'ip6tables' -w -t 'nat' -A 'POSTROUTING' -j 'PULUMI-KUBEADM'
'ip6tables' -w -t 'filter' -C 'FORWARD' -j 'PULUMI-KUBEADM' 2>/dev/null || 'ip6tables' -w -t 'filter' -A 'FORWARD' -j 'PULUMI-KUBEADM'
