// Where a new Cluster resource gets its cluster: from its control planes, from a backup, or from `kubeadm init`.
import { Api } from "../clients/kubernetes";
import { adoptDns, configureDns } from "../components/core-dns";
import { inheritedKubeProxy } from "../components/kube-proxy";
import { openControlPlanes } from "../components/node-firewalls";
import { unshareResolvConf } from "../components/shared-kubelet-config";
import { newUserName } from "../components/user-bindings";
import type { ClusterInputs, ClusterObserved } from "../config/cluster-inputs";
import type { Machine } from "../config/machine";
import type { Restore } from "../config/schema/backup";
import { HostError, RERUN } from "../errors";
import { checkIsFirstCluster, findCluster, type FoundCluster } from "../phases/existing-cluster";
import { firstControlPlaneContext, initialize, peerContexts } from "../phases/init";
import { recordCluster } from "../phases/initial-members";
import { keepOnlyAdmin } from "../phases/revocation";
import { noEdit, PROCEDURES, underWayOn } from "../procedures";
import { presentAuthority } from "../procedures/credentials/authority";
import { firstSharedFiles, pastRotations } from "../procedures/credentials/first-credentials";
import { abandonmentRefusal, obstacleTo } from "../procedures/gate";
import { reachControlPlanes } from "../procedures/participants";
import type { ProcedureRun } from "../procedures/procedure";
import { readRestoreMember } from "../procedures/restore/member";
import { unfinishedRestore } from "../procedures/restore/plan";
import { restoreCluster } from "../procedures/restore/restore";
import { proceduresDrift, runProcedures } from "../procedures/run";
import { observeControlPlanes, type ObservedControlPlane } from "../procedures/under-way";
import { type Access, allExclusively, remoteOf } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import { readMachine } from "../runtime/machine-record";
import type { Task } from "../runtime/task";
import { undoCutTransaction } from "../runtime/transaction";
import { warnOfLeftovers } from "../runtime/warnings";
import { ADMIN_PREFIX } from "../stored/credentials";
import { pendingIf, type Progress } from "../stored/state";
import { signerOfCluster } from "./update-cluster";

/** A new Cluster resource may stand for a running cluster, under a new name. Its own restore may have been cut short too. */
function checkGate(controlPlanes: ObservedControlPlane[], cluster: ClusterInputs): { isRestoring: boolean } {
  const underWay = underWayOn(controlPlanes, cluster, noEdit(cluster));
  const record = unfinishedRestore(controlPlanes);
  // A restore onto a new machine starts at once. One that has yet to start was begun under the former name.
  const isRestoring = !!record?.hasStarted && record.id === cluster.restore?.id && !record.isClusterDone;
  const obstacle = isRestoring ? undefined : obstacleTo("rename", underWay);
  const refusal =
    abandonmentRefusal(underWay) ??
    (obstacle && {
      problem: "cannot take a new name",
      because: obstacle.problem,
      next: "Put its former name back, and run `pulumi up` to finish that first.",
    });
  if (refusal) throw new HostError(`Cluster "${cluster.name}"`, refusal);
  return { isRestoring };
}

async function passGate(access: Access, cluster: ClusterInputs): Promise<{ isRestoring: boolean }> {
  const observe = (): Promise<ObservedControlPlane[]> => observeControlPlanes(access, cluster, cluster.controlPlanes);
  const controlPlanes = await observe();
  const verdict = checkGate(controlPlanes, cluster);
  const cut = controlPlanes.filter(({ hasCutTransaction }) => hasCutTransaction);
  if (cut.length === 0) return verdict;
  await onEach(cut, ({ machine }) => undoCutTransaction(remoteOf(access, machine)));
  // What an undo puts back may be in the middle of a procedure.
  return checkGate(await observe(), cluster);
}

async function obtainCluster(
  task: Task,
  cluster: ClusterInputs,
): Promise<FoundCluster & { foundedAt?: string; isRestored?: boolean }> {
  const { controlPlanes: declared, restore } = cluster;
  const access = { task, ssh: cluster.ssh };
  const node = firstControlPlaneContext(access, cluster);
  const withId = async (members: Machine[]): Promise<FoundCluster> => {
    const { clusterId } = await readMachine(node.remote);
    if (!clusterId) throw node.remote.error("has no CA after kubeadm has run", undefined, "Run `pulumi up` again.");
    return { id: clusterId, members, isUnclaimed: true };
  };
  const restored = async (given: Restore): ReturnType<typeof obtainCluster> => ({
    ...(await withId(await restoreCluster({ access, cluster, restore: given, known: [] }))),
    isRestored: true,
  });
  const { isRestoring } = await passGate(access, cluster);
  await openControlPlanes(access, cluster.name, declared);
  const earlier = restore && (await readRestoreMember(node, restore.id));
  if (restore && (isRestoring || (earlier?.started && !earlier.done))) return restored(restore);
  const found = await findCluster(access, cluster, declared);
  if (found && restore && !earlier?.done)
    await task.warn(
      `The cluster is running, so restore "${restore.id}" counts as done. To roll it back, give restore a new id.`,
    );
  if (found) return found;
  if (cluster.adopt && !restore)
    throw new HostError(`Cluster "${cluster.name}"`, {
      problem: "there is nothing to adopt",
      because: "none of its control planes is in a cluster",
      next: `Check their hosts. To build a new cluster, remove adopt, ${RERUN}`,
    });
  // With adopt, the workers may be members. The restore refuses them if their cluster still runs.
  if (!cluster.adopt) await checkIsFirstCluster(access, cluster.name, declared);
  if (restore) return restored(restore);
  const candidates = peerContexts(access, cluster);
  const shared = await firstSharedFiles(node.remote, cluster);
  const members = await allExclusively([node, ...candidates], () => initialize(node, { candidates, shared }));
  return { ...(await withId(members)), foundedAt: new Date(task.run.now()).toISOString() };
}

/** A restored cluster follows the program. One that is found running is left as it is, and what it lacks is pending. */
async function catchUp(run: ProcedureRun): Promise<ClusterObserved & Progress> {
  if (run.isRestored) return runProcedures(run, [], { looksForDrift: false });
  // The new administrator is bound with its kubeconfig.
  const { pending, needs } = await proceduresDrift(
    run,
    PROCEDURES.filter(({ id }) => id !== "adminBinding"),
  );
  if (pending.length > 0 && !run.cluster.adopt)
    await warnOfLeftovers(run.api.task, run.api.controlPlanes.label, pending);
  return { ...run.observed, ...pendingIf(pending, needs) };
}

type Created = { id: string; observed: ClusterObserved & Progress };

/** The control planes stay locked throughout, so that each check need not read them again. */
export function createCluster(task: Task, cluster: ClusterInputs): Promise<Created> {
  const hosts = cluster.controlPlanes.map((machine) => ({
    machine,
    remote: remoteOf({ task, ssh: cluster.ssh }, machine),
  }));
  return allExclusively(hosts, () => createLocked(task, cluster));
}

async function createLocked(task: Task, cluster: ClusterInputs): Promise<Created> {
  const { clusters } = task.run.declared;
  const {
    id,
    members,
    foundedAt,
    isRestored = false,
    isUnclaimed,
    isBuiltElsewhere,
  } = await obtainCluster(task, cluster);
  const otherName = clusters.get(id)?.inputs.name;
  if (otherName !== undefined && otherName !== cluster.name)
    throw new HostError(`Cluster "${cluster.name}"`, {
      problem: `a control plane of it is a member of "${otherName}"`,
      next: "Remove that node and run `pulumi up`; then add it here.",
    });
  clusters.set(id, { inputs: cluster, declared: cluster.controlPlanes, members });
  const api = Api.through({ task, ssh: cluster.ssh }, cluster.name, members);
  const adminUser = newUserName(ADMIN_PREFIX);
  if (foundedAt) task.run.declared.foundedClusters.add(id);
  if (foundedAt) await unshareResolvConf(api);
  if (!isRestored && !cluster.adopt && cluster.certificates.authority)
    await presentAuthority({ api, clusterId: id, cluster });
  if (isRestored) await keepOnlyAdmin(api, adminUser);
  const isAdopted = cluster.adopt && !isRestored;
  if (isAdopted) await adoptDns(api, cluster);
  else if (cluster.coreDns && isUnclaimed && !isRestored) await configureDns(api, cluster.coreDns);
  const observed = {
    members,
    foundedAt,
    adminUser,
    restores: cluster.restore && [cluster.restore.id],
    rotations:
      cluster.rotate && (await pastRotations(await reachControlPlanes({ api, clusterId: id, cluster }), cluster)),
    inheritedKubeProxy: isAdopted || isBuiltElsewhere ? await inheritedKubeProxy(api, cluster) : undefined,
  };
  const run = { api, clusterId: id, cluster, changed: [], observed, ran: [], isRestored };
  const result = { ...(await (foundedAt ? observed : catchUp(run))), ...(await signerOfCluster(api)) };
  task.run.declared.credentials.set(id, { ...result, due: [] });
  if (cluster.controlPlanes.length > 1) await recordCluster(api.controlPlanes.access, cluster.controlPlanes, id);
  return { id, observed: result };
}
