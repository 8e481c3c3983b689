# Has etcd let go of the log files that it has now, and deletes them.
. ./etcd-stop.sh

# The paths of the log files that etcd needs for a restart, the oldest first. It holds just those open.
open_log_files() {
  find "/proc/$etcd_pid/fd" -lname '*.wal' -printf '%l\n' | sort | grep . || { echo 'etcd has stopped.' >&2; return 1; }
}

# unapplied_write BYTES
# A transaction whose condition fails goes into the log, and changes nothing.
unapplied_write() {
  printf '{"compare":[{"key":"AA==","target":"VERSION","result":"GREATER","version":"0"}],'
  printf '"success":[{"request_put":{"key":"AA==","value":"%s"}}]}' "$(head -c "$1" /dev/zero | base64 -w 0)"
}

# drop_etcd_log SEND
# `SEND COUNT` posts its standard input to etcd as a transaction, that many times. etcd starts a new file after 64 MB, and lets go of
# the earlier ones at its next snapshot, which comes after --snapshot-count entries.
drop_etcd_log() (
  files=$(open_log_files)
  newest=$(echo "$files" | tail -n 1)
  while files=$(open_log_files) || exit 1; [ "$(echo "$files" | tail -n 1)" = "$newest" ]; do
    unapplied_write 1000000 | "$1" 4
  done
  while files=$(open_log_files) || exit 1; echo "$files" | grep -qxF "$newest"; do
    for _ in 1 2 3; do unapplied_write 1 | "$1" 250 & done
    unapplied_write 1 | "$1" 250
    wait
  done
  for file in "/proc/$etcd_pid/root${newest%/*}"/*.wal; do
    [ "$(printf '%s\n' "${file##*/}" "${newest##*/}" | sort | tail -n 1)" != "${newest##*/}" ] || rm -f "$file"
  done
)
