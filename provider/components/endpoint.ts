// How a node reaches the API servers.
import type { NodeContext } from "../clients/node-context";
import { haproxyConfig, instancesIn, keepalivedConfig, keepalivedPeers } from "../config/render/endpoint";
import { daemonUnit } from "../config/render/units";
import { type Endpoint, internalEndpoint } from "../config/settings";
import {
  apiPortOf,
  type ApiServerAddress,
  apiServerUrl,
  contains,
  httpsUrl,
  joinHostPort,
  LOOPBACK_PORT,
} from "../config/values/addresses";
import { milliseconds } from "../config/values/duration";
import { unique } from "../config/values/objects";
import { type HostError, RERUN } from "../errors";
import { managed, type Managed } from "../runtime/managed";
import { answers } from "../runtime/probes";
import { gather, holds, look } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { lazily, type Step } from "../runtime/step";
import { pollUntil } from "../runtime/waiting";
import { CURL, lines, PRIVATE_DIR, type Script, sh, stretched, using } from "../scripts/script";
import { enable, isRunning, systemctl, unitPath } from "../scripts/systemd";
import { FORMER_KEEPALIVED_CHECK, FORMER_KEEPALIVED_CHECK_SECONDS, formerHaproxyConfig } from "../stored/former-files";
import { CONFIG_DIR } from "../stored/paths";

const HAPROXY_UNIT = "pulumi-kubeadm-haproxy";
export const KEEPALIVED_UNIT = "pulumi-kubeadm-keepalived";
const HAPROXY_FILE = `${CONFIG_DIR}/haproxy.cfg`;
export const KEEPALIVED_FILE = `${CONFIG_DIR}/keepalived.conf`;
const CHECK_FILE = `${CONFIG_DIR}/check-api.sh`;
/** Long enough for a cloud load balancer's health checks to pass. */
const ENDPOINT_GRACE_MS = 55_000;

export const endpointGraceMs = ({ task }: Remote): number =>
  Math.min(ENDPOINT_GRACE_MS * task.slowness, milliseconds(task.timeouts.retry));

export const isApiReady = (server: ApiServerAddress): Script => answers(`${apiServerUrl(server)}/readyz`);

interface Balancer {
  name: Managed["name"];
  unit: string;
  config: Managed["files"][number];
}

/** On a reload, the old process keeps its connections until they end. */
export function runHaproxy(remote: Remote, { name, unit, config }: Balancer): Step {
  const service = {
    Type: "notify",
    ExecStart: `/usr/bin/env haproxy -Ws -f ${config.path}`,
    ExecReload: "/bin/sh -c 'kill -USR2 $MAINPID'",
    KillMode: "mixed",
    SuccessExitStatus: "143",
  };
  return managed(remote, {
    name,
    files: [
      config,
      {
        path: unitPath(unit),
        content: daemonUnit("Load balancer for the Kubernetes API", service, { Before: "kubelet.service" }),
      },
    ],
    checks: { "HAProxy is stopped": isRunning(unit) },
    activate: lines([sh`haproxy -cq -f ${config.path}`, enable(unit), systemctl("reload-or-restart", unit)]),
  });
}

export function haproxy(remote: Remote, endpoint: Endpoint, controlPlanes: ApiServerAddress[]): Step | undefined {
  if (endpoint !== undefined) return undefined;
  const config = {
    path: HAPROXY_FILE,
    content: haproxyConfig(controlPlanes),
    formerly: [
      formerHaproxyConfig(controlPlanes.map(({ nodeIp }) => nodeIp)),
      haproxyConfig(controlPlanes, LOOPBACK_PORT, true),
    ],
  };
  return runHaproxy(remote, { name: "point HAProxy at the control planes", unit: HAPROXY_UNIT, config });
}

function linkNear(printed: string, virtualIp: string, nodeIp: string): string | undefined {
  const links = [...printed.matchAll(/^\d+: (\S+)\s+inet (\S+)/gm)].map((match) => ({
    link: match[1]!,
    range: match[2]!,
  }));
  const near = links.filter(({ range }) => range !== `${virtualIp}/32` && contains(range, virtualIp));
  return (near.find(({ range }) => range.startsWith(`${nodeIp}/`)) ?? near[0])?.link;
}

function linkFor(remote: Remote, printed: string, virtualIp: string, nodeIp: string): string {
  const link = linkNear(printed, virtualIp, nodeIp);
  if (link) return link;
  throw remote.error(
    `cannot hold the virtual IP ${virtualIp}`,
    "it is on none of the machine's subnets",
    "Choose one that is, or set endpoint.interface.",
  );
}

/** True too if the endpoint is no virtual IP. */
export async function canHoldVirtualIp({ remote, cluster: { endpoint }, machine }: NodeContext): Promise<boolean> {
  if (typeof endpoint !== "object") return true;
  if (endpoint.interface) return holds(remote, sh`ip link show dev ${endpoint.interface}`);
  return !!linkNear(await look(remote, sh`ip -o -4 addr show`), endpoint.virtualIp, machine.identity.nodeIp);
}

/**
 * Passes if this API server is ready, or if it completes a TLS handshake and no peer is ready within a second.
 * The peers are asked last, so a fault that reaches every API server together moves nothing.
 */
function mayHoldAddress(peers: string[], port: number): Script {
  const readyz = (ip: string): string => `${httpsUrl(ip, port)}/readyz`;
  return sh`case $(${CURL} -k -m 2 -o /dev/null -w '%{http_code} %{time_appconnect}' ${readyz("127.0.0.1")} 2>/dev/null) in
  200* | 401*) exit 0 ;;
  *' '*[1-9]*) ;;
  *) exit 1 ;;
esac
! for url in ${unique(peers).sort().map(readyz)}; do
  ${CURL} -k -m 1 -o /dev/null -w '%{http_code}\n' "$url" 2>/dev/null &
done | grep -Eq '200|401'`;
}

const asProgram = (script: Script): string => `#!/bin/sh\n${script.text}\n`;

export function keepalived(
  remote: Remote,
  endpoint: Endpoint,
  nodeIp: string,
  peersFrom: (current: string[]) => string[],
  { dropsOtherAddresses = false } = {},
): Step | undefined {
  if (typeof endpoint !== "object") return undefined;
  const name = "set up keepalived";
  const pids = `--pid /run/${KEEPALIVED_UNIT}.pid --vrrp_pid /run/${KEEPALIVED_UNIT}-vrrp.pid`;
  const service = {
    ExecStart: `/usr/bin/env keepalived --dont-fork --log-console --no-syslog --vrrp ${pids} -f ${KEEPALIVED_FILE}`,
    ExecReload: "/bin/sh -c 'kill -HUP $MAINPID'",
    KillMode: "mixed",
  };
  return lazily(name, async () => {
    const seen = await gather(remote, { config: sh`cat ${KEEPALIVED_FILE}`, addresses: sh`ip -o -4 addr show` });
    const link = endpoint.interface ?? linkFor(remote, seen.addresses, endpoint.virtualIp, nodeIp);
    const peers = peersFrom(keepalivedPeers(seen.config));
    const current = instancesIn(seen.config).filter(
      (one) => !dropsOtherAddresses || one.virtualIp === endpoint.virtualIp,
    );
    const instance = { ...endpoint, interface: link, nodeIp, peers, checkScript: CHECK_FILE, current };
    return managed(remote, {
      name,
      files: [
        // The check is an executable of its own, since keepalived drops a check that runs through a link such as /bin/sh.
        {
          path: CHECK_FILE,
          content: asProgram(
            mayHoldAddress(
              peers.filter((peer) => peer !== nodeIp),
              internalEndpoint(endpoint).port,
            ),
          ),
          formerly: [FORMER_KEEPALIVED_CHECK],
          mode: "755",
        },
        {
          path: KEEPALIVED_FILE,
          content: keepalivedConfig({ ...instance, checkSeconds: 5 }),
          formerly: [keepalivedConfig({ ...instance, checkSeconds: FORMER_KEEPALIVED_CHECK_SECONDS })],
        },
        { path: unitPath(KEEPALIVED_UNIT), content: daemonUnit("Virtual IP for the Kubernetes API", service) },
      ],
      checks: { "keepalived is stopped": isRunning(KEEPALIVED_UNIT) },
      activate: lines([
        sh`ip link show dev ${link} >/dev/null`,
        enable(KEEPALIVED_UNIT),
        systemctl("reload-or-restart", KEEPALIVED_UNIT),
      ]),
    });
  });
}

/** keepalived hands the virtual IP to another control plane as it stops. */
export const removeKeepalived = using("uninstall", sh`remove_keepalived`);

/** Any answer will do, if it comes from a server that the cluster's CA has signed. */
export function callEndpoint(endpoint: Endpoint, caFile: Script): Script {
  const { host, port } = internalEndpoint(endpoint);
  return sh`${CURL} -m ${stretched(3)} -o /dev/null --cacert ${caFile} ${httpsUrl(host, port)}/version`;
}

export function endpointError(
  { remote, cluster: { endpoint }, declared }: Pick<NodeContext, "remote" | "cluster" | "declared">,
  because: string,
): HostError {
  const apiPort = apiPortOf(declared[0]?.identity ?? {});
  const check = {
    undefined: `that it can reach port ${apiPort} of the control planes`,
    string: `that the endpoint resolves on every node, and forwards TCP, without ending TLS, to port ${apiPort} of the control planes`,
    object: "that the network lets the control planes send VRRP and take the address",
  }[typeof endpoint as "undefined" | "string" | "object"];
  const problem = `the endpoint ${joinHostPort(internalEndpoint(endpoint))} does not lead to the API server`;
  return remote.error(problem, because.split("\n")[0], `Check ${check}, ${RERUN}`);
}

export async function checkEndpointBeforeJoin(context: NodeContext, caCertificate: string): Promise<void> {
  const { remote, cluster } = context;
  const obstacle = await pollUntil(remote.task, endpointGraceMs(remote), async () => {
    const { code, stderr } = await remote.attempt(sh`${PRIVATE_DIR}
      printf %s ${caCertificate} >"$dir/ca.crt"; ${callEndpoint(cluster.endpoint, sh`"$dir/ca.crt"`)}`);
    return code === 0 ? undefined : stderr;
  });
  if (obstacle !== undefined) throw endpointError(context, obstacle);
}

/** Checks as much of an endpoint as can be checked before it leads to an API server. */
export async function checkEndpointIsUsable(
  context: Pick<NodeContext, "remote" | "cluster" | "declared">,
): Promise<void> {
  const { remote, cluster } = context;
  const { host, port } = internalEndpoint(cluster.endpoint);
  if (typeof cluster.endpoint === "string" && !(await remote.test(sh`getent ahosts ${host}`))) {
    throw endpointError(context, `the name ${host} does not resolve there`);
  }
  if (typeof cluster.endpoint !== "object") return;
  const isTaken = sh`ip neigh flush to ${host}; ${CURL} -k -m 1 ${httpsUrl(host, port)} >/dev/null 2>&1 || true
    ip neigh show to ${host} | grep -q lladdr || ip -o addr show to ${host} | grep -q .`;
  if (await remote.test(isTaken))
    throw remote.error(
      `cannot hold the virtual IP ${host}`,
      "it is in use",
      "Choose a free address for endpoint.virtualIp.",
    );
}
