# Runs the etcdctl of this control plane's etcd image on the machine itself, so that files and pipes work as usual.
. ./etcd-tools.sh

# is_given FLAG VARIABLE_VALUE ARGUMENT...
is_given() (
  flag=$1
  [ -z "$2" ] || exit 0
  shift 2
  for word; do case $word in "--$flag" | "--$flag="*) exit 0 ;; esac; done
  exit 1
)

# run_etcdctl ARGUMENT...
# etcdctl refuses a flag beside its variable, so a default goes in only where the caller has given neither.
run_etcdctl() {
  pki=/etc/kubernetes/pki/etcd manifest=/etc/kubernetes/manifests/etcd.yaml
  [ -r "$manifest" ] || { echo "Cannot read $manifest. Run this as root, on a control plane." >&2; exit 1; }
  image=$(sed -n 's/^[ -]*image: *"\{0,1\}\([^"]*\).*/\1/p' "$manifest" | head -n 1)
  case ${image%%/*} in *[.:]* | localhost) ;; *) image=docker.io/$image ;; esac
  own_url=$(sed -n 's/.*--advertise-client-urls=\([^," ]*\).*/\1/p' "$manifest")
  is_given cacert "${ETCDCTL_CACERT-}" "$@" || export ETCDCTL_CACERT="$pki/ca.crt"
  is_given cert "${ETCDCTL_CERT-}" "$@" || export ETCDCTL_CERT="$pki/healthcheck-client.crt"
  is_given key "${ETCDCTL_KEY-}" "$@" || export ETCDCTL_KEY="$pki/healthcheck-client.key"
  is_given endpoints "${ETCDCTL_ENDPOINTS-}" "$@" || export ETCDCTL_ENDPOINTS="$own_url"
  # The image's programs come first on PATH. One that lacks etcdctl would lead back here.
  # shellcheck disable=SC2016 # The inner shell expands these.
  with_programs_of "$image" sh -c '
    case $(command -v etcdctl) in /run/*) exec etcdctl "$@" <&3 ;; esac
    echo "The image of etcd has no etcdctl." >&2; exit 1' sh "$@" 3<&0
}
