# The two ends of a test of the pod network. Each is a network namespace with a pod's addresses, and a listener in it.
# NAME is that of one test, and of its unit.

test_port=8099

# addresses_in NAMESPACE_PATH
addresses_in() {
  nsenter --net="$1" ip -o addr show scope global | awk '{ sub("/.*", "", $4); print $4 }'
}

# listen_in NAMESPACE_PATH NAME SECONDS CLEAN_UP_SCRIPT
# Prints the path and the addresses. The unit ends by itself and runs the script, so a killed run leaves nothing behind.
listen_in() (
  addresses=$(addresses_in "$1")
  [ -n "$addresses" ] || exit 1
  listeners=$(for address in $addresses; do
    case $address in *:*) echo "--listen=[$address]:$test_port" ;; *) echo "--listen=$address:$test_port" ;; esac
  done)
  # shellcheck disable=SC2086 # One word for each listener.
  systemd-run -q --collect --unit "$2" -p "ExecStopPost=/bin/sh $4" \
    nsenter --net="$1" sh -c '"$@" || true' sh timeout "$3" systemd-socket-activate -a $listeners true || exit 1
  printf '%s\n' "$1" "$addresses"
)

# attach_check_endpoint NAME SECONDS PLUGIN_PATHS PLUGIN CONFIG
# Has the CNI plugin connect a new namespace, as it would a pod's.
attach_check_endpoint() (
  dir=/run/pulumi-kubeadm/$1
  mkdir -p "$dir"
  printf %s "$5" >"$dir/config"
  printf '%s\n' "$3" >"$dir/paths"
  printf '%s\n' "$4" >"$dir/plugin"
  cat >"$dir/call" <<END
IFS= read -r paths <$dir/paths; read -r plugin <$dir/plugin
export CNI_COMMAND=\$1 CNI_CONTAINERID=$1 CNI_NETNS=/run/netns/$1 CNI_IFNAME=eth0 CNI_PATH="\$paths"
PATH=\$CNI_PATH:\$PATH
exec "\$plugin" <$dir/config
END
  echo "sh $dir/call DEL; ip netns del $1; rm -r $dir" >"$dir/detach"
  ip netns add "$1"
  if ! sh "$dir/call" ADD >"$dir/result" || ! listen_in "/run/netns/$1" "$1" "$2" "$dir/detach"; then
    cat "$dir/result" >&2
    sh "$dir/detach"
    exit 1
  fi
)

# listen_in_pod NAME SECONDS POD_IP
listen_in_pod() (
  for path in /run/netns/cni-*; do
    addresses_in "$path" 2>/dev/null | grep -qxF "$3" || continue
    listen_in "$path" "$1" "$2" /dev/null
    return
  done
  echo "No network namespace has the address $3." >&2
  exit 1
)

# unreached NAMESPACE_PATH SECONDS HOST...
# Prints each host that takes no connection. A refusal counts as none, since a firewall may be what refuses.
unreached() (
  path=$1 seconds=$2
  shift 2
  for host; do
    nsenter --net="$path" curl -q -s --noproxy '*' -g -m "$seconds" -o /dev/null -w '%{time_connect}' \
      "http://$host:$test_port" | grep -q '[1-9]' || echo "$host"
  done
)
