# One run at a time changes a cluster. It holds a lease on each control plane, which ends with its connection or its renewals.

lease_file=/var/lib/pulumi-kubeadm/lease
# The holder's shell, the machine's uptime at the last renewal, and where the run is. A reboot ends the lease.
holder_file=/run/pulumi-kubeadm.lease

# note_holder WHERE
note_holder() {
  read -r uptime _ </proc/uptime
  printf '%s\n' "$$ ${uptime%.*} $1" >"$holder_file"
}

# is_holder_alive SECONDS
is_holder_alive() {
  read -r pid renewed where 2>/dev/null <"$holder_file" || return 1
  read -r uptime _ </proc/uptime
  kill -0 "$pid" 2>/dev/null && [ $((${uptime%.*} - renewed)) -lt "$1" ]
}

# take_lease MACHINE_TOKEN RUN LEAST_NUMBER SECONDS WHERE
# Prints "taken NUMBER" or "held WHERE", or nothing on a machine that is not the one meant.
take_lease() {
  grep -qsF "$1" /var/lib/pulumi-kubeadm/record.json || return 0
  exec 8>>"$holder_file.lock"
  flock -w 10 8
  read -r number run machine 2>/dev/null <"$lease_file" || machine=
  if [ "$machine" = "$1" ] && [ "$run" != "$2" ] && is_holder_alive "$4"; then
    printf '%s\n' "held $where"
    return 0
  fi
  if [ "$machine" = "$1" ] && [ "$number" -ge "$3" ] 2>/dev/null; then number=$((number + 1)); else number=$3; fi
  # Writing over the old line needs no free space.
  echo "$number $2 $1" 1<>"$lease_file"
  sync "$lease_file"
  note_holder "$5"
  echo "taken $number"
}

# renew_lease MACHINE_TOKEN RUN WHERE
# Prints "lost" if another run has taken the lease since.
renew_lease() {
  read -r _ run machine 2>/dev/null <"$lease_file" || return 0
  [ "$machine" = "$1" ] || return 0
  if [ "$run" = "$2" ]; then note_holder "$3"; else echo lost; fi
}
