# Renews a control plane's certificates from a timer. etcd reads its own at each connection, so it is never restarted.
. ./admin.sh
. ./health.sh

record_dir=/var/lib/pulumi-kubeadm
# A ConfigMap that one control plane at a time holds.
turn=pulumi-kubeadm-renewal
restart_seconds=420

# expires_within SECONDS
# Takes the variable own_certificates: the names of the files in the PKI folder that kubeadm renews.
expires_within() (
  cd /etc/kubernetes || exit
  for name in ${own_certificates:?}; do
    openssl x509 -noout -checkend "$1" -in "pki/$name.crt" >/dev/null || exit 0
  done
  for name in admin controller-manager scheduler; do
    sed -n 's/^ *client-certificate-data: //p' "$name.conf" | base64 -d | openssl x509 -noout -checkend "$1" >/dev/null || exit 0
  done
  exit 1
)

ask() {
  as_admin --request-timeout 20s "$@"
}

# Prints why this control plane must wait, if it must. Otherwise it now holds the turn. That takes a write, which only
# an etcd with quorum accepts.
obstacle() (
  [ ! -e "$record_dir/undo/undo.sh" ] || { echo 'a change was cut short, which the next pulumi up undoes'; exit; }
  servers=$(ask get endpointslice kubernetes -n default -o 'jsonpath={.endpoints[*].addresses[0]}') || { echo 'the API does not answer'; exit; }
  nodes=$(ask get nodes -l node-role.kubernetes.io/control-plane -o name) || { echo 'the API does not answer'; exit; }
  if [ "$(echo "$nodes" | wc -l)" -gt 1 ] && ! echo "$servers" | tr ' ' '\n' | grep -qvxF -e "${node_ip:?}" -e ''; then
    echo 'no other API server is up'
    exit
  fi
  held=$(ask get configmap "$turn" --ignore-not-found -o 'jsonpath={.data.until}') || held=
  [ "${held:-9999999999}" -gt "$(date +%s)" ] || ask delete configmap "$turn" --ignore-not-found >&2
  ask create configmap "$turn" --from-literal "until=$(($(date +%s) + 3 * restart_seconds))" >&2 ||
    echo 'another control plane is renewing, or etcd has no quorum'
)

# running_containers STATIC_POD
running_containers() (
  ids=$(ctr -n k8s.io containers ls -q "labels.\"io.kubernetes.container.name\"==$1,labels.\"io.kubernetes.pod.name\"==$1-${node_name:?}")
  [ -z "$ids" ] || ctr -n k8s.io tasks ls | grep RUNNING | cut -d ' ' -f 1 | grep -xF "$ids" || true
)

# restart_container STATIC_POD [HEALTH_URL]
# The kubelet starts a container again once it has ended, so the manifest stays as it is.
restart_container() (
  before=$(running_containers "$1")
  for id in $before; do ctr -n k8s.io tasks kill "$id"; done
  deadline=$(($(date +%s) + restart_seconds))
  until running_containers "$1" | grep -qvxF "$before" && { [ -z "${2-}" ] || answers "$2"; }; do
    [ "$(date +%s)" -lt "$deadline" ] || { echo "$1 did not come back. See its log in /var/log/pods."; exit 1; }
    sleep 1
  done
)

# renew_if_due LEAD_SECONDS URGENT_SECONDS KUBEADM_CONFIG API_URL
# Within URGENT_SECONDS of the end it waits for nothing, since waiting would lose the cluster for certain.
renew_if_due() {
  # These are the locks of a Pulumi run and of its jobs.
  (umask 077; touch /run/pulumi-kubeadm.lock /run/pulumi-kubeadm.job.lock)
  exec 8>>/run/pulumi-kubeadm.lock 9>>/run/pulumi-kubeadm.job.lock
  if [ ! -e "$record_dir/restart-pods" ] && ! expires_within "$1"; then return 0; fi
  if ! flock -n 8 || ! flock -n 9 || [ -e "$record_dir/incomplete" ] ; then return 0; fi
  reason=$(obstacle)
  if [ -n "$reason" ] && ! expires_within "$2"; then
    echo "The renewal waits, since $reason."
    return 0
  fi
  : >"$record_dir/restart-pods"
  kubeadm certs renew all --config "$3"
  sync -f /etc/kubernetes
  # The API server makes a certificate for its own calls as it starts, which expires too.
  restart_container kube-apiserver "$4/readyz"
  restart_container kube-controller-manager
  restart_container kube-scheduler
  rm "$record_dir/restart-pods"
  [ -n "$reason" ] || ask delete configmap "$turn" --ignore-not-found
}
