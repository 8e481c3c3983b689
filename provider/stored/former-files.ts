// What release 0.1.0 wrote on hosts. They may still have these files, which is no drift, so no text here can change.
import { CONFIG_DIR } from "./paths";

export function formerHaproxyConfig(controlPlaneIps: string[]): string {
  const servers = [...new Set(controlPlaneIps)]
    .sort()
    .map((host) => `  server ${host} ${host.includes(":") ? `[${host}]` : host}:6443`);
  return `global
  maxconn 2000
defaults
  mode tcp
  timeout connect 1s
  timeout client 4h
  timeout server 4h
  timeout check 2s
  retries 3
  option redispatch 1
listen api
  bind 127.0.0.1:6444
  option httpchk GET /readyz
  http-check expect status 200,401
  default-server check check-ssl verify none inter 1s fall 2 rise 2 on-marked-down shutdown-sessions tcp-ut 8s
${servers.join("\n")}
`;
}

export const FORMER_KEEPALIVED_CHECK = `#!/bin/sh
curl -q -sS --noproxy '*' -k -m 2 -o /dev/null -w '%{http_code}' 'https://127.0.0.1:6443/readyz' 2>/dev/null | grep -Eq '200|401'
`;
export const FORMER_KEEPALIVED_CHECK_SECONDS = 3;

/** The pod network's second unit ran this. */
export const FORMER_ROUTES_SCRIPT = `${CONFIG_DIR}/routes.sh`;
/** The pod network's script had the peers written into it, and lacked this function. */
export const PEERS_FOLLOWER = "follow_peers";
/** A network script that lacks this function polls. */
export const EVENTS_FUNCTION = "network_events";
