// Holds a roll-out until the workloads that a drain has disturbed are back. The drained Node lists them, so the wait outlasts a run.
import { z } from "zod";
import { Api } from "../clients/kubernetes";
import type { MemberContext } from "../clients/node-context";
import { milliseconds } from "../config/values/duration";
import { pick } from "../config/values/objects";
import { listed, RERUN } from "../errors";
import { hasEnded } from "../plan/eviction";
import {
  controllerOf,
  isCordonedByUs,
  isNetworkPending,
  isReady,
  type KubeNode,
  metadataSchema,
  type Pod,
  podSchema,
} from "../plan/objects";
import {
  type Availability,
  describeShortfall,
  hasNoPodNetwork,
  hasNowhereToGo,
  hasRecovered,
  isServing,
  withHighestCounts,
} from "../plan/recovery";
import { isOwnedBy } from "../plan/workloads";
import { onEach, together } from "../runtime/concurrency";
import { readUntil } from "../runtime/waiting";
import { type Disturbed, disturbedSchema } from "../stored/cluster-objects";
import { parseJson } from "../stored/json";
import { DISTURBED_ANNOTATION } from "../stored/names";

const POLL_MS = 1000;

type Owner = Omit<Disturbed, "available">;

const scalableSchema = z.object({
  metadata: z.object({ uid: z.string() }),
  spec: z.object({ replicas: z.number().default(1) }),
  status: z.object({ availableReplicas: z.number().default(0) }),
});

const COLLECTIONS: Record<string, string> = {
  Deployment: "deployments",
  StatefulSet: "statefulsets",
  ReplicaSet: "replicasets",
};

const pathOf = ({ kind, namespace, name }: Owner): string | undefined =>
  COLLECTIONS[kind] && `/apis/apps/v1/namespaces/${namespace}/${COLLECTIONS[kind]}/${name}`;

const ownerOf = (object: Pick<Pod, "metadata">): Owner | undefined => {
  const controller = controllerOf(object);
  return controller && { ...pick(controller, ["kind", "name", "uid"]), namespace: object.metadata.namespace! };
};

/** A Deployment's ReplicaSets come and go. */
async function topOwnerOf(api: Api, owner: Owner): Promise<Owner> {
  const replicaSet = owner.kind === "ReplicaSet" && (await api.get(pathOf(owner)!, metadataSchema));
  const above = replicaSet && ownerOf(replicaSet);
  return above && above.kind === "Deployment" ? above : owner;
}

async function podsOf(api: Api, { kind, namespace, name, uid }: Owner): Promise<Pod[]> {
  const isOwn = (pod: Pod): boolean =>
    kind === "Deployment"
      ? controllerOf(pod)?.name === `${name}-${pod.metadata.labels?.["pod-template-hash"]}`
      : isOwnedBy(pod, uid);
  const pods = await api.list(`/api/v1/namespaces/${namespace}/pods`, podSchema);
  return pods.filter((pod) => isOwn(pod) && !pod.metadata.deletionTimestamp && !hasEnded(pod));
}

/** A namespace's pods may be many, so those of Kubernetes' own controllers are listed only `withPods`. */
async function availabilityOf(api: Api, owner: Owner, withPods = false): Promise<Availability | undefined> {
  const path = pathOf(owner);
  const [object, pods] = await together(
    path ? api.get(path, scalableSchema) : undefined,
    withPods || !path ? podsOf(api, owner) : [],
  );
  const unready = pods.filter((pod) => !isReady(pod));
  if (!path) return { available: pods.length - unready.length, unready };
  return object?.metadata.uid === owner.uid
    ? { available: object.status.availableReplicas, wanted: object.spec.replicas, unready }
    : undefined;
}

const disturbedBy = ({ metadata }: KubeNode): Disturbed[] =>
  parseJson(disturbedSchema, metadata.annotations?.[DISTURBED_ANNOTATION] ?? "") ?? [];

const waits = ({ isRepair, settings }: MemberContext): boolean =>
  !isRepair && settings.rollout?.waitForWorkloads !== false;

/** Comes before the first of `pods` is evicted. */
export async function noteDisturbed(context: MemberContext, pods: Pod[]): Promise<void> {
  const { api, machine } = context;
  const owners = new Map(
    pods
      .filter(isServing)
      .flatMap((pod) => ownerOf(pod) ?? [])
      .map((owner) => [owner.uid, owner]),
  );
  if (!waits(context) || owners.size === 0) return;
  const counted = await onEach([...owners.values()], async (direct) => {
    const owner = await topOwnerOf(api, direct);
    return { ...owner, available: (await availabilityOf(api, owner))?.available ?? 0 };
  });
  await api.changeNode(machine.identity.nodeName, (node) => ({
    metadata: {
      annotations: { [DISTURBED_ANNOTATION]: JSON.stringify(withHighestCounts([...disturbedBy(node), ...counted])) },
    },
  }));
}

/** Nodes may be many, so they are listed only if this one lacks its pod network. */
async function isPodNetworkGone(api: Api, nodeName: string): Promise<boolean> {
  const node = await api.node(nodeName);
  return !!node && isNetworkPending(node) && hasNoPodNetwork(await api.nodes());
}

/** If the node `isLeaving`, pods that no other node can take will never run again, so they only get a warning. */
async function awaitRecoveryFrom(context: MemberContext, node: KubeNode, isLeaving: boolean): Promise<void> {
  const { api, remote, settings } = context;
  const { task } = remote;
  let awaited = waits(context) ? disturbedBy(node) : [];
  const shortfalls = async (withPods: boolean): Promise<{ text: string; isHopeless: boolean }[]> => {
    const seen = await onEach(awaited, async (one) => ({ one, now: await availabilityOf(api, one, withPods) }));
    const short = seen.flatMap(({ one, now }) => (now && !hasRecovered(one, now) ? { one, now } : []));
    // One that has been back once is not asked again, so that a workload which flaps holds nothing up.
    awaited = short.map(({ one }) => one);
    const lacksNetwork = short.length > 0 && (await isPodNetworkGone(api, node.metadata.name));
    const found = short.map(({ one, now }) => ({
      text: describeShortfall(one, now, lacksNetwork),
      isHopeless: isLeaving && (lacksNetwork || hasNowhereToGo(now)),
    }));
    if (found[0]) await task.report(`${remote.label}: wait for workloads: ${found[0].text}`);
    return found;
  };
  const isSettled = (found: { isHopeless: boolean }[]): boolean => found.every(({ isHopeless }) => isHopeless);
  await readUntil(task, milliseconds(settings.drain.timeout), () => shortfalls(isLeaving), isSettled, POLL_MS);
  const left = await shortfalls(true);
  const because = listed(left.map(({ text }) => text));
  if (!isSettled(left))
    throw remote.error(
      `stops the roll-out, since these have not recovered from the drain of ${node.metadata.name} within ${settings.drain.timeout}`,
      because,
      `Mend them, or set rollout.waitForWorkloads to false, ${RERUN}`,
    );
  if (left.length > 0)
    await task.warn(`${remote.label} is removed, though no other node can take these pods:\n${because}`);
  await api.changeNode(
    node.metadata.name,
    () => ({ metadata: { annotations: { [DISTURBED_ANNOTATION]: null } } }),
    node,
  );
}

export const hasDisturbed = (node: KubeNode | undefined): boolean =>
  !!node?.metadata.annotations?.[DISTURBED_ANNOTATION];

/** Comes once the node is back in service, or just before it leaves for good. */
export async function awaitWorkloads(context: MemberContext, { isLeaving = false } = {}): Promise<void> {
  const node = await context.api.node(context.machine.identity.nodeName);
  if (node && hasDisturbed(node)) await awaitRecoveryFrom(context, node, isLeaving);
}

/** A run may have been killed while it waited. A Node that is still cordoned counts against the budget instead. */
export async function awaitEarlierDrains(context: MemberContext): Promise<void> {
  if (!waits(context)) return;
  for (const node of await context.api.nodes())
    if (hasDisturbed(node) && !isCordonedByUs(node) && node.metadata.name !== context.machine.identity.nodeName)
      await awaitRecoveryFrom(context, node, false);
}
