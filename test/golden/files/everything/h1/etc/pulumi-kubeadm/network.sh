set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
mode='vxlan' masquerade='yes' mtu=1450 subnets='10.244.0.0/16'
node_name='h1' own_ip='10.213.0.11' own_mac='02:6b:0a:d5:00:0b' own_ranges='10.244.1.0/24'
# A node's links, routes and firewall rules for pod traffic, and the loop that keeps them up with the cluster's nodes.
# It only ever replaces and removes what differs, so traffic that is flowing never notices it.
# The caller sets: mode (vxlan, direct or none), masquerade (yes or no), mtu, subnets, node_name, own_ip, own_mac, own_ranges.
# shellcheck disable=SC2154,SC2016 # The caller sets some variables, and others are awk's.

# Tells whether the pod network's firewall rules are in force.

chain=PULUMI-KUBEADM

# jump_place IPTABLES
# Prints "kept" if packets reach the jump to our chain, and else the number of the rule at which it belongs. That is just
# before the firewall drops all that is left, so that its narrower rules, and those of a network policy, still count.
jump_place() {
  "$1" -w -S | awk -v ours="$chain" '
    function ends_all(name, depth,    i) {
      if (name == "DROP" || name == "REJECT") return 1
      if (name in is_selective) return 0
      for (i = 1; depth < 5 && i <= count[name]; i++) {
        if (target[name, i] == "ACCEPT") return 0
        if (target[name, i] != "" && ends_all(target[name, i], depth + 1)) return 1
      }
      return 0
    }
    { sub(/ -m comment --comment ("[^"]*"|[^ ]+)/, "") }
    $1 == "-A" { count[$2]++; target[$2, count[$2]] = $3 == "-j" || $3 == "-g" ? $4 : "" }
    / -j RETURN$/ || / -[sd] .* -j (DROP|REJECT)/ { is_selective[$2] = 1 }
    END {
      for (n = 1; n <= count["FORWARD"] && !ends_all(target["FORWARD", n], 0); n++)
        if (target["FORWARD", n] == ours) { print "kept"; exit }
      print n
    }'
}

# has_rules SUBNETS
has_rules() (
  for subnet in $1; do
    case $subnet in *:*) tool=ip6tables ;; *) tool=iptables ;; esac
    [ "$(jump_place "$tool")" = kept ] && "$tool" -w -t nat -C POSTROUTING -j "$chain" &&
      "$tool" -w -C "$chain" -s "$subnet" -j ACCEPT || exit 1
  done
) 2>/dev/null

record_dir=/var/lib/pulumi-kubeadm
# Each line is: RANGE NODE_IP MAC HOP LINK_MTU IS_OUTSIDE
peers_file=$record_dir/network-peers
tunnel=kubeadm-vx
# Marks our routes. No routing daemon uses this number.
protocol=107

remove_link() {
  [ ! -e "/sys/class/net/$1" ] || ip link del dev "$1"
}

# A Node that registered again has new ranges, and links with addresses from the old ones cannot serve it.
drop_links_of_other_ranges() (
  ranges=
  for range in $own_ranges; do ranges=${ranges:+$ranges,}$range; done
  read -r before 2>/dev/null <"$record_dir/network-ranges" || before=
  [ "$before" != "$ranges" ] || return 0
  if [ -e "$record_dir/network-bridges" ]; then
    while IFS= read -r name; do remove_link "$name"; done <"$record_dir/network-bridges"
  fi
  remove_link "$tunnel"
  echo "$ranges" >"$record_dir/network-ranges"
)

# for_routed_peers AWK_ACTION [AWK_RULES FILE]
# Runs the action on the line of each node to route to, and then the rules on FILE. A replacement machine may have taken
# this node's ranges over.
for_routed_peers() {
  awk -v mode="$mode" -v ip="$own_ip" -v ranges=" $own_ranges " -v dev="$tunnel" -v protocol="$protocol" "
    NR == FNR { if (mode != \"none\" && \$2 != ip && !index(ranges, \" \" \$1 \" \")) { $1 }; next } ${2-}" "$peers_file" ${3:+"$3"}
}

# unlisted COLUMN
# Prints the first word of each line of its input, unless a routed peer has that word in COLUMN.
unlisted() {
  for_routed_peers "word = \$$1"'; known[word]; sub("/.*", "", word); known[word]' '!($1 in known) { print $1 }' -
}

our_routes() {
  ip -4 route show proto "$protocol"
  ip -6 route show proto "$protocol" 2>/dev/null || true
}

# One tunnel, between the nodes' first addresses, carries IPv4 and IPv6. A pod range's first address is its node's end.
set_tunnel() {
  [ -e "/sys/class/net/$tunnel" ] ||
    ip link add "$tunnel" address "$own_mac" type vxlan id 1 local "$own_ip" dstport 8472 nolearning
  for_routed_peers 'print "fdb replace", $3, "dev", dev, "dst", $2' | bridge -batch -
  {
    echo "link set $tunnel mtu $mtu up"
    for range in $own_ranges; do
      case $range in *:*) echo "addr replace ${range%/*} dev $tunnel nodad" ;; *) echo "addr replace ${range%/*} dev $tunnel" ;; esac
    done
    for_routed_peers '
      split($1, range, "/")
      print "neigh replace", range[1], "lladdr", $3, "dev", dev, "nud permanent"
      print "route replace", $1, "via", range[1], "dev", dev, "onlink proto", protocol'
  } | ip -batch -
  for mac in $(bridge fdb show dev "$tunnel" | grep ' dst ' | unlisted 3); do bridge fdb del "$mac" dev "$tunnel"; done
  for end in $(ip neigh show dev "$tunnel" nud permanent | unlisted 1); do ip neigh del "$end" dev "$tunnel"; done
}

# With -force, a peer that cannot be routed to does not hold back the others.
set_direct_routes() {
  for_routed_peers 'print "route replace", $1, "via", $4, "proto", protocol' | ip -force -batch -
}

remove_unlisted_routes() {
  for range in $(our_routes | unlisted 1); do ip route del "$range" proto "$protocol"; done
}

# set_rules SUBNET
# The filter rules let pods through on a host whose policy is to drop, as Docker's is.
set_rules() (
  case $1 in *:*) tool=ip6tables family=: ;; *) tool=iptables family=. ;; esac
  ranges="$1 $(awk -v family="$family" '$6 && index($1, family) { print $1 }' "$peers_file")"
  {
    printf '%s\n' '*nat' ":$chain - [0:0]"
    if [ "$masquerade" = yes ]; then
      for range in $ranges; do echo "-A $chain -d $range -j RETURN"; done
      for range in $own_ranges; do
        case $range in *"$family"*) echo "-A $chain -s $range -j MASQUERADE --random-fully" ;; esac
      done
    fi
    printf '%s\n' COMMIT '*filter' ":$chain - [0:0]"
    for range in $ranges; do printf '%s\n' "-A $chain -s $range -j ACCEPT" "-A $chain -d $range -j ACCEPT"; done
    echo COMMIT
  } | "$tool-restore" -w --noflush
  "$tool" -w -t nat -C POSTROUTING -j "$chain" 2>/dev/null || "$tool" -w -t nat -A POSTROUTING -j "$chain"
  place=$(jump_place "$tool")
  [ "$place" != kept ] || return 0
  # A jump that is in the wrong place is never reached, so nothing misses it meanwhile.
  while "$tool" -w -D FORWARD -j "$chain" 2>/dev/null; do place=; done
  "$tool" -w -I FORWARD "${place:-$(jump_place "$tool")}" -j "$chain"
)

set_up_network() {
  [ -s "$peers_file" ] || { echo "$peers_file is missing."; return 1; }
  drop_links_of_other_ranges
  for subnet in $subnets; do set_rules "$subnet"; done
  status=0
  if [ "$mode" = direct ]; then set_direct_routes || status=1; fi
  if [ "$mode" = vxlan ]; then set_tunnel; else remove_link "$tunnel"; fi
  remove_unlisted_routes
  return "$status"
}

has_routes() {
  our_routes | for_routed_peers 'missing[$1]; count++' '{ if ($1 in missing) count--; else is_stray = 1 } END { exit count || is_stray }' -
}

# Runs set_up_network in a shell that stops at the first failure, and never twice at once.
set_up_again() {
  flock "$RUNTIME_DIRECTORY/lock" sh -e "$0"
}

# keep_running COMMAND...
# A monitor ends if it falls behind, and so has missed something.
keep_running() {
  while :; do
    "$@" || true
    sleep 1
    echo 'PULUMI-KUBEADM has missed events'
  done
}

# Prints a line whenever our routes or rules may have changed. The kernel drops routes through a link that goes down
# for a moment, and a firewall that starts or reloads drops or shadows our rules.
network_events() {
  keep_running ip -o monitor link address route |
    grep --line-buffered -E "PULUMI|proto $protocol|^(Deleted )?[0-9]+: " | grep --line-buffered -Ev ': (veth|cali|lxc)' &
  # The legacy backend of iptables reports no changes.
  pause=5
  case $(iptables --version) in *nf_tables*) ! command -v xtables-monitor >/dev/null || pause=60 ;; esac
  [ "$pause" = 5 ] || keep_running stdbuf -oL xtables-monitor --event | grep --line-buffered -Ev 'KUBE-|CNI-|cali[-:]|NEWGEN' &
  while :; do
    echo look
    sleep "$pause"
  done
}

# Looks once for each burst of events. The file `due` says that a look is yet to begin.
keep_network() {
  due=$RUNTIME_DIRECTORY/due
  : >"$due"
  network_events | while read -r _; do
    [ -s "$due" ] || { echo yes >"$due"; echo; }
  done | while read -r _; do
    sleep 1
    : >"$due"
    # After a failure, such as a peer that cannot be routed to yet, it tries again.
    until [ ! -s "$peers_file" ] || { has_routes && has_rules "$subnets"; } || set_up_again; do sleep 2; done
  done
} 2>/dev/null

# call_api PATH CURL_ARGUMENT...
# Calls the Kubernetes API as this node's kubelet. RUNTIME_DIRECTORY is the unit's private folder in memory.
call_api() (
  kubeconfig=/etc/kubernetes/kubelet.conf certificate=/var/lib/kubelet/pki/kubelet-client-current.pem path=$1
  shift
  if [ ! -e "$certificate" ]; then
    certificate=$RUNTIME_DIRECTORY/client.pem
    sed -nE 's/^ *client-(certificate|key)-data: //p' "$kubeconfig" | base64 -d >"$certificate"
  fi
  curl -q -sf --noproxy '*' --connect-timeout 5 --cacert /etc/kubernetes/pki/ca.crt --cert "$certificate" "$@" \
    "$(sed -n 's/^ *server: //p' "$kubeconfig")$path"
)

# take_peers EVENT
# Puts the list in one watch event into effect, and says so on the Node. A list that is deleted, empty or anything but
# addresses and numbers is ignored, and the routes stay as they are.
take_peers() (
  draft=$peers_file.draft
  printf '%s\n' "$1" | sed -nE '/^\{"type":"(ADDED|MODIFIED)".*"peers":"([^"]*)\\n".*/{ s//\2/; s/\\n/\n/g; p; }' >"$draft"
  byte='(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])' v6='[0-9a-f]{1,4}(::?[0-9a-f]{1,4}){0,7}(::)?'
  v4="$byte(\.$byte){3}"
  # No pod range is so wide that it could replace a default route.
  range="($v4/([89]|[12][0-9]|3[0-2])|$v6/([3-9][0-9]|1[01][0-9]|12[0-8]))"
  if [ ! -s "$draft" ] || grep -qvxE "$range ($v4|$v6) ([0-9a-f]{2}:){5}[0-9a-f]{2} ($v4|$v6|-) [0-9]+ [01]" "$draft"; then
    rm -f "$draft"
    return 0
  fi
  if cmp -s "$draft" "$peers_file" && [ ! -e "$RUNTIME_DIRECTORY/unfinished" ]; then
    rm -f "$draft"
  else
    : >"$RUNTIME_DIRECTORY/unfinished"
    { sync "$draft" && mv -f "$draft" "$peers_file" && set_up_again && rm "$RUNTIME_DIRECTORY/unfinished"; } || return 1
  fi
  call_api "/api/v1/nodes/$node_name" -m 10 -o /dev/null -X PATCH -H 'Content-Type: application/merge-patch+json' \
    -d "{\"metadata\":{\"annotations\":{\"pulumi-kubeadm/peers\":\"$mtu $(sha256sum <"$peers_file" | cut -c -16)\"}}}"
)

# Each watch starts with the list as it is, so a node that was away catches up.
follow_peers() {
  keep_network &
  query='watch=1&timeoutSeconds=600&fieldSelector=metadata.name%3Dpulumi-kubeadm-peers'
  while :; do
    call_api "/api/v1/namespaces/kube-system/configmaps?$query" -N -m 630 --keepalive-time 5 |
      while read -r event; do
        # Ending this script has systemd start it again, which takes the list anew.
        take_peers "$event" || { sleep 3; kill $$; }
      done
    sleep 2
  done
}
if [ "${1-}" = follow ]; then follow_peers; else set_up_network; fi
