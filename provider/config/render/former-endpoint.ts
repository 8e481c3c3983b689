// What release 0.1.0 wrote for the endpoint. Hosts may still have these files, so the text can never change.
import { API_PORT, joinHostPort, LOOPBACK_PORT } from "../values/addresses";
import { unique } from "../values/objects";

export function formerHaproxyConfig(controlPlaneIps: string[]): string {
  const servers = unique(controlPlaneIps)
    .sort()
    .map((host) => `  server ${host} ${joinHostPort({ host, port: API_PORT })}`);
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
  bind 127.0.0.1:${LOOPBACK_PORT}
  option httpchk GET /readyz
  http-check expect status 200,401
  default-server check check-ssl verify none inter 1s fall 2 rise 2 on-marked-down shutdown-sessions tcp-ut 8s
${servers.join("\n")}
`;
}
