#!/bin/sh
case $(curl -q -sS --noproxy '*' -k -m 2 -o /dev/null -w '%{http_code} %{time_appconnect}' 'https://127.0.0.1:6443/readyz' 2>/dev/null) in
  200* | 401*) exit 0 ;;
  *' '*[1-9]*) ;;
  *) exit 1 ;;
esac
! for url in 'https://10.213.0.12:6443/readyz'; do
  curl -q -sS --noproxy '*' -k -m 1 -o /dev/null -w '%{http_code}\n' "$url" 2>/dev/null &
done | grep -Eq '200|401'
