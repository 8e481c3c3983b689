// Looks for a cluster that the program's machines run already, so that no second one is started.
import { ControlPlanes } from "../clients/control-planes";
import { Api } from "../clients/kubernetes";
import { probeMembers } from "../clients/probe-members";
import { storedConfiguration } from "../components/kubeadm-config";
import type { Machine } from "../config/machine";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { hasEtcdPods } from "../config/settings";
import { apiPortOf, joinHostPort } from "../config/values/addresses";
import { type Bag, omit, pick, unique } from "../config/values/objects";
import { HostError } from "../errors";
import { fixedSettingsIn, mismatches, mismatchOf } from "../plan/adoption";
import { type Access, remoteOf } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import type { DeclaredHost } from "../runtime/declarations";
import { readMachine } from "../runtime/machine-record";
import type { Remote } from "../runtime/remote";
import type { Task } from "../runtime/task";
import { readUntil } from "../runtime/waiting";
import { revive } from "./cluster-deletion";

/** `where` names the cluster, or its backup. A restore goes on to move the endpoint and the images, so those may differ. */
export function checkSameSettings(
  where: string,
  configuration: Bag,
  cluster: ClusterForControlPlane,
  { identity }: Machine,
  isRestored: boolean,
): void {
  const live = fixedSettingsIn(
    configuration,
    joinHostPort({ host: identity.nodeIp, port: apiPortOf(identity) }),
    identity.apiPort,
  );
  const wanted = {
    ...cluster,
    hasExternalEtcd: !hasEtcdPods(cluster),
    etcdImageTag: cluster.etcd.imageTag,
    ...(isRestored && pick(live, ["endpoint", "imageRepository"])),
  };
  const found = mismatches(live, wanted, cluster.allocatesRanges);
  if (found.length > 0) throw new HostError(where, mismatchOf(found));
}

export interface FoundCluster {
  id: string;
  members: Machine[];
  /** No node resource has counted on it yet, as after a first run that was cut short. */
  isUnclaimed: boolean;
  isBuiltElsewhere?: boolean;
}

/** The cluster that the control planes run already: one to adopt, or one that an interrupted run has built. */
export async function findCluster(
  access: Access,
  cluster: ClusterForControlPlane,
  machines: Machine[],
): Promise<FoundCluster | undefined> {
  const statuses = await probeMembers(access, machines);
  const members = statuses.filter(({ membership }) => membership === "member");
  const controlPlanes = new ControlPlanes(
    access,
    cluster.name,
    members.map(({ machine }) => machine),
  );
  const [id, ...others] = unique(members.map(({ clusterId }) => clusterId));
  if (others.length > 0) {
    const because = members.map(({ remote, clusterId }) => `  - ${remote.label}: ${clusterId}\n`).join("");
    throw new HostError(controlPlanes.label, {
      problem: "its control planes belong to different clusters",
      because,
      next: "List only the control planes of one cluster.",
    });
  }
  const [first] = members;
  if (first && id) {
    const stored = await storedConfiguration(new Api(controlPlanes));
    checkSameSettings(controlPlanes.label, stored, cluster, first.machine, false);
    await revive(controlPlanes, members);
    return {
      id,
      members: controlPlanes.machines,
      isUnclaimed: members.every(({ record }) => !record?.claims.some(({ nodeId }) => nodeId)),
      isBuiltElsewhere: !!first.record?.builtElsewhere,
    };
  }
  // A machine that cannot be seen may hold the cluster.
  for (const { remote, failure, membership } of statuses) {
    if (failure) throw failure;
    if (membership === "replaced")
      throw remote.error(
        "has been rebuilt, or is in another cluster",
        undefined,
        "Check its host, or run `pulumi up --refresh`.",
      );
  }
  return undefined;
}

/** How long a worker's new Host gets to log in, before `init` goes ahead without it. */
const CLAIM_PATIENCE_MS = 5000;
interface PossibleMember {
  remote: Remote;
  /** The Host belonged to a Cluster of another name until this edit. */
  isRenamed?: boolean;
}

async function workersOf(task: Task, clusterName: string): Promise<PossibleMember[]> {
  const hosts = task.run.declared.hostsOf(clusterName);
  const isLoggingIn = ({ progress, machine }: DeclaredHost): boolean => progress === "working" && !machine;
  const begun = [...hosts.values()].filter(isLoggingIn);
  await readUntil(
    task,
    CLAIM_PATIENCE_MS * task.slowness,
    () => Promise.resolve(begun.some(isLoggingIn)),
    (isWaiting) => !isWaiting,
    100,
  );

  return [...hosts.values()].flatMap(({ role, ssh, former, machine = former?.machine }) =>
    role === "worker" && machine ? { remote: remoteOf({ task, ssh }, machine), isRenamed: former?.isRenamed } : [],
  );
}

async function predecessorsOf(access: Access, controlPlanes: Machine[]): Promise<PossibleMember[]> {
  const found = await onEach(controlPlanes, async (machine) => {
    const predecessor = (await readMachine(remoteOf(access, machine))).record?.predecessor;
    return predecessor
      ? {
          remote: remoteOf(access, { ...predecessor, ssh: omit(machine.ssh ?? {}, ["hostKey"]) }),
          isRenamed: predecessor.isRenamed,
        }
      : [];
  });
  return found.flat();
}

/**
 * Refuses to start a cluster if a worker, or a control plane's former machine, is in one already: the program must mean
 * that cluster.
 */
export async function checkIsFirstCluster(access: Access, name: string, controlPlanes: Machine[]): Promise<void> {
  const candidates = await together(workersOf(access.task, name), predecessorsOf(access, controlPlanes));
  await onEach(candidates.flat(), async ({ remote, isRenamed }) => {
    const failure = await remote.probe();
    if (failure ? !isRenamed : (await readMachine(remote)).membership !== "member") return;
    throw remote.error(
      `${failure ? "may be" : "is"} in a running cluster, so Cluster "${name}" starts no second one`,
      "none of that cluster's control planes is in the program",
      "Put the control planes back as they were, and run `pulumi up`; move them in a later edit. To start again with an empty cluster, run `pulumi destroy` first.",
    );
  });
}
