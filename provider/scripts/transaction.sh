# Changes a running node so that it either comes up with the change, or gets back what it had.

undo_dir=/var/lib/pulumi-kubeadm/undo

# is_file PATH
is_file() {
  [ -f "$1" ] || [ -L "$1" ]
}

# save_files PATH...
save_files() (
  index=0
  for path; do
    ! is_file "$path" || cp -a "$path" "$undo_dir/file-$index"
    index=$((index + 1))
  done
  sync -f "$undo_dir"
)

# restore_files PATH...
# Takes the paths that save_files was given. A file that did not exist then is removed.
restore_files() (
  index=0
  for path; do
    # The dot keeps the kubelet and containerd from loading the draft.
    draft=${path%/*}/.${path##*/}.draft
    if is_file "$undo_dir/file-$index"; then
      rm -f "$draft"
      cp -a "$undo_dir/file-$index" "$draft"
      mv -fT "$draft" "$path"
    elif is_file "$path"; then
      rm "$path"
    fi
    index=$((index + 1))
  done
  sync -f /etc /var/lib
)

# undo_parts SCRIPT...
# Runs the undo script of each part that was begun, and ends the transaction. Fails if any of the scripts does.
undo_parts() (
  index=0 status=0
  for script; do
    [ ! -e "$undo_dir/begun-$index" ] || sh -ec "$script" || status=1
    index=$((index + 1))
  done
  rm -rf "$undo_dir"
  exit "$status"
)

# transact PATH...
# Runs in a job. The paths are all the files that the change may alter. Takes these variables:
#   apply          the script that makes the change; it may explain a failure in the file $PRIVATE/cause
#   undo           the script that takes it back; it stays on disk meanwhile, for the run that follows a power cut
#   cause_follows  the line to print before the cause of a failure
#   undone         the exit code for a failure after which the undo has worked
transact() {
  : "${apply?}" "${undo:?}" "${cause_follows:?}" "${undone:?}" "${PRIVATE:?}"
  rm -rf "$undo_dir"
  mkdir -m 700 "$undo_dir"
  save_files "$@"
  printf '%s\n' "$undo" >"$undo_dir/draft"
  sync "$undo_dir/draft"
  mv "$undo_dir/draft" "$undo_dir/undo.sh"
  printf '%s\n' "$apply" >"$PRIVATE/apply"
  if sh -eu "$PRIVATE/apply" >"$PRIVATE/log" 2>&1; then
    cat "$PRIVATE/log"
    sync -f /etc /var/lib
    rm "$undo_dir/undo.sh"
    rm -r "$undo_dir"
    return 0
  fi
  cat "$PRIVATE/log"
  [ -s "$PRIVATE/cause" ] || tail -n 8 "$PRIVATE/log" >"$PRIVATE/cause"
  outcome='What it had before is back, and running.' code=$undone
  : >"$undo_dir/undoing"
  sh "$undo_dir/undo.sh" || outcome='What it had before is back, and did not come up either.' code=1
  printf '%s\n' "$cause_follows"
  cat "$PRIVATE/cause"
  printf '%s\n' "$outcome"
  return "$code"
}
