# Stops the control plane's containers through containerd. A kubelet that has not reached the API since it started, as
# after a power cut, removes no pod whose manifest is gone.

# running_containers NODE_NAME POD...
# A static pod is named after its manifest and its node.
running_containers() (
  node=$1
  shift
  tasks=$(ctr -n k8s.io tasks ls)
  for name; do
    filter="labels.\"io.kubernetes.pod.namespace\"==kube-system,labels.\"io.kubernetes.pod.name\"==\"$name-$node\""
    for id in $(ctr -n k8s.io containers ls -q "$filter,labels.\"io.cri-containerd.kind\"==container"); do
      printf '%s\n' "$tasks" | awk -v id="$id" '$1 == id && $3 != "STOPPED" { print id }'
    done
  done
)

# signal_containers SIGNAL NODE_NAME POD...
signal_containers() (
  signal=$1
  shift
  for id in $(running_containers "$@"); do ctr -n k8s.io tasks kill -s "$signal" "$id" 2>/dev/null || true; done
)

# stop_control_plane NODE_NAME PORT_FILTER
# The kubelet must be stopped. Only etcd has anything to write out, and an API server would wait for it for a minute.
stop_control_plane() (
  node=$1 ports=$2 began=$(date +%s) slowness=${PULUMI_KUBEADM_SLOWNESS:-1}
  set -- kube-apiserver kube-controller-manager kube-scheduler
  signal_containers KILL "$node" "$@"
  signal_containers TERM "$node" etcd
  while running=$(running_containers "$node" etcd "$@")$(ss -ltnpH "$ports") && [ -n "$running" ]; do
    waited=$(($(date +%s) - began))
    [ "$waited" -lt $((60 * slowness)) ] || { printf 'The control plane does not stop: %s\n' "$running"; exit 1; }
    [ "$waited" -lt $((10 * slowness)) ] || signal_containers KILL "$node" etcd "$@"
    sleep 0.3
  done
)
