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

# Tells a folder on the root disk from one whose mount is absent.

seen_mounts=/var/lib/pulumi-kubeadm/backup/mounts

# is_meant_as_mount FOLDER
is_meant_as_mount() {
  grep -qsxF -- "$1" "$seen_mounts" || findmnt --fstab -M "$1" >/dev/null ||
    [ -n "$(systemctl show -p FragmentPath --value -- "$(systemd-escape -p --suffix=mount "$1")" 2>/dev/null)" ]
}

# mount_holding FOLDER
# Prints the mount point that holds the folder, and remembers it. If one that should hold it is absent, prints that and fails.
mount_holding() (
  path=$(realpath -m "$1")
  until mountpoint -q "$path" || [ "$path" = / ]; do
    ! is_meant_as_mount "$path" || { printf '%s\n' "$path"; exit 1; }
    path=$(dirname "$path")
  done
  grep -qsxF -- "$path" "$seen_mounts" || printf '%s\n' "$path" >>"$seen_mounts"
  printf '%s\n' "$path"
)

# Reaches an S3 store with rclone, which takes its settings from the environment and so shows none in a command line.
# Takes the variables s3_bucket, s3_access_key_id and s3_secret_access_key, and perhaps s3_prefix, s3_endpoint and s3_region.

use_proxy() {
  [ -e /etc/pulumi-kubeadm/proxy.env ] || return 0
  set -a
  # shellcheck source=/dev/null
  . /etc/pulumi-kubeadm/proxy.env
  set +a
}

# in_store NAME
in_store() {
  printf ':s3:%s/%s%s' "${s3_bucket:?}" "${s3_prefix:+$s3_prefix/}" "$1"
}

# with_store RCLONE_ARGUMENT...
with_store() (
  use_proxy
  provider=${s3_endpoint:+Other}
  export RCLONE_S3_PROVIDER="${provider:-AWS}" RCLONE_S3_ENDPOINT="${s3_endpoint-}" RCLONE_S3_REGION="${s3_region-}"
  export RCLONE_S3_ACCESS_KEY_ID="${s3_access_key_id:?}" RCLONE_S3_SECRET_ACCESS_KEY="${s3_secret_access_key:?}"
  HOME=/root rclone -q --config /dev/null --s3-no-check-bucket --contimeout 15s --timeout 2m --retries 1 --low-level-retries 2 "$@"
)

list_store() {
  with_store lsf --files-only "$(in_store '')"
}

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

# An API server that emulates a release writes the data of that one, and not of its image.
kubernetes_version() {
  grep -A 1 PULUMI_KUBEADM_EMULATED /etc/kubernetes/manifests/kube-apiserver.yaml | grep -Eo '1\.[0-9]+\.[0-9a-z.-]+' ||
    image_of kube-apiserver | sed -E 's/@.*//; s/.*:v?//'
}

# flag_of STATIC_POD FLAG
flag_of() {
  sed -nE 's/^[ -]*"?--'"$2"'=([^"]+).*/\1/p' "/etc/kubernetes/manifests/$1.yaml" | tail -n 1
}

has_etcd_pod() { [ -e /etc/kubernetes/manifests/etcd.yaml ]; }

# /mnt and /media are for mounts, so a first archive there on the root disk is taken for a mistake too.
check_is_mounted() (
  mount=$(mount_holding "${directory:?}") ||
    fail "$mount is not mounted. Mount it. If it is gone for good, take it out of /etc/fstab and $seen_mounts."
  case $mount:$directory in /:/mnt | /:/mnt/* | /:/media | /:/media/*)
    ls "$directory/${stem:?}"-*.tar.gz >/dev/null 2>&1 ||
      fail "$directory is on the root disk. Mount its disk, or give backup.directory a folder outside /mnt and /media."
    ;;
  esac
)

# check_room FOLDER BYTES
# A kubelet evicts pods once less than 15% of its disk is free. A disk that is past that already, or another one, keeps 20 GiB.
check_room() (
  [ "$(stat -Lc %d "$1")" = "$(stat -Lc %d /var/lib/kubelet)" ] && is_kubelets=1 || is_kubelets=0
  df -B1 --output=size,avail "$1" | tail -n 1 | awk -v needed="$2" -v is_kubelets="$is_kubelets" '{
    spare = $1 * 0.15; most = 20 * 2 ^ 30
    exit $2 - needed < (spare < most || (is_kubelets && $2 >= spare) ? spare : most) }' ||
    fail "No space left for a backup in $1: it needs $(($2 / 1048576 + 1)) MiB, and keeps 15% of the disk or 20 GiB free."
)

# ask_etcd PATH CURL_FLAG...
ask_etcd() (
  path=$1
  shift
  curl -q -sS --noproxy '*' -m 30 --connect-timeout 10 --cacert "$ca" --cert "$cert" --key "$key" "$@" "$etcd_url$path"
)

# status_field NAME
status_field() {
  ask_etcd /v3/maintenance/status -d '{}' | sed -nE 's/.*"'"$1"'": ?"?([0-9.]+).*/\1/p'
}

# Sets etcd_url and the files of a client. An external etcd is reached as the API server reaches it.
find_etcd() {
  urls=$etcd_url ca=$etcd_pki/ca.crt cert=$etcd_pki/healthcheck-client.crt key=$etcd_pki/healthcheck-client.key
  if ! has_etcd_pod; then
    urls=$(flag_of kube-apiserver etcd-servers | tr , ' ') ca=$(flag_of kube-apiserver etcd-cafile)
    cert=$(flag_of kube-apiserver etcd-certfile) key=$(flag_of kube-apiserver etcd-keyfile)
  fi
  for etcd_url in $urls; do
    etcd_url=${etcd_url%/}
    ! ask_etcd /health | grep -q '"health":"true"' || return 0
  done
  fail "etcd is down, or has no quorum${urls:+, at $urls}."
}

# The machine of an external etcd's client has no etcdctl, so there the snapshot comes through etcd's gateway.
save_snapshot() {
  if has_etcd_pod; then
    in_etcd_image "$(image_of etcd)" "$etcd_pki" "$work_dir" \
      etcdctl --endpoints "$etcd_url" --cacert "$ca" --cert "$cert" --key "$key" snapshot save "$work_dir/etcd.db"
  else
    ask_etcd /v3/maintenance/snapshot -f -m 3600 -d '{}' | awk -F '"blob": ?"' 'NF > 1 { sub(/".*/, "", $2); print $2 }' | base64 -d >etcd.db
  fi
  # etcd ends a snapshot with its hash.
  [ "$(head -c -32 etcd.db | sha256sum | cut -c 1-64)" = "$(tail -c 32 etcd.db | od -An -v -tx1 | tr -d ' \n')" ] ||
    fail 'The snapshot does not match its hash.'
}

# A backup must not depend on a pull. Where there is no etcdutl, the member's revision of a moment later serves.
snapshot_revision() {
  if has_etcd_pod && [ "$(etcd_tag)" != 3.6.4-0 ]; then
    etcd_utility "$(image_of etcd)" "$etcd_pki" "$work_dir" snapshot status "$work_dir/etcd.db" -w json |
      sed -nE 's/.*"revision":"?([0-9]+).*/\1/p'
  else
    status_field revision
  fi
}

etcd_tag() {
  if has_etcd_pod; then image_of etcd | sed 's/.*://'; else status_field version; fi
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
  "kubernetesVersion": "$(kubernetes_version)",
  "etcdImageTag": "$(etcd_tag)",
  "revision": $revision,
  "sha256": {
$sums
  }
}
JSON
  printf '%s\n' manifest.json "$files" | tar -czf .archive -T -
  gzip -t .archive
)

# run_upload FILE
# The command may hold a secret, so it goes through a file. It does not inherit the lock.
run_upload() (
  printf '%s\n' "$upload" >"$work_dir/upload"
  use_proxy
  cd / || exit
  HOME=/root ARCHIVE=$1 bash --posix -e -o pipefail "$work_dir/upload" "$1" 9>&-
)

# expired KEEP
# Reads names, and prints this node's archives but for the newest KEEP and the last of each of KEEP days. One that a wrong
# clock has dated later than $now neither counts nor goes.
expired() {
  sort -r | awk -v stem="$stem-" -v keep="$1" -v now="$now" '
    { time = substr($0, length(stem) + 1) }
    index($0, stem) != 1 || time !~ /^[0-9]+T[0-9]+Z\.tar\.gz(\.age)?$/ || substr(time, 1, 16) > now { next }
    times[substr(time, 1, 16)]++ { next }
    { is_daily = !days[substr(time, 1, 8)]++ && ++day_count <= keep }
    ++count > keep && !is_daily'
}

# prune FOLDER KEEP
prune() {
  for name in $(find "$1/" -maxdepth 1 -printf '%f\n' | expired "$2"); do rm "$1/$name"; done
}

# send_to_store FILE
send_to_store() (
  with_store copyto "$1" "$(in_store "${1##*/}")" && list_store >stored || exit
  for name in $(expired "${s3_keep:-$keep}" <stored); do with_store deletefile "$(in_store "$name")" || exit; done
)

# Each place gets its try, whatever becomes of the other.
send_off() (
  copy=$archive failure=
  if [ -n "${recipients-}" ]; then
    copy=$work_dir/${archive##*/}.age
    printf '%s\n' "$recipients" | tr ' ' '\n' | age -R - -o "$copy" "$archive" || fail 'The encryption failed. The archive is kept.'
  fi
  [ -z "${s3_bucket-}" ] || send_to_store "$copy" || failure="The store $s3_bucket failed."
  [ -z "$upload" ] || run_upload "$copy" || failure="${failure:+$failure }The upload failed."
  [ -z "$failure" ] || fail "$failure The archive is kept."
)

# The archive from before an upgrade must outlast the scheduled ones.
keep_copy() {
  mkdir -p "$copy_directory"
  check_room "$copy_directory" "$(stat -c %s "$archive")"
  cp "$archive" .archive
  sync .archive
  mv -T .archive "$copy_directory/${archive##*/}"
  prune "$copy_directory" "${copy_keep:?}"
}

# Takes these variables:
#   directory, keep, upload          as in the program's `backup`; upload may be empty
#   recipients, s3_keep              perhaps, and with them those of offsite.sh
#   copy_directory, copy_keep        perhaps: a second folder for this archive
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
  check_is_mounted
  rm -f "$draft"
  mkdir -p "$work_dir" "$directory"
  cd "$work_dir" || exit
  seconds=$(date +%s)
  now=$(date -u -d "@$seconds" +%Y%m%dT%H%M%SZ)

  find_etcd
  # A lower `keep` makes room.
  prune "$directory" "$keep"
  size=$(status_field dbSize)
  check_room "$state_dir" $((${size:-0} * 2))
  save_snapshot
  cp -rL /etc/kubernetes/pki pki
  cp /var/lib/pulumi-kubeadm/pods.json pods.json
  copy_encryption_config
  write_archive "$cluster_id" "$node_name" "$seconds"
  rm etcd.db

  archive=$directory/$stem-$now.tar.gz
  check_room "$directory" "$(stat -c %s .archive)"
  mv -T .archive "$draft"
  sync "$draft"
  mv -T "$draft" "$archive"
  sync "$directory"
  echo "Saved $archive"
  # Pruning waits for no upload, or an outage of the store would fill the disk.
  prune "$directory" "$keep"
  [ -z "${copy_directory-}" ] || keep_copy
  [ -z "$upload${s3_bucket-}" ] || send_off
  touch "$state_dir/succeeded"
}
directory='/var/backups/it'\''s'
keep=3
upload='cp -t /mnt "$1"'
cluster_id='sha256:75084d71388bdde222c9a55cbd857bf07fbf6871e18d49e1af6848a3a7fcc7e3' node_name='h1'
etcd_url='https://10.213.0.11:2379' stem='75084d71-h1'
take_backup
# sha256 of the lines above: 35f77a8c474be4300b15f544c53f03303a972b260fd8e56674c4118dcfa7ca8b
