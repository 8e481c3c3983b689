// Checks before a node restarts, and waits for it to serve again.
import { requestOn } from "../clients/api-request";
import { ControlPlanes } from "../clients/control-planes";
import { Etcd, isOwnEtcdHealthy } from "../clients/etcd";
import { Api } from "../clients/kubernetes";
import { hasEtcdMember, isControlPlane, type Member, type MemberContext } from "../clients/node-context";
import { isApiReady } from "../components/endpoint";
import { watchingNode } from "../components/node-object";
import { milliseconds } from "../config/values/duration";
import { RERUN } from "../errors";
import { isCordonedByUs, isNetworkPending, isReady, isStarting, type KubeNode, readiness } from "../plan/objects";
import type { NodeHost } from "../runtime/access";
import { pollUntil } from "../runtime/waiting";
import { sh } from "../scripts/script";

/**
 * Waits until a control plane's own etcd member and API server are healthy, so that the next control plane may restart.
 */
export async function awaitServing(context: Member): Promise<void> {
  const { api, remote, machine, cluster } = context;
  if (!isControlPlane(context)) return;
  await remote.task.report(`${remote.label}: check that it serves`);
  if (hasEtcdMember(context)) await new Etcd(api.controlPlanes).awaitHealthy(remote.label, machine.identity.nodeIp);
  const itself = new ControlPlanes(api.controlPlanes.access, cluster.name, [machine]);
  await itself.any("reach the API server", (controlPlane) =>
    requestOn(controlPlane, { method: "GET", path: "/readyz" }),
  );
}

/** Throws unless the other control planes keep the cluster up while this one restarts. */
export async function checkQuorum(context: Member): Promise<void> {
  const { remote, api, machine, declared } = context;
  const { nodeIp } = machine.identity;
  // A member that is down cannot cost the quorum, and this restart may be what fixes it.
  if (hasEtcdMember(context)) {
    if (await isOwnEtcdHealthy(context)) await new Etcd(api.controlPlanes).checkMayRestart(remote.label, nodeIp);
  } else if (isControlPlane(context) && declared.length > 1 && (await remote.test(isApiReady(machine.identity)))) {
    if (!(await new Api(api.controlPlanes.without(machine)).isUp()))
      throw remote.error("cannot restart", "no other API server is up", `Repair or remove the others first, ${RERUN}`);
  }
}

/**
 * Returns a test for whether a Node's status was posted since the kubelet last started. An older status may still say
 * Ready.
 */
export async function freshnessTest({ remote }: NodeHost): Promise<(node: KubeNode) => boolean> {
  const started = await remote.run(
    "ask when the kubelet started",
    sh`date -u -d "$(TZ=UTC systemctl show kubelet -p ExecMainStartTimestamp --value)" +%s 2>/dev/null || date +%s`,
  );
  return (node) => Date.parse(readiness(node)?.lastHeartbeatTime ?? "") >= Number(started) * 1000;
}

/**
 * Waits for the Node after a kubelet restart. `before` is the Node as it was: a pod network that it had must be back.
 * A Node that has been deleted is left for a later step to register.
 */
export async function awaitKubelet(context: MemberContext, before: KubeNode | undefined): Promise<void> {
  const { api, remote, machine, settings } = context;
  const hadNoNetwork = !!before && isNetworkPending(before) && !isCordonedByUs(before);
  await remote.task.report(`${remote.label}: wait for its Node`);
  const isFresh = await freshnessTest(context);
  const unready = async (): Promise<string | undefined> => {
    const node = await api.node(machine.identity.nodeName);
    if (!node) return undefined;
    if (!isFresh(node)) return "its kubelet has not reported since it started";
    if (node.status.nodeInfo?.kubeletVersion !== `v${settings.version}`)
      return "its Node does not show the new version";
    const awaitsNetwork = isNetworkPending(node) && (hadNoNetwork || isStarting(node));
    return isReady(node) || awaitsNetwork ? undefined : `its Node is not Ready: ${readiness(node)?.message}`;
  };
  const limitMs = milliseconds(remote.task.timeouts.retry);
  const obstacle = await watchingNode(context, (pause) => pollUntil(remote.task, limitMs, unready, pause));
  if (obstacle) throw remote.error("did not come back", obstacle, `See \`journalctl -u kubelet\` there, ${RERUN}`);
}
