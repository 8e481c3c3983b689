// What a cluster's own data must say as the program does. An edit changes these, and so does a restore of an older backup.
import { moveImages } from "../components/addon-images";
import { configureDns, dnsDrift, installDns, removeDns } from "../components/core-dns";
import { storedConfiguration } from "../components/kubeadm-config";
import { readPods } from "../components/static-pod-rendering";
import { podVersion } from "../components/static-pods";
import type { ClusterInputs } from "../config/cluster-inputs";
import { touches } from "../plan/changes";
import { endpointDrift, moveEndpoint } from "../procedures/endpoint/move";
import { addVirtualIpPeers } from "../procedures/etcd/membership";
import { STACK_ETCD } from "../procedures/kubespray/stack-etcd";
import type { ClusterMembers } from "../procedures/participants";
import { UPGRADE } from "../procedures/upgrade/upgrade";
import { awaitStaging } from "../procedures/workers";
import { together } from "../runtime/concurrency";
import { operation } from "../runtime/operation";
import { unchangedIfUndone } from "../runtime/transaction";

export interface Following extends ClusterMembers {
  cluster: ClusterInputs;
  /** Unset for a Cluster resource that is being created. */
  before?: ClusterInputs;
  /** The dotted paths of the inputs that have changed. */
  changed: string[];
  /** Whether the cluster may differ in ways that no edit explains. */
  mayHaveDrift: boolean;
  isRestored: boolean;
}

/** Until the upgrade, the machines run an older kubeadm, which refuses a newer version in its configuration. */
async function asRunning({ api, clusterId, cluster }: ClusterMembers): Promise<ClusterMembers> {
  const { live } = await readPods((await api.readyControlPlane()).remote);
  return { api, clusterId, cluster: { ...cluster, version: podVersion(live.apiServer) ?? cluster.version } };
}

const storedRepository = async ({ api }: ClusterMembers): Promise<unknown> =>
  (await storedConfiguration(api)).imageRepository;

async function repositoryDrift(members: ClusterMembers): Promise<string[]> {
  const stored = (await storedRepository(members)) ?? members.cluster.imageRepository;
  return stored === members.cluster.imageRepository ? [] : ["kubeadm's ConfigMap has another imageRepository"];
}

const isDue =
  (path: string, drift: (following: Following) => Promise<string[]>) =>
  async (following: Following): Promise<boolean> =>
    touches(following.changed, path) || (following.mayHaveDrift && (await drift(following)).length > 0);

const isBehind = async ({ api, cluster, changed }: Following): Promise<boolean> =>
  touches(changed, "version") || (await storedConfiguration(api)).kubernetesVersion !== `v${cluster.version}`;

const isStacking = ({ before, cluster }: Following): boolean => !!before?.etcd.hostService && !cluster.etcd.hostService;

async function followEndpoint(following: Following): Promise<{ pending: string[] }> {
  const { api, before, changed, isRestored } = following;
  if (!(await isDue("endpoint", endpointDrift)(following))) return { pending: [] };
  await awaitStaging(api, "the programs for the endpoint", "has not moved its endpoint");
  const move = {
    ...(await asRunning(following)),
    from: before && touches(changed, "endpoint") && !isRestored ? { endpoint: before.endpoint } : undefined,
  };
  let pending: string[] = [];
  await unchangedIfUndone(api.task, async () => void (pending = await moveEndpoint(move)));
  return { pending };
}

async function followDns({ api, before, cluster: { coreDns } }: Following): Promise<void> {
  if (coreDns === false) return removeDns(api);
  if (before?.coreDns === false) await installDns(api);
  await unchangedIfUndone(api.task, () => configureDns(api, coreDns));
}

export const FOLLOW_PROGRAM = operation<Following>()
  .find("move the endpoint", followEndpoint)
  .phase("tell keepalived of the control planes that join", addVirtualIpPeers)
  .phaseIf(isStacking, "move etcd into static pods", async (following) => {
    await awaitStaging(following.api, "etcd's image", "has not moved etcd into static pods");
    await STACK_ETCD.run(following.api.task, await asRunning(following));
  })
  .find("see whether an upgrade is due", async (following) => ({ isUpgrade: await isBehind(following) }))
  .phaseIf(
    isDue("imageRepository", repositoryDrift),
    "move to the new image repository",
    async ({ api, cluster, isUpgrade }) => {
      await awaitStaging(api, "the new repository's images", "has not changed its image repository");
      await moveImages(api, cluster, isUpgrade);
    },
  )
  .phaseIf(
    ({ isUpgrade }) => isUpgrade,
    "upgrade the control planes",
    (following) => UPGRADE.run(following.api.task, following),
  )
  // An upgrade may bring a new Corefile of kubeadm's, which ours is made from.
  .phaseIf(
    (following) =>
      isDue("coreDns", ({ api, cluster }) => dnsDrift(api, cluster))({
        ...following,
        mayHaveDrift: following.mayHaveDrift || following.isUpgrade,
      }),
    "configure CoreDNS",
    followDns,
  );

export const programDrift = async (members: ClusterMembers): Promise<string[]> =>
  (await together(endpointDrift(members), repositoryDrift(members), dnsDrift(members.api, members.cluster))).flat();
