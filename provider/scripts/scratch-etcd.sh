# Runs etcd on a copy of some data, in a network of its own that nothing else can reach. Its programs must be on PATH.
# The working directory takes the data and the logs.

# start_etcd NAME FLAG...
start_etcd() {
  name=$1
  shift
  etcd --name "$name" --data-dir "$name" --peer-auto-tls "$@" >"$name.log" 2>&1 &
  echo $! >"$name.pid"
}

# runs NAME
runs() {
  [ -s "$1.pid" ] && [ -e "/proc/$(cat "$1.pid")/exe" ]
}

stop_all() {
  for file in *.pid; do ! runs "${file%.pid}" || kill -KILL "$(cat "$file")"; done
  wait
}

# start_scratch PEER_URL
# Serves the data in the folder `scratch` at etcdctl's default address.
start_scratch() {
  trap stop_all EXIT
  trap 'exit 143' TERM
  # If memory runs out, the kernel ends these processes first.
  echo 1000 >/proc/self/oom_score_adj
  ip link set lo up
  take_address "$1"
  start_etcd scratch --listen-peer-urls "$1" --initial-advertise-peer-urls "$1" \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
}

# take_address URL
take_address() {
  ip addr replace "$(printf %s "$1" | sed -E 's#^[a-z]+://\[?##; s#\]?:[0-9]+$##')" dev lo
}

# await_scratch COMMAND...
# Runs the command between its tries. Leaves the header of the first read that has quorum in header.json.
await_scratch() {
  deadline=$(($(date +%s) + 300 * ${PULUMI_KUBEADM_SLOWNESS:-1}))
  until etcdctl --dial-timeout 1s --command-timeout 1s get none -w json >header.json 2>refusal.log; do
    if grep -Eq 'corrupt cluster|user name is empty' refusal.log; then
      tail -n 1 refusal.log
      exit 1
    elif ! runs scratch || [ "$(date +%s)" -ge "$deadline" ]; then
      echo 'etcd does not start on this data:'
      grep -Ehm 1 '"level":"(panic|fatal)"|^panic' ./*.log | cut -c 1-500 | grep . || tail -n 2 scratch.log
      exit 1
    fi
    "$@"
    sleep 0.2
  done
}

# ask_peer URL
ask_peer() {
  curl -q -sk --http1.1 --noproxy '*' -m 2 "$1"
}

# start_stand_ins OWN_PEER_URL
# Starts empty members in the place of just enough lost ones for a quorum. They can only vote for the survivor.
start_stand_ins() {
  members=$(ask_peer "$1/members" | sed 's/{"id"/\n&/g') || return 0
  peer_urls='s/.*"peerURLs":\["([^"]*)".*/\1/p'
  all=$(printf '%s\n' "$members" | sed -nE "$peer_urls" | awk '{ printf "%smember%d=%s", (NR > 1 ? "," : ""), NR, $0 }')
  voters=$(printf '%s\n' "$members" | grep -v '"isLearner":true' | sed -nE "$peer_urls")
  for url in $(printf '%s\n' "$voters" | grep -vxF "$1" | head -n $(($(printf '%s\n' "$voters" | wc -l) / 2))); do
    member=$(printf '%s\n' "$all" | tr , '\n' | grep -F "=$url" | head -n 1 | cut -d = -f 1)
    # Two that start together wait for each other's answers.
    if runs "$member"; then
      ask_peer "$url/version" >/dev/null || return 0
      continue
    fi
    rm -rf "$member"
    take_address "$url"
    client=http://127.0.0.1:$((2400 + ${member#member}))
    start_etcd "$member" --listen-peer-urls "$url" --initial-advertise-peer-urls "$url" \
      --listen-client-urls "$client" --advertise-client-urls "$client" \
      --initial-cluster "$all" --initial-cluster-state existing
    return 0
  done
}

# snapshot_survivor MEMBER_FOLDER PEER_URL SNAPSHOT
# Saves every write that a stopped member has, and leaves the end of its log in log-end. etcd learns that a write is
# committed only after it has logged it, and --force-new-cluster would drop such writes. A new leader commits them.
snapshot_survivor() {
  mkdir -m 700 scratch
  cp -a "$1" scratch/member
  start_scratch "$2"
  await_scratch start_stand_ins "$2"
  grep -Eom 1 'lastindex: [0-9]+, lastterm: [0-9]+' scratch.log >log-end
  # An alarm names a member of the old cluster. A full etcd raises its own again.
  etcdctl alarm disarm
  etcdctl snapshot save "$3"
}

# Writes down what a restore must know of a snapshot that has no manifest. It has been restored to the folder `scratch`.
inspect_snapshot() {
  start_scratch http://127.0.0.1:2380
  await_scratch true
  for name in kube-root-ca.crt kubeadm-config; do
    etcdctl get --print-value-only "/registry/configmaps/kube-system/$name" | tr -cd '[:print:]\n' >"$name"
  done
  etcdctl --command-timeout 5m get --prefix --print-value-only /registry/secrets/ >secrets
  grep -aoE '^k8s:enc:[a-z]+:v[0-9]+:[^:]+:' secrets | sort -u >key-prefixes
  # A Secret in the clear starts with the mark of protobuf.
  ! grep -aqP '^k8s\x00' secrets || echo plain >>key-prefixes
}

# drill_snapshot ARCHIVE_FOLDER
# Counts the objects in the folder `scratch`, and has an API server with only the archive's keys read every Secret.
drill_snapshot() {
  start_scratch http://127.0.0.1:2380
  await_scratch true
  etcdctl --command-timeout 5m get --prefix --keys-only /registry/ >keys
  awk '/./ { objects++ } /^\/registry\/secrets\// { secrets++ } END { print objects + 0, secrets + 0 }' keys >counts
  files=$1
  set --
  [ ! -e "$files/encryption.yaml" ] || set -- --encryption-provider-config "$files/encryption.yaml"
  echo drill,drill,drill,system:masters >tokens
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$PWD/certificates" --token-auth-file tokens \
    --bind-address 127.0.0.1 --advertise-address 192.0.2.1 --endpoint-reconciler-type none --watch-cache=false \
    --service-account-issuer https://drill --service-account-key-file "$files/pki/sa.pub" \
    --service-account-signing-key-file "$files/pki/sa.key" "$@" >api-server.log 2>&1 &
  echo $! >api-server.pid
  deadline=$(($(date +%s) + 300 * ${PULUMI_KUBEADM_SLOWNESS:-1}))
  while runs api-server && [ "$(date +%s)" -lt "$deadline" ]; do
    case $(curl -q -sk --noproxy '*' -m 300 -o secrets -w '%{http_code}' -H 'Authorization: Bearer drill' \
      -H 'Accept: application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1' https://127.0.0.1:6443/api/v1/secrets) in
      200) return ;;
      500)
        echo "Its keys do not open its Secrets: $(grep -Eom 1 '"message": ?"[^"]*' secrets | head -n 1 | cut -d '"' -f 4)"
        exit 1
        ;;
    esac
    sleep 0.3
  done
  echo "An API server does not start on this data: $(tail -n 1 api-server.log)"
  exit 1
}
