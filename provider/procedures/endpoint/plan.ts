// The row of a move of the endpoint.
import { isMemberOf, probeMembers } from "../../clients/probe-members";
import { keepalived } from "../../components/endpoint";
import { type ClusterInputs, dueRestore } from "../../config/cluster-inputs";
import { nodeIps } from "../../config/machine";
import { type Endpoint, internalEndpoint } from "../../config/settings";
import { joinHostPort } from "../../config/values/addresses";
import { hasUnknown } from "../../config/values/unknown";
import { disrupts } from "../../plan/actions";
import { touches } from "../../plan/changes";
import { removalCondition } from "../../plan/cluster-change";
import { machinesIn } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { converge } from "../../runtime/step";
import { unchangedIfUndone } from "../../runtime/transaction";
import { asRunning, type ClusterMembers } from "../participants";
import {
  type Asked,
  type Edit,
  NODE_WORK,
  type Procedure,
  type ProcedureRun,
  REPAIRS,
  type Unfinished,
} from "../procedure";
import type { ObservedControlPlane } from "../under-way";
import { awaitStaging } from "../workers";
import { endpointDrift, moveEndpoint, UNFINISHED_MOVE } from "./move";

const describeEndpoint = (endpoint: Endpoint): string =>
  hasUnknown(endpoint)
    ? "the new one"
    : endpoint === undefined
      ? "HAProxy on each node"
      : joinHostPort(internalEndpoint(endpoint));

const addressOf = ({ endpoint }: ClusterInputs): string => joinHostPort(internalEndpoint(endpoint));

const reachedOn = (controlPlanes: ObservedControlPlane[]): string[] =>
  controlPlanes.flatMap(({ credentials }) => credentials.endpoint ?? []);

function underWay(controlPlanes: ObservedControlPlane[], _asked: Asked, edit?: Edit): Unfinished | undefined {
  const moves = controlPlanes.flatMap(({ move }) => move ?? []);
  if (moves.length > 0) {
    const hasSwitched = moves.some(({ switchedTo }) => switchedTo);
    return { problem: UNFINISHED_MOVE, goesWith: [...REPAIRS, "removal", ...(hasSwitched ? NODE_WORK : [])] };
  }
  const [reached] = reachedOn(controlPlanes);
  if (!edit || !reached || reachedOn(controlPlanes).includes(addressOf(edit.news))) return undefined;
  if (touches(edit.changed, "endpoint") || edit.olds.needs?.includes("endpoint") || dueRestore(edit.olds, edit.news))
    return undefined;
  return {
    problem: `its endpoint has moved to ${reached}, which the stack's state does not know`,
    goesWith: [],
    missingEdit: "Give endpoint the value that it had for that move. A later edit can move it back. Make that edit",
  };
}

async function followEndpoint(run: ProcedureRun): Promise<string[]> {
  const { api, before, changed, isRestored } = run;
  const isEdited = touches(changed, "endpoint");
  if (!isEdited && !((isRestored || before?.needs?.includes("endpoint")) && (await endpointDrift(run)).length > 0))
    return [];
  await awaitStaging(api, "the programs for the endpoint", "has not moved its endpoint");
  const from = before && isEdited && !isRestored ? { endpoint: before.endpoint } : undefined;
  const move = { ...(await asRunning(run)), from };
  let pending: string[] = [];
  await unchangedIfUndone(api.task, async () => void (pending = await moveEndpoint(move)));
  return pending;
}

/** keepalived must list a joining node as a peer first. Otherwise that node hears no VRRP, and takes the virtual IP too. */
async function addVirtualIpPeers({ api: { controlPlanes }, clusterId, cluster }: ClusterMembers): Promise<void> {
  if (typeof cluster.endpoint !== "object") return;
  const members = (await probeMembers(controlPlanes.access, controlPlanes.machines)).filter(isMemberOf(clusterId));
  const peers = nodeIps([...cluster.controlPlanes, ...machinesIn(members)]);
  await onEach(members, ({ remote, machine }) =>
    remote.exclusively(() =>
      converge(remote, [keepalived(remote, cluster.endpoint, machine.identity.nodeIp, () => peers)]),
    ),
  );
}

export const ENDPOINT: Procedure = {
  id: "endpoint",
  waitsForWindow: true,
  edit: { verb: "move its endpoint", arguments: "endpoint" },
  due: ({ olds, news, changed }, isNeeded) => [
    (touches(changed, "endpoint") || isNeeded) &&
      disrupts(
        `move the endpoint to ${describeEndpoint(news.endpoint)}: prove it from every node, restart the kubelets that use the old one and kube-proxy, and take the old one down`,
      ),
    ...(touches(changed, "endpoint") && !dueRestore(olds, news)
      ? [removalCondition("endpoint", olds, news), { needsEveryWorker: "endpoint" }]
      : []),
  ],
  // Without a move, it only tells keepalived of the control planes that join.
  follows: () => true,
  underWay,
  isDone: (controlPlanes, news) => reachedOn(controlPlanes).includes(addressOf(news)),
  isRevertible: true,
  drift: endpointDrift,
  async run(run) {
    const pending = await followEndpoint(run);
    await addVirtualIpPeers(run);
    return { pending };
  },
};
