// Moves the cluster to the program's endpoint. The old route stays up until nothing on any node uses it.
import { isDeepStrictEqual } from "node:util";
import { isMemberOf, probeMembers } from "../../clients/probe-members";
import { certifyNames, namesIn, reissueApiCertificate, servedCertificate } from "../../components/api-certificate";
import { updateCredentialRecord } from "../../components/credential-record";
import { checkEndpointIsUsable } from "../../components/endpoint";
import { removeLocalProxy } from "../../components/local-proxy";
import { pointCalico, pointKubeProxy, publishedEndpoint, publishEndpoint } from "../../components/published-endpoint";
import { isSameMachine } from "../../config/machine";
import { routerIdOf, type RunningInstance } from "../../config/render/endpoint";
import { type Endpoint, internalEndpoint } from "../../config/settings";
import { joinHostPort, splitHostPort } from "../../config/values/addresses";
import { unique } from "../../config/values/objects";
import { HostError, RERUN } from "../../errors";
import type { NodeHost } from "../../runtime/access";
import { onEach, together } from "../../runtime/concurrency";
import { countedOperation, operation } from "../../runtime/operation";
import { readJsonFile } from "../../runtime/reads";
import { begin, converge } from "../../runtime/step";
import { UndoneError } from "../../runtime/transaction";
import { readUntil } from "../../runtime/waiting";
import { writeFile } from "../../scripts/files";
import { sh } from "../../scripts/script";
import { type EndpointMoveRecord, endpointMoveSchema } from "../../stored/endpoint-move";
import { ENDPOINT_MOVE_FILE } from "../../stored/paths";
import {
  checkAllTakePart,
  checkNoneLeaves,
  type ClusterMembers,
  controlPlaneOf,
  findParticipants,
  reachControlPlanes,
} from "../participants";
import { rollNodes } from "../roll-nodes";
import type { Worker } from "../workers";
import {
  type MovingNode,
  pauseVirtualIp,
  proveRoute,
  runningInstances,
  serverOf,
  setUpRoute,
  switchRoute,
  takeDownOtherRoutes,
  usersOfOldRoutes,
} from "./routes";

export interface EndpointMove extends ClusterMembers {
  /**
   * The endpoint to go back to if the new one does not work. Unset if no edit asks for the move, or after a restore:
   * then it has no way back, and goes on without the nodes that cannot take part.
   */
  from?: { endpoint: Endpoint };
}

interface Moving extends EndpointMove {
  controlPlanes: MovingNode[];
  workers: (Worker & MovingNode)[];
  /** Those that keepalived holds. */
  instances: RunningInstance[];
  /** Those of an earlier run that has begun a move, so that some nodes may depend on the new route already. */
  records: EndpointMoveRecord[];
  /** The nodes that cannot take part, in words. */
  absentees: string[];
}

/** How long connections over the old route get to end. */
const DRAINING_MS = 20_000;

const nodes = ({ controlPlanes, workers }: Moving): MovingNode[] => [...controlPlanes, ...workers];
const virtualIpsOf = ({ instances }: Moving): string[] => unique(instances.map(({ virtualIp }) => virtualIp));

const readRecord = ({ remote }: NodeHost): Promise<EndpointMoveRecord | undefined> =>
  readJsonFile(remote, ENDPOINT_MOVE_FILE, endpointMoveSchema);
const readRecords = async (controlPlanes: NodeHost[]): Promise<EndpointMoveRecord[]> =>
  (await onEach(controlPlanes, readRecord)).filter((one) => !!one);
const writeRecord = ({ remote }: NodeHost, record: EndpointMoveRecord): Promise<unknown> =>
  remote.exclusively(() =>
    remote.run(
      "note that the endpoint moves",
      writeFile({ path: ENDPOINT_MOVE_FILE, content: JSON.stringify(record) }),
    ),
  );

/** A node that misses the move would be cut off. One that is silent and unlisted is on its way out. */
async function findNodes(move: EndpointMove): Promise<Omit<Moving, keyof EndpointMove>> {
  const { api, from } = move;
  const reached = await reachControlPlanes(move);
  const { workers, absentees } = await findParticipants(reached, { ignoresSilent: true });
  if (from) {
    checkNoneLeaves(api, move.cluster.controlPlanes, "cannot move its endpoint");
    await checkAllTakePart(reached, "move its endpoint");
    if (absentees.length > 0)
      throw new HostError(api.controlPlanes.label, {
        problem: "cannot move its endpoint",
        because: absentees.slice(0, 5).join(", and "),
        next: "Put endpoint back. Bring back, list or remove each such node in an edit of its own.",
      });
  }
  const paused = api.task.run.declared.pausedControlPlanes.get(move.cluster.name) ?? [];
  const controlPlanes = reached.controlPlanes.filter(
    ({ machine }) =>
      !paused.includes(machine.name) && move.cluster.controlPlanes.some((other) => isSameMachine(other, machine)),
  );
  return {
    controlPlanes,
    workers: workers.map((worker) => ({ ...controlPlaneOf(reached, worker), ...worker, role: "worker" as const })),
    instances: (await onEach(controlPlanes, runningInstances)).flat(),
    records: await readRecords(controlPlanes),
    absentees: [
      ...absentees,
      ...reached.failures.map(({ where }) => `${where} is down`),
      ...paused.map((name) => `${name} is paused`),
    ],
  };
}

async function checkIsFree({ controlPlanes: [first], cluster: { endpoint }, instances }: Moving): Promise<void> {
  if (!first) return;
  if (typeof endpoint !== "object" || !instances.some(({ virtualIp }) => virtualIp === endpoint.virtualIp))
    await checkEndpointIsUsable(first);
  const rival =
    typeof endpoint === "object" &&
    instances.find((one) => one.virtualIp !== endpoint.virtualIp && one.routerId === routerIdOf(endpoint));
  if (rival)
    throw first.remote.error(
      "cannot hold both virtual IPs during the move",
      `${rival.virtualIp} has the router id ${rival.routerId} too`,
      `Give the new one another endpoint.routerId, ${RERUN}`,
    );
}

const readNames = async ({ remote }: NodeHost): Promise<string[]> => namesIn(await servedCertificate(remote));

async function addName(node: MovingNode, { api, from }: Moving): Promise<void> {
  const { remote, cluster } = node;
  const [names, earlier, published] = await together(readNames(node), readRecord(node), publishedEndpoint(api));
  const candidates = [
    from && internalEndpoint(from.endpoint),
    published ? splitHostPort(published) : undefined,
    ...(earlier?.former ?? []),
  ];
  const former = candidates.flatMap((one) =>
    one && names.includes(one.host) ? [[joinHostPort(one), one] as const] : [],
  );
  await begin(remote, "add the endpoint to the API server's certificate");
  await writeRecord(node, { former: [...new Map(former).values()] });
  if (!names.includes(internalEndpoint(cluster.endpoint).host)) await reissueApiCertificate(node, cluster, names);
}

/** Also records the endpoint that the node is left with, so that a state from before the move is seen to be behind. */
const endMove = ({ remote, cluster }: MovingNode): Promise<unknown> =>
  remote.exclusively(async () => {
    const endpoint = joinHostPort(internalEndpoint(cluster.endpoint));
    await updateCredentialRecord(remote, (record) => ({ ...record, endpoint }));
    await remote.run("note that the endpoint has moved", sh`rm -f ${ENDPOINT_MOVE_FILE}`);
  });

/** Takes back all that came before the proof. */
async function goBack(moving: Moving, endpoint: Endpoint, namesBefore: string[][]): Promise<void> {
  const asBefore = (node: MovingNode): MovingNode => ({ ...node, cluster: { ...node.cluster, endpoint } });
  await onEach(nodes(moving).map(asBefore), takeDownOtherRoutes);
  await onEach([...moving.controlPlanes.map(asBefore).entries()], ([index, node]) =>
    node.remote.exclusively(async () => {
      if (!isDeepStrictEqual(await readNames(node), namesBefore[index]))
        await reissueApiCertificate(node, node.cluster, namesBefore[index]!);
      await endMove(node);
    }),
  );
}

const OPEN_NEW_ROUTE = operation<Moving>()
  .everywhere("add its name to the certificates", {
    nodes: ({ controlPlanes }) => controlPlanes,
    run: (node, moving) => node.remote.exclusively(() => addName(node, moving)),
  })
  .everywhere("set it up", { nodes, run: setUpRoute })
  .phase("prove it from every node", async (moving) => {
    await moving.api.task.report("try the new endpoint from every node");
    await onEach(nodes(moving), (node) => proveRoute(node, virtualIpsOf(moving)));
  });

async function openNewRoute(moving: Moving): Promise<void> {
  const { api, from, records } = moving;
  const namesBefore = await onEach(moving.controlPlanes, readNames);
  try {
    await OPEN_NEW_ROUTE.run(api.task, moving);
  } catch (error) {
    if (!from || records.length > 0 || !(error instanceof HostError)) throw error;
    await api.task.report("ROLL BACK: take the new endpoint down again");
    await goBack(moving, from.endpoint, namesBefore);
    throw new UndoneError(error.where, {
      ...error.explanation,
      next: `The cluster still uses its old endpoint. ${error.explanation.next}`,
    });
  }
}

async function switchNodes(moving: Moving): Promise<void> {
  const byToken = new Map(nodes(moving).map((node) => [node.machine.identity.token, node]));
  await rollNodes(moving, ({ machine }) => switchRoute(byToken.get(machine.identity.token)!));
}

async function findBlockers(moving: Moving): Promise<{ blockers: string[] }> {
  const { task, controlPlanes } = moving.api;
  const former = (await readRecords(moving.controlPlanes)).flatMap((record) => record.former);
  const list = async (): Promise<string[]> =>
    (await onEach(nodes(moving), (node) => usersOfOldRoutes(node, virtualIpsOf(moving), former))).flat();
  const users = await readUntil(task, DRAINING_MS * task.slowness, list, (found) => found.length === 0, 2000);
  const blockers = [...users.map((user) => `${user} still uses it`), ...moving.absentees];
  if (blockers.length > 0)
    await task.warn(
      `${controlPlanes.label}: the old endpoint stays up, since ${blockers.slice(0, 5).join(", and ")}. Fix that, ${RERUN}`,
    );
  return { blockers };
}

/** Well within the time after which a Node counts as down. */
const PAUSE_SECONDS = 12;

/** A load balancer of the user's may itself forward to the old virtual IP. */
async function proveAlone(moving: Moving): Promise<void> {
  await onEach(moving.controlPlanes, (node) => pauseVirtualIp(node, PAUSE_SECONDS));
  await onEach(nodes(moving), (node) => proveRoute(node, [], (PAUSE_SECONDS * 1000) / 2));
}

const TAKE_DOWN_OLD_ROUTE = operation<Moving>()
  .phaseIf(
    ({ cluster, instances }) => typeof cluster.endpoint === "string" && instances.length > 0,
    "prove the new route without it",
    proveAlone,
  )
  .everywhere("take down the old route", {
    nodes,
    async run(node) {
      await begin(node.remote, "take down the old endpoint");
      await takeDownOtherRoutes(node);
      if (node.role === "worker") await removeLocalProxy(node.remote);
    },
  })
  .everywhere("take its name out of the certificates", {
    nodes: ({ controlPlanes }) => controlPlanes,
    run: (node) => node.remote.exclusively(() => converge(node.remote, [certifyNames(node, { dropsFormer: true })])),
  })
  .everywhere("record that the move is done", { nodes: ({ controlPlanes }) => controlPlanes, run: endMove });

const SWITCH = operation<Moving>()
  .phase("check that the new endpoint is free, or resolves", checkIsFree)
  .phase("open the new route", openNewRoute)
  .phase("publish it for joins and upgrades", ({ api, cluster }) =>
    publishEndpoint(api, internalEndpoint(cluster.endpoint)),
  )
  .phase("move the kubeconfigs and the kubelets", switchNodes)
  .phase("move kube-proxy", (moving) => pointKubeProxy(moving.api, serverOf(moving)))
  .phase("move a Calico that calls the API directly", ({ api, cluster }) =>
    pointCalico(api, internalEndpoint(cluster.endpoint)),
  )
  .everywhere("record that all nodes have moved", {
    nodes: ({ controlPlanes, absentees }) => (absentees.length > 0 ? [] : controlPlanes),
    run: async (node) => writeRecord(node, { former: [], ...(await readRecord(node)), switchedTo: serverOf(node) }),
  });

async function needsSwitch(moving: Moving): Promise<boolean> {
  const { api, cluster, records } = moving;
  const isPublished = (await publishedEndpoint(api)) === joinHostPort(internalEndpoint(cluster.endpoint));
  return !!moving.from || !isPublished || !records.some(({ switchedTo }) => switchedTo === serverOf(moving));
}

const MOVE = countedOperation<EndpointMove>()
  .find("check that every node can take part", findNodes)
  .find("see how far an earlier run has come", async (moving) => ({ switches: await needsSwitch(moving) }))
  .includeIf(({ switches }) => switches, SWITCH)
  .find("look for programs that still use the old route", findBlockers)
  .includeIf(({ blockers }) => blockers.length === 0, TAKE_DOWN_OLD_ROUTE);

export const UNFINISHED_MOVE = "the move of its endpoint is unfinished";

/** Returns what is left for the next run. `cluster.version` must be the release that the control planes run. */
export async function moveEndpoint(move: EndpointMove): Promise<string[]> {
  const { blockers } = await MOVE.run(move.api.task, move);
  return blockers.length > 0 ? [UNFINISHED_MOVE] : [];
}

/** A restore brings back the endpoint of its backup. */
export async function endpointDrift({ api, clusterId, cluster }: ClusterMembers): Promise<string[]> {
  const [published, statuses] = await together(
    publishedEndpoint(api),
    probeMembers(api.controlPlanes.access, api.controlPlanes.machines),
  );
  if ((await readRecords(statuses.filter(isMemberOf(clusterId)))).length > 0) return [UNFINISHED_MOVE];
  return published && published !== joinHostPort(internalEndpoint(cluster.endpoint))
    ? [`kubeadm's ConfigMap has the endpoint ${published}`]
    : [];
}
