# Approves kubelets' requests for serving certificates. A node can write any address into its own Node, so a request is
# compared with the names that a Pulumi run has recorded. Other requests are left for other approvers.
. ./admin.sh

# requested_names NODE REQUEST_BASE64
# Prints the request's names as openssl spells them, one to a line. Fails unless its subject is that node. A line that
# openssl prints beyond the expected ones, as for another extension, comes out as a name that no list has.
requested_names() (
  # Only one PEM block in its plain form, since the signer might otherwise read another than openssl does.
  [ "$(printf %s "$2" | base64 -d | openssl req | base64 -w 0)" = "$2" ] || exit 1
  subject=$(printf %s "$2" | base64 -d | openssl req -noout -subject -nameopt RFC2253)
  [ "$subject" = "subject=CN=system:node:$1,O=system:nodes" ] || exit 1
  printf %s "$2" | base64 -d |
    openssl req -noout -text -reqopt no_header,no_version,no_subject,no_pubkey,no_sigdump,no_attributes |
    sed -E 's/^ +//; s/ +$//; /^(Requested Extensions:|X509v3 Subject Alternative Name:( critical)?)$/d; s/, /\n/g' | grep .
)

# judge REQUEST_NAME USER REQUEST_BASE64
# The first two are URL-encoded.
judge() (
  node=${2#system%3Anode%3A}
  [ "$node" != "$2" ] || exit 0
  case $1$node in -* | *[!a-z0-9.-]*) exit 0 ;; esac
  allowed=$(as_admin --request-timeout 20s get configmap "pulumi-kubeadm-names-$node" --ignore-not-found -o 'jsonpath={.data.names}')
  if [ -z "$allowed" ]; then
    echo "$1 is not approved: no names are recorded for $node."
  elif ! names=$(requested_names "$node" "$3"); then
    echo "$1 is not approved: it is no serving certificate for $node."
  elif printf '%s\n' "$names" | grep -qvxF "$allowed"; then
    echo "$1 is not approved: it has a name or an address that is not $node's."
  else
    as_admin --request-timeout 20s certificate approve "$1"
  fi
)

# Each watch starts with all requests, so one that could not be judged gets another try within minutes.
# shellcheck disable=SC2016 # The variables are those of a Go template.
approve_requests() {
  line='{{if not .status.conditions}}{{$csr := .}}{{range .spec.groups}}{{if eq . "system:nodes"}}'
  line=$line'{{urlquery $csr.metadata.name}} {{urlquery $csr.spec.username}} {{$csr.spec.request}}{{"\n"}}{{end}}{{end}}{{end}}'
  while :; do
    as_admin get csr --watch --request-timeout 5m --field-selector spec.signerName=kubernetes.io/kubelet-serving -o "go-template=$line" |
      while read -r name user request; do judge "$name" "$user" "$request" </dev/null || true; done
    sleep 3
  done
}
