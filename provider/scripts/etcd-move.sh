# Moves a member's data to another folder. Wherever this is cut short, the manifest names a folder with the newest data.

. ./etcd-stop.sh

manifest=/etc/kubernetes/manifests/etcd.yaml
# The kubelet ignores a name that starts with a dot.
parked=/etc/kubernetes/manifests/.etcd.yaml.moving

# is_same_folder FOLDER FOLDER
is_same_folder() {
  [ "$(stat -Lc %d:%i "$1")" = "$(stat -Lc %d:%i "$2")" ]
}

# check_move FROM TO
# Prints why the data cannot move, if it cannot.
check_move() (
  [ -d "$1/member/snap" ] || { echo "$1 holds no etcd data"; exit; }
  case $2/ in "$1"/member/*) echo "$2 is within etcd's data"; exit ;; esac
  [ -d "$2" ] || { mkdir -p "$(dirname "$2")" && mkdir -m 700 "$2"; } || { echo "$2 cannot be made"; exit; }
  ! is_same_folder "$1" "$2" || exit 0
  [ ! -e "$2/member" ] || { echo "$2/member holds other etcd data"; exit; }
  for part in member member/snap member/wal; do
    if [ -L "$1/$part" ] || mountpoint -q "$1/$part"; then echo "$1/$part is a link or a mount"; exit; fi
  done
  case $(stat -fc %T "$2") in tmpfs | ramfs) echo "$2 is in memory, and a reboot would erase it"; exit ;; esac
  needed=$(($(du -sm "$1/member" | cut -f 1) + 256))
  [ "$(df -B1M --output=avail "$2" | tail -n 1)" -ge "$needed" ] || echo "$2 has less than $needed MiB free"
)

# switch_folder FROM TO MANIFEST
# MANIFEST is a file that runs etcd on TO. Putting it in place is what makes the copy count. Data in TO is out of date.
switch_folder() {
  [ ! -e "$manifest" ] || mv "$manifest" "$parked"
  sync "${manifest%/*}"
  await_etcd_exit || { mv "$parked" "$manifest"; return 1; }
  if ! is_same_folder "$1" "$2"; then
    rm -rf --one-file-system "$2/member" "$2/.member.draft"
    cp -a "$1/member" "$2/.member.draft" || { mv "$parked" "$manifest"; return 1; }
    mv -T "$2/.member.draft" "$2/member"
    sync -f "$2"
  fi
  install -m 600 "$3" "$parked.draft"
  sync "$parked.draft"
  mv -fT "$parked.draft" "$manifest"
  rm -f "$parked"
  sync "${manifest%/*}"
}

# drop_copy FOLDER FOLDER_IN_USE
drop_copy() {
  is_same_folder "$1" "$2" || rm -rf --one-file-system "$1/member" "$1/.member.draft"
}

# A kubelet that has not reached the API since it started, as after a power cut, ends no pod whose manifest is gone.
end_etcd() {
  mv "$manifest" "$parked"
  systemctl stop kubelet
  sleep 2
  etcd_pid=$(find_etcd)
  [ -z "$etcd_pid" ] || kill "$etcd_pid" || true
  systemctl start kubelet || true
}

# undo_move FROM TO FORMER_MANIFEST REVISION
# REVISION is in the manifest that runs etcd on TO. Once that has been in place, the data in FROM may be behind.
undo_move() {
  [ -e "$manifest" ] || mv "$parked" "$manifest"
  if grep -qF "$4" "$manifest"; then
    end_etcd
    switch_folder "$2" "$1" "$3"
  elif ! grep -qF -- "$2" "$manifest" || cmp -s "$3" "$manifest"; then
    rm -f "$parked"
  else
    # Someone has edited the manifest since, so neither copy is known to be the spare one.
    return 0
  fi
  drop_copy "$2" "$1"
}
