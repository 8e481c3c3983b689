// Configuration for HAProxy and keepalived, either of which can provide the control plane endpoint.
import { addressBytes, apiPortOf, type ApiServerAddress, joinHostPort, LOOPBACK_PORT } from "../values/addresses";
import { unique } from "../values/objects";

/**
 * The backend `ready` carries no traffic. It counts the API servers whose /readyz passes within a second.
 * While there is such a server, `api` checks /readyz too. While there is none, `api` only checks for life.
 * A lone server has no rival, so its readiness is not worth a handshake. With `countsReady` it gets one, as in earlier releases.
 */
export function haproxyConfig(controlPlanes: ApiServerAddress[], port = LOOPBACK_PORT, countsReady = false): string {
  const apiPort = apiPortOf(controlPlanes[0] ?? {});
  const servers = unique(controlPlanes.map(({ nodeIp }) => nodeIp))
    .sort()
    .map((host, index) => `  server cp${index} ${joinHostPort({ host, port: apiPort })}`);
  // - `ready` checks more often and gives up sooner, so it is empty before `api` sees a second failure.
  // - HAProxy starts with every server up, so the count means nothing until a check has set proc.was_ready.
  // - "alive" is not a valid path. Go's HTTP server answers it with 400, before authentication, queueing or etcd.
  // - If every server fails even that check, `persist` and `use-server` still try one.
  // - A reload leaves open connections with a process that runs no more health checks. tcp-ut makes the
  //   kernel end those too when their control plane goes silent.
  return `global
  maxconn 2000
  set-var proc.was_ready int(0)
defaults
  mode tcp
  timeout connect 1s
  timeout client 4h
  timeout server 4h
  retries 3
  option redispatch 1
backend ready
  timeout check 1s
  option httpchk GET /readyz
  http-check expect status 200,401
  http-check set-var(proc.was_ready) int(1)
  default-server check check-ssl verify none inter 750ms fall 1 rise 2
${servers.length > 1 || countsReady ? servers.join("\n") : "  # none"}
listen api
  bind 127.0.0.1:${port}
  timeout check 2s
  option httpchk
  http-check send meth GET uri-lf %[nbsrv(ready),mul(proc.was_ready),iif(/readyz,alive)]
  http-check expect status 200,400,401
  option persist
  use-server cp%[rand(${servers.length})] if { nbsrv(api) eq 0 }
  default-server check check-ssl verify none inter 1s fall 2 rise 2 on-marked-down shutdown-sessions tcp-ut 8s
${servers.join("\n")}
`;
}

export interface VrrpInstance {
  virtualIp: string;
  interface: string;
  routerId?: number;
  nodeIp: string;
  peers: string[];
  checkScript: string;
  /** keepalived counts a check that takes longer as failed. */
  checkSeconds: number;
  /** The instances that the machine has now. Those of other addresses stay, as they must while the endpoint moves. */
  current?: RunningInstance[];
}

export interface RunningInstance {
  name: string;
  virtualIp: string;
  routerId: number;
  text: string;
}

export const instancesIn = (config: string): RunningInstance[] =>
  config
    .split(/^(?=vrrp_instance )/m)
    .slice(1)
    .map((text) => ({
      name: text.split(" ")[1]!,
      virtualIp: /virtual_ipaddress \{\s*(\S+)/.exec(text)?.[1] ?? "",
      routerId: Number(/virtual_router_id (\d+)/.exec(text)?.[1]),
      text,
    }));

const lastByte = (address: string): number => addressBytes(address).at(-1)!;

export const routerIdOf = ({ virtualIp, routerId }: Pick<VrrpInstance, "virtualIp" | "routerId">): number =>
  routerId ?? (lastByte(virtualIp) || 255);

export function keepalivedConfig({
  virtualIp,
  interface: link,
  routerId,
  nodeIp,
  peers,
  checkScript,
  checkSeconds,
  current = [],
}: VrrpInstance): string {
  const others = current.filter((one) => one.virtualIp !== virtualIp);
  // A reload drops the address of an instance whose name changes.
  const name =
    current.find((one) => one.virtualIp === virtualIp)?.name ??
    (others.some((one) => one.name === "api") ? `api_${virtualIp.replaceAll(".", "_")}` : "api");
  // The node lists itself as a peer, so that a lone control plane already uses unicast, as later ones will.
  // Priorities differ so that two VRRP backups do not take over at once. A higher priority takes over sooner.
  return `global_defs {
  script_user root
  enable_script_security
}
vrrp_script api {
  script "${checkScript}"
  interval 1
  timeout ${checkSeconds}
  fall 2
  rise 2
  init_fail
}
vrrp_instance ${name} {
  state BACKUP
  nopreempt
  interface ${link}
  virtual_router_id ${routerIdOf({ virtualIp, routerId })}
  priority ${150 + (lastByte(nodeIp) % 100)}
  advert_int 1
  unicast_src_ip ${nodeIp}
  unicast_peer {
${unique([nodeIp, ...peers])
  .sort()
  .map((peer) => `    ${peer}`)
  .join("\n")}
  }
  virtual_ipaddress {
    ${virtualIp}
  }
  track_script {
    api
  }
}
${others.map(({ text }) => text).join("")}`;
}

export const keepalivedPeers = (config: string): string[] =>
  /unicast_peer \{([^}]*)\}/.exec(config)?.[1]?.match(/\S+/g) ?? [];
