set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /; umask 077; mkdir -p '/var/lib/pulumi-kubeadm/backup'; exec 9>'/var/lib/pulumi-kubeadm/backup'/lock; flock 9
tidy() { rm -rf --one-file-system '/var/lib/pulumi-kubeadm/backup/work'; rm -f '/var/backups/it'\''s/.75084d71-h1.partial'; }; trap tidy EXIT; trap 'exit 143' TERM
tidy; mkdir -p '/var/lib/pulumi-kubeadm/backup/work' '/var/backups/it'\''s'; cd '/var/lib/pulumi-kubeadm/backup/work'; now=$(date +%s); image=$(sed -nE 's/^[ -]*image: *"?([^" ]+).*/\1/p' '/etc/kubernetes/manifests/etcd.yaml' | head -n 1)

  in_etcd_image() {
    ctr -n k8s.io run --rm --net-host '--mount' 'type=bind,src=/etc/kubernetes/pki/etcd,dst=/etc/kubernetes/pki/etcd,options=rbind:rw' '--mount' 'type=bind,src=/var/lib/pulumi-kubeadm/backup/work,dst=/var/lib/pulumi-kubeadm/backup/work,options=rbind:rw' "$image" "pulumi-kubeadm-$$-$(date +%s%N)" "$@" </dev/null
  }
  # Images of 3.5 may lack etcdutl, and from 3.6 etcdctl cannot do its work.
  etcd_utility() {
    if in_etcd_image etcdctl version | grep -q 'etcdctl version: 3\.5\.'; then in_etcd_image etcdctl "$@"; else in_etcd_image etcdutl "$@"; fi
  }
size=$(du -sm "$(sed -nE 's/^[ -]*"?--data-dir=([^"]+).*/\1/p' '/etc/kubernetes/manifests/etcd.yaml' | tail -n 1)/member/snap" 2>/dev/null | cut -f 1)
  [ "$(df -m --output=avail . | tail -n 1)" -ge $((${size:-0} * 2 + 256)) ] || { printf '%s\n' '/var/lib/pulumi-kubeadm/backup has no room for two copies of etcd'\''s data.' >&2; exit 1; }

  curl -q -sS --noproxy '*' -m 4 --connect-timeout 2 --cacert '/etc/kubernetes/pki/etcd'/ca.crt --cert '/etc/kubernetes/pki/etcd'/healthcheck-client.crt --key '/etc/kubernetes/pki/etcd'/healthcheck-client.key 'https://10.213.0.11:2379/health' | grep -q '"health":"true"' || { printf '%s\n' 'This etcd member is down, or has no quorum.' >&2; exit 1; }
  pki='/etc/kubernetes/pki'/etcd
  in_etcd_image etcdctl --endpoints 'https://10.213.0.11:2379' --cacert $pki/ca.crt --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key snapshot save '/var/lib/pulumi-kubeadm/backup/work'/'etcd.db'
  [ "$(head -c -32 'etcd.db' | sha256sum | cut -c 1-64)" = "$(tail -c 32 'etcd.db' | od -An -v -tx1 | tr -d ' \n')" ] || { printf '%s\n' 'The snapshot does not match its hash.' >&2; exit 1; }
  revision=$(etcd_utility snapshot status '/var/lib/pulumi-kubeadm/backup/work'/'etcd.db' -w json | sed -nE 's/.*"revision":([0-9]+).*/\1/p')
  [ -n "$revision" ] || { printf '%s\n' 'etcd cannot read the snapshot.' >&2; exit 1; }
cp -rL '/etc/kubernetes/pki' pki; cp '/var/lib/pulumi-kubeadm/pods.json' 'pods.json'

  path=$(sed -nE 's/^[ -]*"?--encryption-provider-config=([^"]+).*/\1/p' '/etc/kubernetes/manifests/kube-apiserver.yaml' | tail -n 1)
  if [ -n "$path" ]; then
    pid=$(grep -lsx kube-apiserver /proc/[0-9]*/comm | cut -d / -f 3 | head -n 1)
    cp /proc/"$pid"/root"$path" 'encryption.yaml' 2>/dev/null || cp "$path" 'encryption.yaml'
  fi

  files=$(find . -type f | cut -c 3- | grep -E '^([A-Za-z0-9_][A-Za-z0-9_.@+-]*/)*[A-Za-z0-9_][A-Za-z0-9_.@+-]*$' | sort)
  version=$(sed -nE 's/^[ -]*image: *"?([^" ]+).*/\1/p' '/etc/kubernetes/manifests/kube-apiserver.yaml' | head -n 1 | sed -E 's/@.*//; s/.*:v?//')
  printf '{\n  "format": %s,\n  "clusterId": "%s",\n  "nodeName": "%s",\n  "createdAt": "%s",\n  "kubernetesVersion": "%s",\n  "etcdImageTag": "%s",\n  "revision": %s,\n  "sha256": {\n%s\n  }\n}\n' \
    1 'sha256:75084d71388bdde222c9a55cbd857bf07fbf6871e18d49e1af6848a3a7fcc7e3' 'h1' "$(date -u -d @$now +%FT%TZ)" "$version" "${image##*:}" "$revision" \
    "$(sha256sum $files | sed -E 's/(\S+)  (.*)/    "\2": "\1",/; $s/,$//')" >'manifest.json'
tar -czf .archive 'manifest.json' $files; gzip -t .archive; archive='/var/backups/it'\''s'/'75084d71-h1'-$(date -u -d @$now +%Y%m%dT%H%M%SZ).tar.gz
mv -T .archive '/var/backups/it'\''s/.75084d71-h1.partial'; sync '/var/backups/it'\''s/.75084d71-h1.partial'; mv -T '/var/backups/it'\''s/.75084d71-h1.partial' "$archive"; sync '/var/backups/it'\''s'; echo "Saved $archive"
printf '%s\n' 'cp -t /mnt "$1"' >upload
    (if [ -e '/etc/pulumi-kubeadm/proxy.env' ]; then set -a; . '/etc/pulumi-kubeadm/proxy.env'; set +a; fi; cd /; export HOME=/root ARCHIVE="$archive"; exec sh -e '/var/lib/pulumi-kubeadm/backup/work'/upload "$archive" 9>&-) || { printf '%s\n' 'The upload failed. The archive is kept.' >&2; exit 1; }
cd '/var/backups/it'\''s'; ls | grep -Ex '75084d71-h1-[0-9]{8}T[0-9]{6}Z\.tar\.gz' | grep -vxF "${archive##*/}" | sort -r | tail -n +3 | xargs -r rm
touch '/var/lib/pulumi-kubeadm/backup/succeeded'
