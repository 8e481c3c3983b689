// Puts a backup's or a survivor's data on every control plane that is left, or else on a new one.
import { Api } from "../../clients/kubernetes";
import { probeControlPlanes } from "../../clients/probe-members";
import { fenceOff } from "../../components/backup/fence";
import { checkNoManifestCopies } from "../../components/manifest-copies";
import { publishCas } from "../../components/published-cas";
import { type Machine, nodeIps } from "../../config/machine";
import { unique } from "../../config/values/objects";
import { UnreachableError } from "../../errors";
import { deleteOtherControlPlaneNodes } from "../../phases/unmanaged-nodes";
import { allExclusively, machinesIn, type NodeHost } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { countedOperation, type Operation } from "../../runtime/operation";
import { existingPaths } from "../../runtime/reads";
import { CROSS_SIGNED_FILE } from "../../stored/credentials";
import { discardUnpacked } from "./archive";
import { checkEndpointIsLeft, type RestoreContext, type Restoring } from "./checks";
import { type InPlace, RESTORE_FROM_FILE, RESTORE_FROM_SURVIVOR } from "./in-place";
import { readRestoreMember, type RestoreMember, startPods } from "./member";
import { mark } from "./record";
import { RESTORE_TO_NEW_NODE } from "./to-new-node";

type FoundMember = Awaited<ReturnType<typeof readRestoreMember>>;

type Survey = Restoring & { members: RestoreMember[]; first?: RestoreMember; token?: string };

/** Once a member has started on the restored data, a later run resumes from there. Before that, a later run starts over. */
function surveyOf(context: Restoring, survivors: FoundMember[]): Survey {
  const token = survivors.find(({ started }) => started)?.started;
  const members = token ? survivors.filter(({ swapped }) => swapped === token) : survivors;
  return { ...context, members, first: members[0], token };
}

const startsOver = (survey: Survey): survey is Survey & { first: RestoreMember } => !!survey.first && !survey.token;

function missedAddresses({ statuses, members }: Restoring & { members: NodeHost[] }): string[] {
  const missed = nodeIps(machinesIn(statuses.filter(({ failure }) => failure)));
  return unique(missed).filter((ip) => !nodeIps(machinesIn(members)).includes(ip));
}

const hasRotatedCas = async ({ members }: { members: NodeHost[] }): Promise<boolean> =>
  (await onEach(members, ({ remote }) => existingPaths(remote, [CROSS_SIGNED_FILE]))).flat().length > 0;

const restoreData = (inPlace: Operation<InPlace, object>): Operation<Survey, Survey> =>
  countedOperation<Survey>()
    .phase("check that the endpoint's machine is left", checkEndpointIsLeft)
    .includeIf(({ first }) => !first, RESTORE_TO_NEW_NODE)
    .includeIf(startsOver, inPlace)
    .everywhere("start the control planes that an earlier run has left stopped", {
      nodes: ({ members, token }) => (token ? members : []),
      run: (member, { restore, token = "" }) => startPods(member, { id: restore.id, token }),
    })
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
      run: ({ remote }, { restore }) =>
        remote.run("finish the restore", mark({ id: restore.id, token: "done" }, "done")),
    });

async function restoreUnlessDone(context: Restoring): Promise<NodeHost[]> {
  const { access, clusterId, restore, statuses } = context;
  const members = statuses.filter(
    (one) => one.membership === "member" && one.clusterId === (clusterId ?? one.clusterId),
  );
  await onEach(members, ({ remote }) => checkNoManifestCopies(remote));
  const survivors = await onEach(members, (member) => readRestoreMember(member, restore.id));
  if (survivors.some(({ done }) => done)) return survivors;
  const inPlace = restore.from.survivor ? RESTORE_FROM_SURVIVOR : RESTORE_FROM_FILE;
  return (await restoreData(inPlace).run(access.task, surveyOf(context, survivors))).members;
}

/** Returns the members of the restored cluster. */
export async function restoreCluster(context: RestoreContext): Promise<Machine[]> {
  const { access, cluster, known } = context;
  const statuses = await probeControlPlanes(access, cluster.controlPlanes, known);
  const present = statuses.filter(({ membership }) => !["unreachable", "replaced"].includes(membership));
  const tidy = (): Promise<unknown> =>
    Promise.allSettled(present.map(({ remote }) => remote.attemptOnce(discardUnpacked)));
  const members = await allExclusively(present, () => restoreUnlessDone({ ...context, statuses }).finally(tidy));
  for (const { remote } of statuses.filter(({ failure }) => failure instanceof UnreachableError))
    await access.task.warn(
      `${remote.label} missed the restore, and has the old data. The restored control planes lock its etcd as soon as they can reach it.`,
    );
  return machinesIn(members);
}
