# Manages systemd units.

# remove_unit NAME
remove_unit() {
  [ -e "/etc/systemd/system/$1.service" ] || return 0
  systemctl -q disable --now --no-reload "$1"
  rm "/etc/systemd/system/$1.service"
  systemctl daemon-reload
}

# restart_if_running NAME
restart_if_running() {
  systemctl -q is-active "$1" || return 0
  systemctl restart "$1" 2>/dev/null && return 0
  # systemctl says only that the unit failed. The journal says why, behind a line for each container that still runs.
  journalctl -u "$1" -n 2000 -o cat --no-pager |
    grep -Ev 'remains running after|left-over process|indicates unclean termination' | tail -n 8 >&2
  return 1
}
