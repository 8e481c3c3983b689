# Finds a machine's own firewall.

# The chains of nftables that drop or reject incoming or forwarded packets, except those of iptables and kube-proxy.
filtering_nft_chains() {
  nft -t list ruleset 2>/dev/null | awk '
    $1 == "table" { table = $2 " " $3; family = $2 }
    $1 == "chain" { chain = $2; hook = ""; is_iptables = family != "inet" && chain ~ /^(INPUT|FORWARD)$/ }
    $1 == "type" && $4 ~ /^(input|forward)$/ { hook = $4 }
    hook && !is_iptables && table !~ /kube-proxy/ && /(^|[ \t])(drop|reject)([ ;]|$)/ {
      print "nftables", hook, table, chain
      hook = ""
    }'
}

# active_firewalls NODE_IP
# Prints a line for each: "firewalld ZONE", "ufw VERSION", "nftables HOOK FAMILY TABLE CHAIN" or "iptables CHAIN".
active_firewalls() (
  if systemctl -q is-active firewalld; then
    link=$(ip -o addr show to "$1" | awk '{ print $2; exit }')
    zone=$(firewall-cmd --get-zone-of-interface="$link" 2>/dev/null) || zone=$(firewall-cmd --get-default-zone)
    echo "firewalld $zone"
  elif ufw status 2>/dev/null | grep -qx 'Status: active'; then
    ufw version | sed -n 1p
  else
    filtering_nft_chains
    for chain in INPUT FORWARD; do
      # A rule or a policy behind the jump to our own chain never sees a pod's packet.
      iptables -w -S "$chain" 2>/dev/null | awk -v chain="$chain" '
        / -j PULUMI-KUBEADM$/ { policy = ""; exit }
        $1 == "-P" { policy = $3 }
        $1 == "-A" && !/ -j (KUBE-|CNI-|ACCEPT|cali-|FLANNEL-)/ { filters = 1 }
        END { if (filters || policy == "DROP") print "iptables", chain }'
    done
  fi
)
