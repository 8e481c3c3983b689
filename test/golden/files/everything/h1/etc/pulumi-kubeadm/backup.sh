set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
# Backs up etcd and the cluster's keys on a control plane. The script reads the cluster's facts as it runs, so it stays
# right without a Pulumi run.

# Runs etcd's own tools from its image, so that they always match the server.

# The ctr of containerd 2.4.0 splits --mount at its commas, and takes the command's flags for its own.
ctr_cannot_run() { ctr --version | grep -Eq ' v?2\.4\.0([^0-9]|$)'; }

# with_programs_of IMAGE COMMAND...
# Runs the command on the machine itself, with the image's programs first on PATH. etcd's need no library.
with_programs_of() (
  root=$(mktemp -d /run/pulumi-kubeadm-image.XXXXXX)
  trap 'ctr -n k8s.io images unmount --rm "$root" >/dev/null; rmdir "$root"' EXIT
  trap 'exit 1' INT TERM
  ctr -n k8s.io images mount "$1" "$root" >/dev/null || exit
  shift
  PATH=$root/usr/local/bin:$root/usr/bin:$PATH
  "$@" </dev/null
)

# bind_mount FOLDER
# Prints a value for ctr's --mount, which is a line of CSV.
bind_mount() (
  folder=$(printf %s "$1" | sed 's/"/""/g')
  printf 'type=bind,"src=%s","dst=%s",options=rbind:rw' "$folder" "$folder"
)

# in_etcd_image IMAGE FOLDER FOLDER COMMAND...
# The command sees both folders at their own paths.
in_etcd_image() (
  image=$1 first=$2 second=$3
  shift 3
  # ctr knows an image of Docker Hub only by its full name.
  case ${image%%/*} in *[.:]* | localhost) ;; *) image=docker.io/$image ;; esac
  if ctr_cannot_run; then
    with_programs_of "$image" "$@"
  else
    ctr -n k8s.io run --rm --net-host --mount "$(bind_mount "$first")" --mount "$(bind_mount "$second")" \
      "$image" "pulumi-kubeadm-$$-$(date +%s%N)" "$@" </dev/null
  fi
)

# pull_if_missing IMAGE
# The ctr of containerd 1.6 lacks --local, and always pulls that way.
pull_if_missing() (
  pull() { ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d "$@" >/dev/null; }
  ctr -n k8s.io images ls -q | grep -qF "$1" || pull --local "$1" || pull "$1"
)

# etcd_utility IMAGE FOLDER FOLDER ARGUMENT...
# Images of etcd 3.5 may lack etcdutl, and from 3.6 on etcdctl cannot do etcdutl's work.
etcd_utility() (
  image=$1 first=$2 second=$3 tool=etcdutl
  shift 3
  # A machine that restores an adopted cluster learns only from the backup which image that cluster runs.
  pull_if_missing "$image" || exit
  if in_etcd_image "$image" "$first" "$second" etcdctl version | grep -q 'etcdctl version: 3\.5\.'; then tool=etcdctl; fi
  # The image of Kubernetes 1.34.0 and 1.34.1 has neither. The next one's etcdutl reads the same data.
  case $image in *:3.6.4-0)
    image=${image%:*}:3.6.5-0
    pull_if_missing "$image" ||
      { echo "etcd's image 3.6.4-0 lacks etcdutl, and $image cannot be pulled. Set etcd.imageTag to that." >&2; exit 1; }
  esac
  in_etcd_image "$image" "$first" "$second" "$tool" "$@"
)

state_dir=/var/lib/pulumi-kubeadm/backup
work_dir=$state_dir/work
etcd_pki=/etc/kubernetes/pki/etcd

fail() {
  printf '%s\n' "$1" >&2
  exit 1
}

# image_of STATIC_POD
image_of() {
  sed -nE 's/^[ -]*image: *"?([^" ]+).*/\1/p' "/etc/kubernetes/manifests/$1.yaml" | head -n 1
}

# flag_of STATIC_POD FLAG
flag_of() {
  sed -nE 's/^[ -]*"?--'"$2"'=([^"]+).*/\1/p' "/etc/kubernetes/manifests/$1.yaml" | tail -n 1
}

# The archive is put together on a disk that etcd may be using too, so it must not fill that disk.
check_room() (
  spare_mib=256
  size=$(du -sm "$(flag_of etcd data-dir)/member/snap" 2>/dev/null | cut -f 1)
  [ "$(df -B1M --output=avail . | tail -n 1)" -ge $((${size:-0} * 2 + spare_mib)) ] ||
    fail "$state_dir has no room for two copies of etcd's data."
)

# save_snapshot ETCD_URL
save_snapshot() (
  url=$1
  set -- --cacert "$etcd_pki/ca.crt" --cert "$etcd_pki/healthcheck-client.crt" --key "$etcd_pki/healthcheck-client.key"
  curl -q -sS --noproxy '*' -m 30 --connect-timeout 10 "$@" "$url/health" | grep -q '"health":"true"' ||
    fail 'This etcd member is down, or has no quorum.'
  in_etcd_image "$(image_of etcd)" "$etcd_pki" "$work_dir" etcdctl --endpoints "$url" "$@" snapshot save "$work_dir/etcd.db"
  # etcd ends a snapshot with its hash.
  [ "$(head -c -32 etcd.db | sha256sum | cut -c 1-64)" = "$(tail -c 32 etcd.db | od -An -v -tx1 | tr -d ' \n')" ] ||
    fail 'The snapshot does not match its hash.'
)

# A backup must not depend on a pull. Where the image lacks etcdutl, the member's revision of a moment later serves.
snapshot_revision() {
  case $(image_of etcd) in
    *:3.6.4-0) curl -q -sS --noproxy '*' -m 30 --cacert "$etcd_pki/ca.crt" --cert "$etcd_pki/healthcheck-client.crt" \
      --key "$etcd_pki/healthcheck-client.key" "${etcd_url:?}/v3/maintenance/status" -d '{}' ;;
    *) etcd_utility "$(image_of etcd)" "$etcd_pki" "$work_dir" snapshot status "$work_dir/etcd.db" -w json ;;
  esac | sed -nE 's/.*"revision":"?([0-9]+).*/\1/p'
}

# The file is read as the API server sees it, since a volume may mount it from another path.
copy_encryption_config() (
  path=$(flag_of kube-apiserver encryption-provider-config)
  [ -n "$path" ] || return 0
  pid=$(grep -lsx kube-apiserver /proc/[0-9]*/comm | cut -d / -f 3 | head -n 1)
  cp "/proc/$pid/root$path" encryption.yaml 2>/dev/null || cp "$path" encryption.yaml
)

# A restore refuses an archive with any other kind of name.
archived_files() {
  find . -type f | cut -c 3- | grep -E '^([A-Za-z0-9_][A-Za-z0-9_.@+-]*/)*[A-Za-z0-9_][A-Za-z0-9_.@+-]*$' | sort
}

# write_archive CLUSTER_ID NODE_NAME EPOCH_SECONDS
write_archive() (
  revision=$(snapshot_revision)
  [ -n "$revision" ] || fail 'etcd cannot read the snapshot.'
  files=$(archived_files)
  sums=$(printf '%s\n' "$files" | xargs sha256sum | sed -E 's/(\S+)  (.*)/    "\2": "\1",/; $s/,$//')
  cat >manifest.json <<JSON
{
  "format": 1,
  "clusterId": "$1",
  "nodeName": "$2",
  "createdAt": "$(date -u -d "@$3" +%FT%TZ)",
  "kubernetesVersion": "$(image_of kube-apiserver | sed -E 's/@.*//; s/.*:v?//')",
  "etcdImageTag": "$(image_of etcd | sed 's/.*://')",
  "revision": $revision,
  "sha256": {
$sums
  }
}
JSON
  printf '%s\n' manifest.json "$files" | tar -czf .archive -T -
  gzip -t .archive
)

# run_upload COMMAND ARCHIVE
# The command may hold a secret, so it goes through a file. It does not inherit the lock.
run_upload() (
  printf '%s\n' "$1" >"$work_dir/upload"
  if [ -e /etc/pulumi-kubeadm/proxy.env ]; then
    set -a
    # shellcheck source=/dev/null
    . /etc/pulumi-kubeadm/proxy.env
    set +a
  fi
  cd / || exit
  HOME=/root ARCHIVE=$2 sh -e "$work_dir/upload" "$2" 9>&- || fail 'The upload failed. The archive is kept.'
)

# prune NEWEST_ARCHIVE STEM KEEP
# The newest archive stays even if the clock has gone back.
prune() (
  six='[0-9][0-9][0-9][0-9][0-9][0-9]'
  cd "${1%/*}/" || exit
  find . -maxdepth 1 -name "$2-${six}[0-9][0-9]T${six}Z.tar.gz" ! -name "${1##*/}" | sort -r | tail -n "+$3" | xargs -r rm
)

# Takes these variables:
#   directory, keep, upload          as in the program's `backup`; upload may be empty
#   cluster_id, node_name, etcd_url  of this control plane
#   stem                             the start of an archive's name
take_backup() {
  : "${directory:?}" "${keep:?}" "${upload?}" "${cluster_id:?}" "${node_name:?}" "${etcd_url:?}" "${stem:?}"
  umask 077
  mkdir -p "$state_dir"
  exec 9>"$state_dir/lock"
  flock 9
  draft=$directory/.$stem.partial
  trap 'rm -rf --one-file-system "$work_dir"; rm -f "$draft"' EXIT
  trap 'exit 143' TERM
  rm -rf --one-file-system "$work_dir"
  rm -f "$draft"
  mkdir -p "$work_dir" "$directory"
  cd "$work_dir" || exit
  now=$(date +%s)

  check_room
  save_snapshot "$etcd_url"
  cp -rL /etc/kubernetes/pki pki
  cp /var/lib/pulumi-kubeadm/pods.json pods.json
  copy_encryption_config
  write_archive "$cluster_id" "$node_name" "$now"

  archive=$directory/$stem-$(date -u -d "@$now" +%Y%m%dT%H%M%SZ).tar.gz
  mv -T .archive "$draft"
  sync "$draft"
  mv -T "$draft" "$archive"
  sync "$directory"
  echo "Saved $archive"
  [ -z "$upload" ] || run_upload "$upload" "$archive"
  prune "$archive" "$stem" "$keep"
  touch "$state_dir/succeeded"
}
directory='/var/backups/it'\''s'
keep=3
upload='cp -t /mnt "$1"'
cluster_id='sha256:75084d71388bdde222c9a55cbd857bf07fbf6871e18d49e1af6848a3a7fcc7e3' node_name='h1'
etcd_url='https://10.213.0.11:2379' stem='75084d71-h1'
take_backup
# sha256 of the lines above: 5de2f7e9d49e295379621178951e9eb867453a59e2c6ad585a141e6f7496da16
