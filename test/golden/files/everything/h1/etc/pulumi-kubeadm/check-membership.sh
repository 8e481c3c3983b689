set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
[ -s '/var/lib/pulumi-kubeadm/node-uid' ] || exit 0
for try in 1 2 3; do
  answer=$(curl -q -sS --noproxy '*' -m 2 -w '\n%{http_code}' --cacert '/etc/kubernetes/pki'/ca.crt --cert '/var/lib/kubelet/pki/kubelet-client-current.pem' 'https://127.0.0.1:6444/api/v1/nodes/h1' 2>/dev/null) || answer=
  case $answer in
    *"$(cat '/var/lib/pulumi-kubeadm/node-uid')"*) exit 0 ;;
    *'"Node"'*200 | *'"NotFound"'*404) echo 'This machine'\''s Node was deleted. Remove /var/lib/pulumi-kubeadm/node-uid to let it register again.'; exit 1 ;;
  esac
  sleep 1
done
