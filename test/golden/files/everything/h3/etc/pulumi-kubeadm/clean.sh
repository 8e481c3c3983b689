# Erases this machine's part in its Kubernetes cluster.
set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
mkdir -p '/var/lib/pulumi-kubeadm'
    (umask 077; rm -f '/var/lib/pulumi-kubeadm/.incomplete.draft'; printf %s '' >'/var/lib/pulumi-kubeadm/.incomplete.draft')
    chmod '644' '/var/lib/pulumi-kubeadm/.incomplete.draft'; sync '/var/lib/pulumi-kubeadm/.incomplete.draft'; mv -fT '/var/lib/pulumi-kubeadm/.incomplete.draft' '/var/lib/pulumi-kubeadm/incomplete'
[ ! -e '/etc/systemd/system/pulumi-kubeadm-keepalived.service' ] || { systemctl -q disable --now --no-reload 'pulumi-kubeadm-keepalived'; rm '/etc/systemd/system/pulumi-kubeadm-keepalived.service'; systemctl daemon-reload; }
rm -f '/etc/pulumi-kubeadm/keepalived.conf' '/etc/pulumi-kubeadm/check-api.sh'
if [ -e '/etc/systemd/system/pulumi-kubeadm-backup.timer' ]; then
  systemctl -q disable --now --no-reload 'pulumi-kubeadm-backup.timer'; systemctl stop 'pulumi-kubeadm-backup' || true; systemctl reset-failed 'pulumi-kubeadm-backup' 2>/dev/null || true
  rm -f '/etc/pulumi-kubeadm/backup.sh' '/var/lib/pulumi-kubeadm/backup/succeeded' '/etc/systemd/system/pulumi-kubeadm-backup.service' '/etc/systemd/system/pulumi-kubeadm-backup.timer'; systemctl daemon-reload
fi
[ ! -e '/etc/systemd/system/pulumi-kubeadm-fence.service' ] || { systemctl -q disable --now --no-reload 'pulumi-kubeadm-fence'; rm '/etc/systemd/system/pulumi-kubeadm-fence.service'; systemctl daemon-reload; }
rm -f '/etc/pulumi-kubeadm/fence.sh'

  systemctl -q disable --now kubelet 2>/dev/null || true
  systemctl start containerd 2>/dev/null || true
  for try in 1 2; do
    ! command -v kubeadm >/dev/null || timeout 180 unshare -m sh -ec '
  root=$(readlink -f /var/lib/kubelet)
  cut -d '\'' '\'' -f 2 /proc/self/mounts | sed '\''s/\\0/\\00/g'\'' | sort -r | while read -r escaped; do
    path=$(printf %b "$escaped")
    case $path in "$root"/*) umount -l "$path" || true ;; esac
  done
  for dir in /etc/kubernetes /var/lib/kubelet /var/lib/etcd /var/lib/cni; do [ ! -d $dir ] || mount -t tmpfs tmpfs $dir; done
  kubeadm reset -f --cri-socket '\''unix:///run/containerd/containerd.sock'\''' || true
    [ -n "$(timeout 20 ctr -n k8s.io containers ls -q 'labels."io.cri-containerd.kind"' 2>/dev/null)" ] || break
  done
  ! timeout 20 ctr -n k8s.io tasks ls 2>/dev/null | grep -q RUNNING || { echo 'Some containers would not stop. A reboot ends them.'; exit 1; }
  for id in $(timeout 20 ctr -n k8s.io containers ls -q 'labels."io.cri-containerd.kind"' 2>/dev/null); do 
  for name in $(ctr -n k8s.io containers info "$id" | grep -Eo '/netns/cni-[0-9a-f-]+' | cut -d / -f 3); do ip netns del "$name" || true; done
  ctr -n k8s.io tasks rm -f "$id" 2>/dev/null || true; ctr -n k8s.io containers rm "$id" || true; done

  root=$(readlink -f /var/lib/kubelet)
  cut -d ' ' -f 2 /proc/self/mounts | sed 's/\\0/\\00/g' | sort -r | while read -r escaped; do
    path=$(printf %b "$escaped")
    case $path in "$root"/pods/* | "$root"/plugins/*) timeout 20 umount "$path" || umount -l "$path" || true ;; esac
  done
for entry in '/var/lib/pulumi-kubeadm/files'/*.entry; do
  [ -e "$entry" ] || continue
  stem=${entry%.entry}; path=$(cut -d ' ' -f 2- "$entry"); if [ -e "$stem.original" ] || [ -L "$stem.original" ]; then mv -fT "$stem.original" "$path"; else rm -f "$path"; fi; rm "$stem.entry"
done
unshare -m sh -ec 'view=$(mktemp -d /run/pulumi-kubeadm.XXXXXX)
    for dir; do
      [ -d "$dir" ] || continue
      mount --bind "$dir" "$view"
      find "$view" -mindepth 1 ! -path "$view/lost+found" ! -path "$view/lost+found/*" -delete 2>/dev/null || true
      umount "$view"
    done
    rmdir "$view"' sh '/etc/kubernetes/manifests' '/etc/kubernetes/pki' '/etc/kubernetes/tmp' '/var/lib/kubelet' '/var/lib/cni' '/var/log/pods' '/var/log/containers' '/etc/pulumi-kubeadm/patches'
[ ! -e '/var/lib/pulumi-kubeadm'/ran-etcd ] || { unshare -m sh -ec 'view=$(mktemp -d /run/pulumi-kubeadm.XXXXXX)
    for dir; do
      [ -d "$dir" ] || continue
      mount --bind "$dir" "$view"
      find "$view" -mindepth 1 ! -path "$view/lost+found" ! -path "$view/lost+found/*" -delete 2>/dev/null || true
      umount "$view"
    done
    rmdir "$view"' sh '/var/lib/etcd'; rm '/var/lib/pulumi-kubeadm'/ran-etcd; }
[ ! -e '/etc/systemd/system/pulumi-kubeadm-haproxy.service' ] || { systemctl -q disable --now --no-reload 'pulumi-kubeadm-haproxy'; rm '/etc/systemd/system/pulumi-kubeadm-haproxy.service'; systemctl daemon-reload; }
rm -f '/etc/pulumi-kubeadm/haproxy.cfg'
[ ! -e '/var/lib/pulumi-kubeadm/network-files' ] || while IFS= read -r line; do rm -f '/etc/cni/net.d'/"$line"; done <'/var/lib/pulumi-kubeadm/network-files'
[ ! -e '/etc/systemd/system/pulumi-kubeadm-routes.service' ] || { systemctl -q disable --now --no-reload 'pulumi-kubeadm-routes'; rm '/etc/systemd/system/pulumi-kubeadm-routes.service'; systemctl daemon-reload; }; rm -f '/etc/pulumi-kubeadm/routes.sh'
[ ! -e '/etc/systemd/system/pulumi-kubeadm-network.service' ] || { systemctl -q disable --now --no-reload 'pulumi-kubeadm-network'; rm '/etc/systemd/system/pulumi-kubeadm-network.service'; systemctl daemon-reload; }
[ ! -e /sys/class/net/'kubeadm-vx' ] || ip link del 'kubeadm-vx'
ip -4 route flush proto 107 2>/dev/null || true
{ 'iptables' -w -t 'nat' -D 'POSTROUTING' -j 'PULUMI-KUBEADM'; 'iptables' -w -t 'nat' -F 'PULUMI-KUBEADM'; 'iptables' -w -t 'nat' -X 'PULUMI-KUBEADM'; } 2>/dev/null || true
{ 'iptables' -w -t 'filter' -D 'FORWARD' -j 'PULUMI-KUBEADM'; 'iptables' -w -t 'filter' -F 'PULUMI-KUBEADM'; 'iptables' -w -t 'filter' -X 'PULUMI-KUBEADM'; } 2>/dev/null || true
ip -6 route flush proto 107 2>/dev/null || true
{ 'ip6tables' -w -t 'nat' -D 'POSTROUTING' -j 'PULUMI-KUBEADM'; 'ip6tables' -w -t 'nat' -F 'PULUMI-KUBEADM'; 'ip6tables' -w -t 'nat' -X 'PULUMI-KUBEADM'; } 2>/dev/null || true
{ 'ip6tables' -w -t 'filter' -D 'FORWARD' -j 'PULUMI-KUBEADM'; 'ip6tables' -w -t 'filter' -F 'PULUMI-KUBEADM'; 'ip6tables' -w -t 'filter' -X 'PULUMI-KUBEADM'; } 2>/dev/null || true
[ ! -e '/var/lib/pulumi-kubeadm/network-bridges' ] || while IFS= read -r line; do [ ! -e /sys/class/net/"$line" ] || ip link del dev "$line"; done <'/var/lib/pulumi-kubeadm/network-bridges'
rm -f '/etc/pulumi-kubeadm/network.sh' '/var/lib/pulumi-kubeadm/network-files' '/var/lib/pulumi-kubeadm/network-bridges' '/var/lib/pulumi-kubeadm/network-ranges'

  for tool in iptables ip6tables; do
    rules=$($tool-save 2>/dev/null) || continue
    ! printf '%s\n' "$rules" | grep -Eq 'KUBE-|CNI-|PULUMI-KUBEADM|FLANNEL-|cali[-:]' || printf '%s\n' "$rules" | grep -Ev 'KUBE-|CNI-|PULUMI-KUBEADM|FLANNEL-|cali[-:]' | $tool-restore
  done
  for family in ip ip6; do nft delete table $family kube-proxy 2>/dev/null || true; done
  ip link del kube-ipvs0 2>/dev/null || true
rm -f '/etc/kubernetes/admin.conf' '/etc/kubernetes/super-admin.conf' '/etc/kubernetes/kubelet.conf' '/etc/kubernetes/bootstrap-kubelet.conf' '/etc/kubernetes/controller-manager.conf' '/etc/kubernetes/scheduler.conf' '/etc/systemd/system/kubelet.service.d/20-pulumi-kubeadm.conf' '/etc/pulumi-kubeadm/check-membership.sh' '/var/lib/pulumi-kubeadm/node-uid' '/var/lib/pulumi-kubeadm/after-join'
rm -rf '/var/lib/pulumi-kubeadm/undo' '/var/lib/pulumi-kubeadm/kubelet-config.yaml' '/var/lib/pulumi-kubeadm/pods.json' '/var/lib/pulumi-kubeadm/kubelet-inherited.json' '/var/lib/pulumi-kubeadm/restart-pods'
systemctl daemon-reload; sync -f '/etc/pulumi-kubeadm' /var/lib; rm '/var/lib/pulumi-kubeadm/incomplete'
for file in '/etc/cni/net.d'/*; do
      [ -f "$file" ] && ! printf '%s\n'  | grep -qxF -- "${file##*/}" || continue
      for link in 'cni0' 'flannel.1' 'vxlan.calico'; do ip link del "$link" 2>/dev/null || true; done
      rm -f "$file"
    done
[ ! -e '/etc/systemd/system/pulumi-kubeadm-host.service' ] || { systemctl -q disable --now --no-reload 'pulumi-kubeadm-host'; rm '/etc/systemd/system/pulumi-kubeadm-host.service'; systemctl daemon-reload; }
if ! [ "$(grep ' # pulumi-kubeadm$' /etc/hosts)" = '' ]; then
  others=$(grep -v ' # pulumi-kubeadm$' /etc/hosts || true)
  printf '%s\n'  "$others" >/etc/hosts
fi
rm -f '/etc/sysctl.d/99-zz-pulumi-kubeadm.conf' '/etc/pulumi-kubeadm/host.sh' '/etc/systemd/networkd.conf.d/50-pulumi-kubeadm.conf' '/etc/NetworkManager/conf.d/50-pulumi-kubeadm.conf'
if [ -e '/etc/pulumi-kubeadm/proxy.env' ] || [ -e '/etc/systemd/system/containerd.service.d/20-pulumi-kubeadm-proxy.conf' ]; then rm -f '/etc/systemd/system/containerd.service.d/20-pulumi-kubeadm-proxy.conf' '/etc/pulumi-kubeadm/proxy.env'; systemctl daemon-reload; if systemctl -q is-active 'containerd'; then systemctl 'restart' 'containerd' 2>/dev/null || { journalctl -u 'containerd' -n 8 -o cat --no-pager >&2; false; }; fi; fi
if [ -e '/etc/pulumi-kubeadm/trusted-cas.pem' ]; then dir=/etc/pki/ca-trust/source/anchors; tool=update-ca-trust
    [ -d $dir ] || { dir=/usr/local/share/ca-certificates; tool='update-ca-certificates --fresh'; }
    mkdir -p $dir; rm -f $dir/pulumi-kubeadm-*.crt
! command -v ${tool% *} >/dev/null || $tool >/dev/null
if systemctl -q is-active 'containerd'; then systemctl 'restart' 'containerd' 2>/dev/null || { journalctl -u 'containerd' -n 8 -o cat --no-pager >&2; false; }; fi; rm '/etc/pulumi-kubeadm/trusted-cas.pem'; fi
rm -f '/etc/pulumi-kubeadm/clean.sh' '/var/lib/pulumi-kubeadm/record.json'; [ ! -d '/var/lib/pulumi-kubeadm' ] || find '/var/lib/pulumi-kubeadm' -mindepth 1 -maxdepth 1 ! -path '/var/lib/pulumi-kubeadm/snapshots' -exec rm -rf --one-file-system {} +
  rmdir '/var/lib/pulumi-kubeadm/snapshots' 2>/dev/null || true; rmdir '/var/lib/pulumi-kubeadm' 2>/dev/null || true
