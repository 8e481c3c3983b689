// An update of the Cluster resource: all that must happen before any node's own update.
import { Api } from "../clients/kubernetes";
import { checkAnyIsReachable } from "../clients/probe-members";
import { caExpiry, renewExpired } from "../components/certificate-renewal";
import { configureKubeProxy, kubeProxyDrift } from "../components/kube-proxy";
import { storedConfiguration } from "../components/kubeadm-config";
import { firstAdminOf } from "../components/user-bindings";
import { type ClusterInputs, type ClusterObserved, dueRestore } from "../config/cluster-inputs";
import { underlay, unnamed } from "../config/inheritance";
import type { Machine } from "../config/machine";
import { type Bag, pick } from "../config/values/objects";
import { orIfHostError } from "../errors";
import { touches } from "../plan/changes";
import { APPLIED_BY_CLUSTER } from "../plan/cluster-change";
import { dueRotations, rotationId } from "../plan/rotation";
import { replaceExpiredCa } from "../procedures/credentials/replace-expired-ca";
import { tokenSecrets } from "../procedures/credentials/rotate-service-account-key";
import { etcdDrift, MAINTAIN_ETCD } from "../procedures/etcd/defragment";
import { prepareEtcdMembership } from "../procedures/etcd/membership";
import { restoreCluster } from "../procedures/restore/restore";
import type { Access } from "../runtime/access";
import { together } from "../runtime/concurrency";
import { operation } from "../runtime/operation";
import type { Task } from "../runtime/task";
import { unchangedIfUndone } from "../runtime/transaction";
import { hasUnfinishedWork, pendingIf, type Progress } from "../stored/state";
import { FOLLOW_PROGRAM, programDrift } from "./follow-program";
import { credentialDrift, keepOnlyAdmin, secureCluster } from "./secure-cluster";

interface Update {
  task: Task;
  id: string;
  state: ClusterInputs & ClusterObserved & Progress;
  cluster: ClusterInputs;
  /** Dotted paths. */
  changed: string[];
}

type Prepared = Update & { api: Api; members: Machine[]; restored?: Machine[] };

const accessOf = ({ task, cluster }: Pick<Update, "task" | "cluster">): Access => ({ task, ssh: cluster.ssh });

const apiThrough = (update: Pick<Update, "task" | "cluster">, machines: Machine[]): Api =>
  Api.through(accessOf(update), update.cluster.name, machines);

const formerControlPlanes = ({ state }: Update): Machine[] => [...state.controlPlanes, ...state.members];

const isUnfinished = ({ state, cluster }: Update): boolean =>
  hasUnfinishedWork(state) || !!dueRestore(state, cluster) || dueRotations(cluster.rotate, state.rotations).length > 0;

const stillInheritedKubeProxy = ({ state, cluster }: Update): Bag | undefined =>
  state.inheritedKubeProxy && unnamed(state.inheritedKubeProxy, cluster.kubeProxy || {});

const kubeProxyDiffers = async (update: Prepared): Promise<boolean> =>
  touches(update.changed, "kubeProxy") ||
  (isUnfinished(update) && (await kubeProxyDrift(update.api, update.cluster)).length > 0);

/** None of this needs the API. */
const PREPARE = operation<Update>()
  .phase("replace a CA that has expired", async (update) => {
    const { id: clusterId, state, cluster } = update;
    if (!cluster.rotate?.ca || !dueRotations(cluster.rotate, state.rotations).includes("ca")) return;
    const api = apiThrough(update, cluster.controlPlanes);
    await replaceExpiredCa(
      { api, clusterId, cluster: { ...cluster, version: state.version } },
      rotationId("ca", cluster.rotate.ca),
    );
  })
  // Until the upgrade, the machines run the old version's kubeadm.
  .phase("renew certificates that have expired", (update) =>
    renewExpired(accessOf(update), { ...update.cluster, version: update.state.version }, [
      ...update.cluster.controlPlanes,
      ...formerControlPlanes(update),
    ]),
  )
  .find("restore a backup, if one is due", async (update) => {
    const { id: clusterId, state, cluster } = update;
    const [restore, known] = [dueRestore(state, cluster), formerControlPlanes(update)];
    return {
      restored: restore && (await restoreCluster({ access: accessOf(update), cluster, clusterId, known, restore })),
    };
  })
  .phase(
    "revoke the users that the backup has brought back",
    (update) =>
      update.restored &&
      keepOnlyAdmin(apiThrough(update, update.restored), update.state.adminUser ?? firstAdminOf(update.id)),
  )
  .find("prepare etcd for the control planes that join or leave", async (update) => {
    const { task, id, cluster } = update;
    const members = await prepareEtcdMembership(
      accessOf(update),
      cluster,
      id,
      cluster.controlPlanes,
      formerControlPlanes(update),
    );
    task.run.declared.clusters.set(id, { inputs: cluster, declared: cluster.controlPlanes, members });
    return { members, api: apiThrough(update, members) };
  })
  .find("defragment etcd, or bring it back from its quota", async ({ api, id, cluster, state }) => {
    const maintaining = { api, clusterId: id, cluster, isAnnounced: hasUnfinishedWork(state) };
    return { isEtcdFull: (await MAINTAIN_ETCD.run(api.task, maintaining)).staysFull };
  });

const UPDATE = operation<Prepared>()
  .find("follow the program's endpoint, images, version and DNS", async (update) => {
    const { task, id, state, cluster, changed, restored, members } = update;
    // Control planes that missed a restore join afresh, as the program has them.
    const api = apiThrough(update, restored ?? members);
    const following = {
      api,
      clusterId: id,
      cluster,
      before: state,
      changed,
      mayHaveDrift: isUnfinished(update),
      isRestored: !!restored,
    };
    return { pending: (await FOLLOW_PROGRAM.run(task, following)).pending };
  })
  .phaseIf(kubeProxyDiffers, "configure kube-proxy", (update) => {
    const { task, api, cluster } = update;
    const kubeProxy = cluster.kubeProxy && underlay(stillInheritedKubeProxy(update) ?? {}, cluster.kubeProxy);
    return unchangedIfUndone(task, () => configureKubeProxy(api, { ...cluster, kubeProxy }));
  })
  .find("encrypt Secrets, and rotate credentials", async ({ api, id, cluster, state, restored }) => ({
    credentials: await secureCluster({
      api,
      clusterId: id,
      cluster,
      before: state,
      observed: state,
      isRestored: !!restored,
    }),
  }));

export async function updateCluster(update: Update): Promise<ClusterObserved & Progress> {
  const { task, id, state, cluster, changed } = update;
  const before = pick(state, [
    "members",
    "caExpiresAt",
    "foundedAt",
    "restores",
    "inheritedKubeProxy",
    "rotations",
    "caHash",
    "adminUser",
    "tokenSecrets",
  ]);
  if (!isUnfinished(update) && !touches(changed, ...APPLIED_BY_CLUSTER)) return before;
  const prepared = await PREPARE.run(task, update);
  const { members, api, isEtcdFull, restored } = prepared;
  // The control planes' own updates raise the quota, and so bring the API back.
  if (isEtcdFull && !restored && !touches(changed, ...APPLIED_BY_CLUSTER) && !(await api.isUp()))
    return { ...before, members, pending: ["it could not be checked while etcd was full"] };
  const { credentials, pending } = await UPDATE.run(task, prepared);
  task.run.declared.credentials.set(id, { ...credentials, due: [] });
  const caExpiresAt =
    credentials.caHash === state.caHash ? state.caExpiresAt : await caExpiry((await api.readyControlPlane()).remote);
  const restore = dueRestore(state, cluster);
  const restores = restore ? [...(state.restores ?? []), restore.id] : state.restores;
  return {
    ...before,
    ...credentials,
    ...pendingIf([...pending, ...(credentials.pending ?? [])]),
    caExpiresAt,
    members,
    restores,
    inheritedKubeProxy: stillInheritedKubeProxy(update),
  };
}

async function clusterDrift(api: Api, id: string, cluster: ClusterInputs & ClusterObserved): Promise<string[]> {
  const version = String((await storedConfiguration(api)).kubernetesVersion).slice(1);
  if (version !== cluster.version) return [`kubeadm's ConfigMap has version ${version}`];
  return (
    await together(
      programDrift({ api, clusterId: id, cluster }),
      kubeProxyDrift(api, cluster),
      credentialDrift({ api, clusterId: id, cluster, observed: cluster }),
    )
  ).flat();
}

/** A preview contacts no machine, so a refresh also notes the tokens that a rotation would void. */
export async function refreshCluster(
  task: Task,
  id: string,
  cluster: ClusterInputs & ClusterObserved,
): Promise<{ drift: string[]; observed: Partial<ClusterObserved> }> {
  const api = apiThrough({ task, cluster }, [...cluster.controlPlanes, ...cluster.members]);
  await checkAnyIsReachable(api.controlPlanes, id);
  const ofEtcd = await etcdDrift({ api, clusterId: id, cluster });
  const [drift, tokens] = await together(
    // An etcd that is full may have taken the API down.
    clusterDrift(api, id, cluster).catch(ofEtcd.length > 0 ? orIfHostError([]) : undefined),
    // Secrets that cannot be decrypted must not hide the drift that explains it.
    tokenSecrets({ api }).catch(orIfHostError([])),
  );
  return { drift: [...ofEtcd, ...drift], observed: { tokenSecrets: tokens.length > 0 ? tokens : undefined } };
}
