// Puts a backup's data on every control plane that is left, or else on a new one.
import { Api } from "../../clients/kubernetes";
import { type MemberStatus, probeControlPlanes } from "../../clients/probe-members";
import { fenceOff } from "../../components/backup/fence";
import { checkNoManifestCopies } from "../../components/manifest-copies";
import { publishCas } from "../../components/published-cas";
import { type Machine, nodeIps } from "../../config/machine";
import { unique } from "../../config/values/objects";
import { UnreachableError } from "../../errors";
import { deleteOtherControlPlaneNodes } from "../../phases/unmanaged-nodes";
import { machinesIn, type NodeHost } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { operation } from "../../runtime/operation";
import { existingPaths } from "../../runtime/reads";
import { CROSS_SIGNED_FILE } from "../../stored/credentials";
import { discardUnpacked } from "./archive";
import { checkEndpointIsLeft, type RestoreContext, type Restoring } from "./checks";
import { RESTORE_IN_PLACE } from "./in-place";
import { mark, readRestoreMember, startPods } from "./member";
import { RESTORE_TO_NEW_NODE } from "./to-new-node";

type Survivor = Awaited<ReturnType<typeof readRestoreMember>>;

/**
 * Once a member has started on the restored data, a later run resumes from there. Before that, a later run starts over.
 */
async function replaceData(context: Restoring & { survivors: Survivor[] }): Promise<{ members: NodeHost[] }> {
  const { access, restore, survivors } = context;
  const token = survivors.find(({ started }) => started)?.started;
  const [first, ...rest] = token ? survivors.filter(({ swapped }) => swapped === token) : survivors;
  if (!first) return { members: [(await RESTORE_TO_NEW_NODE.run(access.task, context)).node] };
  const members = [first, ...rest];
  const { attempt } = token
    ? { attempt: { id: restore.id, token } }
    : await RESTORE_IN_PLACE.run(access.task, { ...context, first, members });
  await onEach(members, (member) => startPods(member, attempt));
  return { members };
}

function missedAddresses({ statuses, members }: Restoring & { members: NodeHost[] }): string[] {
  const missed = nodeIps(machinesIn(statuses.filter(({ failure }) => failure)));
  return unique(missed).filter((ip) => !nodeIps(machinesIn(members)).includes(ip));
}

const hasRotatedCas = async ({ members }: { members: NodeHost[] }): Promise<boolean> =>
  (await onEach(members, ({ remote }) => existingPaths(remote, [CROSS_SIGNED_FILE]))).flat().length > 0;

const RESTORE = operation<Restoring & { survivors: Survivor[] }>()
  .phase("check that the endpoint's machine is left", checkEndpointIsLeft)
  .find("replace the data, and start the control planes on it", replaceData)
  .phase("watch for control planes that missed the restore", (context) =>
    fenceOff(context.members, missedAddresses(context)),
  )
  .phaseIf(hasRotatedCas, "publish the CAs, which may be newer than the data", ({ access, cluster, members }) =>
    publishCas(Api.through(access, cluster.name, machinesIn(members))),
  )
  .phase("delete the Nodes of the other control planes", ({ access, cluster, members }) =>
    deleteOtherControlPlaneNodes(Api.through(access, cluster.name, machinesIn(members))),
  )
  .everywhere("record that the restore is done", {
    nodes: ({ members }) => members,
    run: ({ remote }, { restore }) => remote.run("finish the restore", mark({ id: restore.id, token: "done" }, "done")),
  });

async function restoreUnlessDone(context: Restoring): Promise<NodeHost[]> {
  const { access, clusterId, restore, statuses } = context;
  const members = statuses.filter(
    (one) => one.membership === "member" && one.clusterId === (clusterId ?? one.clusterId),
  );
  await onEach(members, ({ remote }) => checkNoManifestCopies(remote));
  const survivors = await onEach(members, (member) => readRestoreMember(member, restore.id));
  return survivors.some(({ done }) => done)
    ? survivors
    : (await RESTORE.run(access.task, { ...context, survivors })).members;
}

const holdingAll = <T>([first, ...rest]: MemberStatus[], action: () => Promise<T>): Promise<T> =>
  first ? first.remote.exclusively(() => holdingAll(rest, action)) : action();

/** Returns the members of the restored cluster. */
export async function restoreCluster(context: RestoreContext): Promise<Machine[]> {
  const { access, cluster, known } = context;
  const statuses = await probeControlPlanes(access, cluster.controlPlanes, known);
  const present = statuses.filter(({ membership }) => !["unreachable", "replaced"].includes(membership));
  const tidy = (): Promise<unknown> =>
    Promise.allSettled(present.map(({ remote }) => remote.attemptOnce(discardUnpacked)));
  const members = await holdingAll(present, () => restoreUnlessDone({ ...context, statuses }).finally(tidy));
  for (const { remote } of statuses.filter(({ failure }) => failure instanceof UnreachableError))
    await access.task.warn(
      `${remote.label} missed the restore, and has the old data. The restored control planes lock its etcd as soon as they can reach it.`,
    );
  return machinesIn(members);
}
