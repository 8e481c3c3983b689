set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
retries='--retry 3600 --retry-delay 1 --retry-all-errors'
curl $retries --version >/dev/null 2>&1 || retries=
while sleep 0.3; do
    answer=$(curl -q -sS --noproxy '*' -m $((4 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --connect-timeout $((2 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --cacert '/etc/kubernetes/pki/etcd'/ca.crt --cert '/etc/kubernetes/pki/etcd'/healthcheck-client.crt --key '/etc/kubernetes/pki/etcd'/healthcheck-client.key 'https://10.213.0.12:2379/v3/kv/range' -H 'Grpc-Metadata-Hasleader: true' -d '{"key":"AA=="}' $retries 2>/dev/null) || continue
    case $answer in *CommonName* | *'user name is empty'*) break ;; esac
    revision=$(printf %s "$answer" | sed -nE 's/.*"revision":"([0-9]+)".*/\1/p')
    [ -n "$revision" ] || continue
    [ "$revision" -lt '7' ] || break
    echo 'Locking the etcd at 10.213.0.12, which has the data from before a restore.'
    curl -q -sS --noproxy '*' -m $((4 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --connect-timeout $((2 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --cacert '/etc/kubernetes/pki/etcd'/ca.crt --cert '/etc/kubernetes/pki/etcd'/healthcheck-client.crt --key '/etc/kubernetes/pki/etcd'/healthcheck-client.key 'https://10.213.0.12:2379/v3/auth/user/add' -d '{"name":"root","options":{"no_password":true}}' >/dev/null || true
curl -q -sS --noproxy '*' -m $((4 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --connect-timeout $((2 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --cacert '/etc/kubernetes/pki/etcd'/ca.crt --cert '/etc/kubernetes/pki/etcd'/healthcheck-client.crt --key '/etc/kubernetes/pki/etcd'/healthcheck-client.key 'https://10.213.0.12:2379/v3/auth/role/add' -d '{"name":"root"}' >/dev/null || true
curl -q -sS --noproxy '*' -m $((4 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --connect-timeout $((2 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --cacert '/etc/kubernetes/pki/etcd'/ca.crt --cert '/etc/kubernetes/pki/etcd'/healthcheck-client.crt --key '/etc/kubernetes/pki/etcd'/healthcheck-client.key 'https://10.213.0.12:2379/v3/auth/user/grant' -d '{"user":"root","role":"root"}' >/dev/null || true
curl -q -sS --noproxy '*' -m $((4 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --connect-timeout $((2 * ${PULUMI_KUBEADM_SLOWNESS:-1})) --cacert '/etc/kubernetes/pki/etcd'/ca.crt --cert '/etc/kubernetes/pki/etcd'/healthcheck-client.crt --key '/etc/kubernetes/pki/etcd'/healthcheck-client.key 'https://10.213.0.12:2379/v3/auth/enable' -d '{}' >/dev/null || true
  done &
wait
systemctl -q disable 'pulumi-kubeadm-fence'; rm -f '/etc/systemd/system/pulumi-kubeadm-fence.service' '/etc/pulumi-kubeadm/fence.sh'
