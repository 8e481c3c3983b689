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
