# Prepares the data of an etcd member that starts together with the others.

. ./etcd-tools.sh

# bootstrap_etcd IMAGE NAME PEER_URL INITIAL_CLUSTER DATA_DIR
# Runs etcd, with no network, just until it has written down its members. Its static pod can then have
# --initial-cluster-state=existing from the start, and so never founds a second cluster on an empty disk.
bootstrap_etcd() (
  image=$1 peer_url=$3 data=$5 container=pulumi-kubeadm-bootstrap
  [ ! -e "$data/member" ] || { echo "$data holds etcd data already."; exit 1; }
  # This marker lets a reset erase the folder.
  printf '%s\n' "$data" >>/var/lib/pulumi-kubeadm/ran-etcd
  sync /var/lib/pulumi-kubeadm/ran-etcd
  mkdir -p "$data"
  chmod 700 "$data"
  set -- etcd --data-dir "$data" --name "$2" --initial-advertise-peer-urls "$peer_url" --initial-cluster "$4" \
    --log-level error --listen-peer-urls http://127.0.0.1:2380 --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379
  if ctr_cannot_run; then
    is_on_host=yes
    # shellcheck disable=SC2016 # The inner shell expands these.
    with_programs_of "$image" unshare --net sh -ec 'echo $$ >"$0"; ip link set lo up; exec "$@"' "${PRIVATE:?}/etcd.pid" "$@" &
  else
    ctr -n k8s.io run --rm --mount "$(bind_mount "$data")" "$image" "$container" "$@" </dev/null &
  fi
  pid=$!
  # etcd logs all its members in one write. The job's own timeout bounds this wait.
  until set -- "$data"/member/wal/*.wal; [ -e "$1" ] && head -c 65536 "$1" | grep -qaF "$peer_url"; do
    kill -0 "$pid" 2>/dev/null || { echo 'etcd ended before it had written down its members.'; exit 1; }
    sleep 0.05
  done
  if [ "${is_on_host-}" ]; then kill -KILL "$(cat "$PRIVATE/etcd.pid")"; else ctr -n k8s.io tasks kill -s KILL "$container"; fi
  wait "$pid" || true
)
