// Where a new Cluster resource gets its cluster: from its control planes, from a backup, or from `kubeadm init`.
import { Api } from "../clients/kubernetes";
import { caExpiry } from "../components/certificate-renewal";
import { adoptDns, configureDns, dnsDrift } from "../components/core-dns";
import { inheritedKubeProxy, kubeProxyDrift } from "../components/kube-proxy";
import { unshareResolvConf } from "../components/shared-kubelet-config";
import { newUserName } from "../components/user-bindings";
import type { ClusterInputs, ClusterObserved } from "../config/cluster-inputs";
import type { Machine } from "../config/machine";
import type { Restore } from "../config/schema/backup";
import { HostError, RERUN } from "../errors";
import { checkIsFirstCluster, findCluster, type FoundCluster } from "../phases/existing-cluster";
import { firstControlPlaneContext, initialize, peerContexts } from "../phases/init";
import { recordCluster } from "../phases/initial-members";
import { firstSharedFiles, pastRotations } from "../procedures/credentials/first-credentials";
import { type ClusterMembers, reachControlPlanes } from "../procedures/participants";
import { readRestoreMember } from "../procedures/restore/member";
import { restoreCluster } from "../procedures/restore/restore";
import { allExclusively } from "../runtime/access";
import { together } from "../runtime/concurrency";
import { readMachine } from "../runtime/machine-record";
import type { Task } from "../runtime/task";
import { ADMIN_PREFIX } from "../stored/credentials";
import { pendingIf, type Progress } from "../stored/state";
import { FOLLOW_PROGRAM } from "./follow-program";
import { credentialDrift, type CredentialState, keepOnlyAdmin, secureCluster } from "./secure-cluster";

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
    return { id: clusterId, members };
  };
  const restored = async (given: Restore): ReturnType<typeof obtainCluster> => ({
    ...(await withId(await restoreCluster({ access, cluster, restore: given, known: [] }))),
    isRestored: true,
  });
  const earlier = restore && (await readRestoreMember(node, restore.id));
  if (restore && earlier?.started && !earlier.done) return restored(restore);
  const found = await findCluster(access, cluster, declared, { isRestored: !!earlier?.done });
  if (found && restore && !earlier?.done)
    await task.warn(
      `The cluster is running, so restore "${restore.id}" counts as done. To roll it back, give restore a new id.`,
    );
  if (found) return { ...found, isRestored: !!earlier?.done && !cluster.adopt };
  if (cluster.adopt)
    throw new HostError(`Cluster "${cluster.name}"`, {
      problem: "there is nothing to adopt",
      because: "none of its control planes is in a cluster",
      next: `Check their hosts. To build a new cluster, remove adopt, ${RERUN}`,
    });
  await checkIsFirstCluster(access, cluster.name, declared);
  if (restore) return restored(restore);
  const candidates = peerContexts(access, cluster);
  const shared = await firstSharedFiles(node.remote, cluster);
  const members = await allExclusively([node, ...candidates], () => initialize(node, { candidates, shared }));
  return { ...(await withId(members)), foundedAt: new Date(task.run.now()).toISOString() };
}

/** A cluster that is found running is left as it is, and what it lacks is pending. */
async function firstCredentials(
  members: ClusterMembers & { cluster: ClusterInputs },
  adminUser: string,
  { foundedAt, isRestored }: { foundedAt?: string; isRestored?: boolean },
): Promise<CredentialState & Progress> {
  const { cluster } = members;
  const rotations = cluster.rotate && (await pastRotations(await reachControlPlanes(members), cluster));
  const observed = { adminUser, rotations };
  if (foundedAt) return observed;
  if (isRestored) return secureCluster({ ...members, observed, isRestored: true });
  return { ...observed, ...pendingIf(await credentialDrift({ ...members, observed: { rotations } })) };
}

export async function createCluster(
  task: Task,
  cluster: ClusterInputs,
): Promise<{ id: string; observed: ClusterObserved & Progress }> {
  const { clusters } = task.run.declared;
  const { id, members, foundedAt, isRestored } = await obtainCluster(task, cluster);
  const otherName = clusters.get(id)?.inputs.name;
  if (otherName !== undefined && otherName !== cluster.name)
    throw new HostError(`Cluster "${cluster.name}"`, {
      problem: `a control plane of it is a member of "${otherName}"`,
      next: "Remove that node and run `pulumi up`; then add it here.",
    });
  clusters.set(id, { inputs: cluster, declared: cluster.controlPlanes, members });
  const api = Api.through({ task, ssh: cluster.ssh }, cluster.name, members);
  const adminUser = newUserName(ADMIN_PREFIX);
  if (foundedAt) await unshareResolvConf(api);
  if (isRestored) await keepOnlyAdmin(api, adminUser);
  const current = { api, clusterId: id, cluster };
  // The data of an older backup may have another endpoint, and lacks what `kubeadm upgrade apply` has added since.
  const followed =
    cluster.restore && !cluster.adopt
      ? await FOLLOW_PROGRAM.run(task, { ...current, changed: [], mayHaveDrift: true, isRestored: true })
      : undefined;
  if (cluster.adopt) await adoptDns(api, cluster);
  else if (cluster.coreDns && !followed) await configureDns(api, cluster.coreDns);
  const adopted = cluster.adopt && {
    inheritedKubeProxy: await inheritedKubeProxy(api, cluster),
  };
  const credentials = await firstCredentials(current, adminUser, { foundedAt, isRestored });
  const pending = [
    ...(cluster.adopt ? (await together(kubeProxyDrift(api, cluster), dnsDrift(api, cluster))).flat() : []),
    ...(followed?.pending ?? []),
    ...(credentials.pending ?? []),
  ];
  task.run.declared.credentials.set(id, { ...credentials, due: [] });
  const caExpiresAt = await caExpiry((await api.readyControlPlane()).remote);
  if (cluster.controlPlanes.length > 1) await recordCluster(api.controlPlanes.access, cluster.controlPlanes, id);
  return {
    id,
    observed: {
      members,
      caExpiresAt,
      foundedAt,
      restores: cluster.restore && [cluster.restore.id],
      ...adopted,
      ...credentials,
      ...pendingIf(pending),
    },
  };
}
