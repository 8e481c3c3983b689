// One node's part in a move of the endpoint: a new route to the API, its proof, the switch, and the end of the old route.
import { isIP } from "node:net";
import { KUBELET_CONF } from "../../clients/kubelet-api";
import type { Member } from "../../clients/node-context";
import {
  callEndpoint,
  endpointError,
  endpointGraceMs,
  haproxy,
  keepalived,
  KEEPALIVED_FILE,
  KEEPALIVED_UNIT,
} from "../../components/endpoint";
import { serverIn } from "../../components/published-endpoint";
import { identitiesOf, type Machine, nodeIps } from "../../config/machine";
import { instancesIn, type RunningInstance } from "../../config/render/endpoint";
import type { ClusterForControlPlane } from "../../config/resource-inputs";
import { internalEndpoint } from "../../config/settings";
import {
  apiPortOf,
  DEFAULT_API_PORT,
  type HostPort,
  httpsUrl,
  joinHostPort,
  LOOPBACK_PORT,
} from "../../config/values/addresses";
import { unique } from "../../config/values/objects";
import type { NodeHost } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { look, readIfExists } from "../../runtime/reads";
import { converge, type Step } from "../../runtime/step";
import { transact } from "../../runtime/transaction";
import { pollUntil } from "../../runtime/waiting";
import { lines, type Script, sh, using } from "../../scripts/script";
import { CA_FILE, CONTROL_PLANE_KUBECONFIGS } from "../../stored/paths";
import { changeControlPlane } from "../control-plane-change";
import { awaitReport, kubeletRestart } from "../roll-nodes";

/** A node as the move knows it. `cluster.endpoint` is the one that it is to use. */
export type MovingNode = Member<ClusterForControlPlane>;

const LOOPBACK = joinHostPort({ host: "127.0.0.1", port: LOOPBACK_PORT });
const KUBESPRAY_PROXY = ["127.0.0.1", "::1"].map((host) => joinHostPort({ host, port: DEFAULT_API_PORT }));

export function serverOf({ cluster }: Pick<MovingNode, "cluster">): string {
  const { host, port } = internalEndpoint(cluster.endpoint);
  return httpsUrl(host, port);
}

const controlPlanesOf = ({ api, declared }: MovingNode): Machine[] => [...declared, ...api.controlPlanes.machines];
const peersOf = (node: MovingNode): string[] => nodeIps(controlPlanesOf(node));

function virtualIpStep(node: MovingNode, options?: { dropsOtherAddresses: boolean }): Step | undefined {
  const { remote, role, cluster, machine } = node;
  return role === "controlPlane"
    ? keepalived(remote, cluster.endpoint, machine.identity.nodeIp, () => peersOf(node), options)
    : undefined;
}

/** Starts HAProxy or keepalived for the endpoint, beside whatever runs already. */
export const setUpRoute = (node: MovingNode): Promise<void> =>
  node.remote.exclusively(() =>
    converge(node.remote, [
      haproxy(node.remote, node.cluster.endpoint, identitiesOf(controlPlanesOf(node))),
      virtualIpStep(node),
    ]),
  );

export const runningInstances = async ({ remote }: NodeHost): Promise<RunningInstance[]> =>
  instancesIn((await readIfExists(remote, KEEPALIVED_FILE)) ?? "");

/** As "host:port": the routes from this node that the move takes down. `virtualIps` are all that keepalived holds. */
const doomedRoutes = ({ role, cluster }: MovingNode, virtualIps: string[]): string[] =>
  [
    LOOPBACK,
    ...virtualIps.map((host) => joinHostPort({ host, port: apiPortOf(cluster) })),
    ...(role === "worker" ? KUBESPRAY_PROXY : []),
  ].filter(
    (route) => typeof cluster.endpoint === "string" || route !== joinHostPort(internalEndpoint(cluster.endpoint)),
  );

/** Throws unless the endpoint leads from this node to one of the cluster's API servers, by a route that stays. */
export async function proveRoute(
  node: MovingNode,
  virtualIps: string[],
  limitMs = endpointGraceMs(node.remote),
): Promise<void> {
  const { remote, cluster } = node;
  const call = sh`${callEndpoint(cluster.endpoint, sh`${CA_FILE}`)} -w '%{remote_ip} %{remote_port}'`;
  const obstacle = await pollUntil(remote.task, limitMs, async () => {
    const { code, stdout, stderr } = await remote.attempt(call);
    if (code !== 0) return stderr;
    const [host = "", port] = stdout.split(" ");
    const route = joinHostPort({ host, port: Number(port) });
    if (!doomedRoutes(node, virtualIps).includes(route)) return undefined;
    throw remote.error(
      "cannot use the new endpoint",
      `it leads to ${route}, which the move would take down`,
      "Put endpoint back. To give that address a name, list the name in certSANs, or set kubeconfig.server.",
    );
  });
  if (obstacle !== undefined) throw endpointError(node, obstacle);
}

const repoint = (node: MovingNode, file: string): Script =>
  sh`[ ! -e ${file} ] || sed -i --follow-symlinks -E ${`s#^( *server: *).*#\\1${serverOf(node)}#`} ${file}`;

/** A control plane's components call its own API server, where they can. That stays as it is. */
async function pointsElsewhere(node: MovingNode, file: string): Promise<boolean> {
  const server = serverIn(await readIfExists(node.remote, file));
  const own = node.role === "controlPlane" ? [node.machine.identity.nodeIp, "127.0.0.1", "localhost"] : [];
  return !!server && ![serverOf(node), ...own.map((host) => httpsUrl(host, apiPortOf(node.cluster)))].includes(server);
}

async function switchControlPlane(node: MovingNode): Promise<void> {
  const [admin, superAdmin, ...ofPods] = CONTROL_PLANE_KUBECONFIGS as [string, string, ...string[]];
  await node.remote.run(
    "point its kubeconfigs at the endpoint",
    lines([admin, superAdmin].map((file) => repoint(node, file))),
  );
  if ((await onEach(ofPods, (file) => pointsElsewhere(node, file))).includes(true))
    await changeControlPlane(node, {
      purpose: "point its controllers at the endpoint",
      record: {},
      alters: ofPods,
      apply: lines(ofPods.map((file) => repoint(node, file))),
      restarts: ["controllerManager", "scheduler"],
    });
}

/** These two of ours hold a watch open on the old route. Neither carries traffic. */
const RESTART_WATCHERS = sh`systemctl try-restart pulumi-kubeadm-routes pulumi-kubeadm-approver 2>/dev/null || true`;

/** The caller holds the host's lock. */
export async function switchRoute(node: MovingNode): Promise<void> {
  const { api, remote, role } = node;
  if (role === "controlPlane") await switchControlPlane(node);
  if (await pointsElsewhere(node, KUBELET_CONF)) {
    remote.task.hasChanged = true;
    await transact(remote, "point the kubelet at the endpoint", [
      { alters: [KUBELET_CONF], apply: repoint(node, KUBELET_CONF) },
      kubeletRestart(remote),
    ]);
    await awaitReport(api, node);
  }
  await remote.run("reconnect its watches", RESTART_WATCHERS);
}

async function addressesOf({ remote }: MovingNode, { host, port }: HostPort): Promise<string[]> {
  const printed = isIP(host) ? host : await look(remote, sh`getent ahosts ${host}`);
  return unique(printed.match(/^[\da-f.:]+/gm) ?? []).map((address) => joinHostPort({ host: address, port }));
}

/** The programs on the node that still have a connection over a route that is to go, or by a name that is to leave the certificates. */
export async function usersOfOldRoutes(node: MovingNode, virtualIps: string[], former: HostPort[]): Promise<string[]> {
  const [current = [], ...earlier] = await onEach([internalEndpoint(node.cluster.endpoint), ...former], (one) =>
    addressesOf(node, one),
  );
  const staying = [
    ...current,
    ...[...peersOf(node), "127.0.0.1", "::1"].map((host) => joinHostPort({ host, port: apiPortOf(node.cluster) })),
  ];
  const routes = unique([
    ...doomedRoutes(node, virtualIps),
    ...earlier.flat().filter((route) => !staying.includes(route)),
  ]);
  const filter = routes.map((route) => `dst ${route}`).join(" or ");
  const printed =
    filter && (await node.remote.run("list its connections", sh`ss -tnpH state established ${`( ${filter} )`}`));
  return unique([...printed.matchAll(/\("([^"]+)"/g)].map(([, name]) => `${name} on ${node.machine.name}`));
}

/** It starts again by itself, also if the run is killed meanwhile. */
export const pauseVirtualIp = ({ remote }: MovingNode, seconds: number): Promise<unknown> =>
  remote.exclusively(() =>
    remote.run(
      "let go of the old virtual IP",
      sh`systemd-run -q --collect --on-active=${seconds} --timer-property=AccuracySec=1 systemctl start ${KEEPALIVED_UNIT}
        systemctl stop ${KEEPALIVED_UNIT} 2>/dev/null || true`,
    ),
  );

/** Removes each HAProxy and virtual IP of ours but the endpoint's. */
export const takeDownOtherRoutes = (node: MovingNode): Promise<void> =>
  node.remote.exclusively(async () => {
    const { remote, cluster } = node;
    const calls = [
      sh`:`,
      cluster.endpoint !== undefined && sh`remove_haproxy`,
      typeof cluster.endpoint !== "object" && sh`remove_keepalived`,
    ];
    await remote.run("take down the old route to the API", using("uninstall", lines(calls)));
    await converge(remote, [virtualIpStep(node, { dropsOtherAddresses: true })]);
  });
