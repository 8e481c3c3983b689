# Tells whether a static pod has come up, and if it cannot, why.
# SINCE is the time just before the pod was changed. BEFORE lists the pods' log folders and ids at that time.
. ./folders.sh
. ./health.sh

# new_log_dirs BEFORE POD...
new_log_dirs() (
  before=$1
  shift
  logs=$(pod_logs_dir)
  for pod; do
    for dir in "$logs/kube-system_$pod"-*; do [ ! -d "$dir" ] || printf '%s\n' "$dir"; done
  done | sort | grep -vxF "$before"
)

# crash_in LOG_DIR RESTARTS
# Prints the log lines that show that a pod will not run. A bad flag is final at once. Any other crash gets some
# restarts, since a component may start before another that it needs.
crash_in() (
  bad_flag='unknown (shorthand )?flag|flag provided but not defined|invalid (argument|value) ".*" for '
  grep -Ehm 1 "$bad_flag" "$1"/*/*.log 2>/dev/null | head -n 1 | grep . && exit
  # The logs are named 0.log, 1.log and so on. The last but one belongs to a container that has ended.
  ended=$(find "$1"/*/ -mindepth 1 -maxdepth 1 -printf '%f\n' 2>/dev/null | sort -n | tail -n 2 | head -n 1)
  [ "${ended%.log}" -ge $(($2 - 1)) ] 2>/dev/null || exit 0
  # A controller manager that gives up on a slow API server is not at fault.
  tail -n 2 "$1"/*/"$ended" | grep -q 'failed to wait for apiserver' || tail -n 2 "$1"/*/"$ended"
)

# pod_failure SINCE BEFORE RESTARTS POD...
# Prints why one of these static pods is not going to run, if that is known.
pod_failure() (
  since=$1 before=$2 restarts=$3
  shift 3
  for dir in $(new_log_dirs "$before" "$@"); do
    cause=$(crash_in "$dir" "$restarts")
    [ -n "$cause" ] || continue
    printf '%s does not start: ' "$(ls "$dir")"
    printf '%s\n' "$cause" | cut -d ' ' -f 4-
    break
  done
  journalctl -u kubelet --since "@$since" -o cat --no-pager |
    grep -E 'Could not process manifest|hostPath type check failed|ErrImage' | grep -vF "$before" |
    grep -Fm 1 "$(printf '%s\n' "$@")" | sed 's/.*\] //' || true
)

# is_up MARK URL
# The mirror pod says Ready throughout a restart, and the old process may still answer. Only MARK, a variable in its
# environment, tells the new process. MARK is empty for a manifest that has none.
is_up() {
  { [ -z "$1" ] || grep -qsaxzF "$1" /proc/[0-9]*/environ; } && answers "$2"
}

# Sets `now` to the seconds since the boot, and starts no program for that.
read_uptime() {
  read -r now _ </proc/uptime
  now=${now%.*}
}

# await_pod MARK URL SECONDS
await_pod() (
  read_uptime
  deadline=$((now + $3))
  until is_up "$1" "$2"; do
    read_uptime
    [ "$now" -lt "$deadline" ] || exit 1
    sleep 0.5
  done
)

# await_new_pod MARK URL SECONDS POD SINCE BEFORE CAUSE_FILE
# Ends early if the pod cannot start. On failure, CAUSE_FILE says why.
await_new_pod() (
  seconds=$3 pod=$4 since=$5 before=$6 cause_file=$7
  read_uptime
  deadline=$((now + seconds))
  : >"$cause_file"
  # Reading the logs takes many programs, and so is done only every few seconds.
  until await_pod "$1" "$2" 4; do
    pod_failure "$since" "$before" 2 "$pod" >"$cause_file"
    [ ! -s "$cause_file" ] || exit 1
    read_uptime
    if [ "$now" -ge "$deadline" ]; then
      {
        echo "$pod was not ready within $seconds s:"
        for dir in $(new_log_dirs "$before" "$pod"); do tail -qn 3 "$dir"/*/*.log; done | cut -d ' ' -f 4-
      } >"$cause_file" 2>/dev/null
      exit 1
    fi
  done
)
