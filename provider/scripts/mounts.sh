# Tells a folder on the root disk from one whose mount is absent.

seen_mounts=/var/lib/pulumi-kubeadm/backup/mounts

# is_meant_as_mount FOLDER
is_meant_as_mount() {
  grep -qsxF -- "$1" "$seen_mounts" || findmnt --fstab -M "$1" >/dev/null ||
    [ -n "$(systemctl show -p FragmentPath --value -- "$(systemd-escape -p --suffix=mount "$1")" 2>/dev/null)" ]
}

# mount_holding FOLDER
# Prints the mount point that holds the folder, and remembers it. If one that should hold it is absent, prints that and fails.
mount_holding() (
  path=$(realpath -m "$1")
  until mountpoint -q "$path" || [ "$path" = / ]; do
    ! is_meant_as_mount "$path" || { printf '%s\n' "$path"; exit 1; }
    path=$(dirname "$path")
  done
  grep -qsxF -- "$path" "$seen_mounts" || printf '%s\n' "$path" >>"$seen_mounts"
  printf '%s\n' "$path"
)
