set -eu; umask 022; export LC_ALL=C PATH='/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'; cd /
while sleep 2; do [ "$({ ip -4 route show proto 107; ip -6 route show proto 107 2>/dev/null; } | cut -d ' ' -f 1 | sort)" = '10.244.2.0/24
10.244.3.0/24' ] || { printf %s 'route replace 10.244.2.0/24 via 10.213.0.12 proto 107
route replace 10.244.3.0/24 via 10.213.0.13 proto 107
' | 'ip' -batch -; } 2>/dev/null || true; done
