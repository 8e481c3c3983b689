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
