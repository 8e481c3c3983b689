# Waits until etcd has let go of its data.

# etcd closes its ports before it has written everything, so this looks for the process that had them.
find_etcd() {
  ss -ltnpH 'sport = :2380' | sed -nE 's/.*pid=([0-9]+).*/\1/p' | head -n 1
}

etcd_pid=$(find_etcd)

await_etcd_exit() (
  # The kubelet may be just starting one.
  [ -n "$etcd_pid" ] || sleep 5
  deadline=$(($(date +%s) + 120 * ${PULUMI_KUBEADM_SLOWNESS:-1}))
  while ss -ltnH 'sport = :2380' | grep -q . || [ -L "/proc/${etcd_pid:-none}/fd/0" ]; do
    [ "$(date +%s)" -lt "$deadline" ] || { echo 'etcd does not stop.'; exit 1; }
    sleep 0.3
  done
)
