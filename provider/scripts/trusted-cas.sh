# Keeps `install.trustedCAs` in the machine's own certificate store.
. ./systemd.sh

# store_trusted_cas PEM...
# Replaces the certificates that an earlier call stored. Debian wants one file for each.
store_trusted_cas() (
  dir=/etc/pki/ca-trust/source/anchors
  [ -d "$dir" ] || dir=/usr/local/share/ca-certificates
  mkdir -p "$dir"
  rm -f "$dir"/pulumi-kubeadm-*.crt
  index=0
  for pem; do
    printf '%s\n' "$pem" >"$dir/pulumi-kubeadm-$index.crt"
    index=$((index + 1))
  done
  case $dir in
    */anchors) set -- update-ca-trust ;;
    *) set -- update-ca-certificates --fresh ;;
  esac
  # Where the tool is missing, installing its package later picks the files up.
  ! command -v "$1" >/dev/null || "$@" >/dev/null
  # containerd reads the store only as it starts.
  restart_if_running containerd
)
