# Prepares the data of an etcd member that starts together with the others.

# bootstrap_etcd IMAGE NAME PEER_URL INITIAL_CLUSTER DATA_DIR
# Runs etcd, with no network, just until it has written down its members. Its static pod can then have
# --initial-cluster-state=existing from the start, and so never founds a second cluster on an empty disk.
bootstrap_etcd() (
  data=$5 container=pulumi-kubeadm-bootstrap
  [ ! -e "$data/member" ] || { echo "$data holds etcd data already."; exit 1; }
  # This marker lets a reset erase the folder.
  printf '%s\n' "$data" >>/var/lib/pulumi-kubeadm/ran-etcd
  sync /var/lib/pulumi-kubeadm/ran-etcd
  mkdir -p "$data"
  chmod 700 "$data"
  ctr -n k8s.io run --rm --mount "type=bind,src=$data,dst=$data,options=rbind:rw" "$1" "$container" \
    etcd --data-dir "$data" --name "$2" --initial-advertise-peer-urls "$3" --initial-cluster "$4" --log-level error \
    --listen-peer-urls http://127.0.0.1:2380 --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 </dev/null &
  pid=$!
  # etcd logs all its members in one write. The job's own timeout bounds this wait.
  until head -c 65536 "$data"/member/wal/*.wal 2>/dev/null | grep -qaF "$3"; do
    kill -0 "$pid" 2>/dev/null || { echo 'etcd ended before it had written down its members.'; exit 1; }
    sleep 0.05
  done
  ctr -n k8s.io tasks kill -s KILL "$container"
  wait "$pid" || true
)
