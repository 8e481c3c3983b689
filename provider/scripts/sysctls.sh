# Remembers what each of the program's sysctls was before, so that one which leaves the program gets that value back.

# print_sysctls NAME_OR_PATTERN
print_sysctls() {
  case $1 in
    *[*?[]*) sysctl -a | while read -r line; do
      # shellcheck disable=SC2254 # It is a pattern.
      case ${line%% *} in $1) printf '%s\n' "$line" ;; esac
    done ;;
    *) sysctl "$1" ;;
  esac
}

# track_sysctls NAME...
# Takes the names that the program sets from now on.
# shellcheck disable=SC2120 # A reset gives no names.
track_sysctls() (
  originals=/var/lib/pulumi-kubeadm/sysctls
  [ $# -gt 0 ] || rm -f /etc/sysctl.d/99-zy-pulumi-kubeadm.conf
  for file in "$originals"/*; do
    [ -e "$file" ] || continue
    ! printf '%s\n' "$@" | tr / % | grep -qxF "${file##*/}" || continue
    sysctl -q -p "$file" || true
    rm "$file"
  done
  for name; do
    mkdir -p "$originals"
    file=$originals/$(printf %s "$name" | tr / %)
    # The file stays empty for a setting whose module is not loaded yet.
    [ -e "$file" ] || print_sysctls "$name" >"$file" 2>/dev/null || true
  done
)
