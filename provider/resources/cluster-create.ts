// Where a new Cluster resource gets its cluster: from its control planes, from a backup, or from `kubeadm init`.
import type { Machine } from "../config/machine";
import { omit } from "../config/values/objects";
import type { Restore } from "../config/schema/backup";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { HostError, RERUN } from "../errors";
import type { Task } from "../runtime/task";
import { Remote } from "../runtime/remote";
import { type Access, remoteOf } from "../runtime/access";
import { findCluster, type Found, type FirstControlPlane, initContext, initialize } from "../operations/init";
import { readMachine } from "../runtime/machine-record";
import { readRestoreMember } from "../phases/restore-member";
import { restoreCluster } from "../operations/restore";
import { onEach, together } from "../runtime/step";
import { pollUntil } from "../runtime/waiting";
import { hostsOf } from "./declared-hosts";

export interface Inputs extends ClusterForControlPlane {
  controlPlanes: Machine[];
  paused: boolean;
  adopt?: boolean;
  restore?: Restore;
  /** Kept only while it may have to run `init`. */
  founder?: FirstControlPlane;
}

/** How long a worker's new Host gets to log in, before `init` goes ahead without it. */
const CLAIM_PATIENCE_MS = 5000;

interface Witness {
  remote: Remote;
  /** Its Host was under another name of the cluster until this edit. */
  isRenamed?: boolean;
}

async function workersOf(task: Task, clusterName: string): Promise<Witness[]> {
  const hosts = hostsOf(clusterName);
  const isLoggingIn = (name: string): boolean => hosts.get(name)!.progress === "working" && !hosts.get(name)!.machine;
  const begun = [...hosts.keys()].filter(isLoggingIn);
  await pollUntil(CLAIM_PATIENCE_MS, () => Promise.resolve(begun.find(isLoggingIn)), 100);
  return [...hosts.values()].flatMap(({ role, ssh, former, machine = former?.machine }) =>
    role === "worker" && machine ? { remote: remoteOf({ task, ssh }, machine), isRenamed: former?.isRenamed } : [],
  );
}

async function predecessorsOf(access: Access, controlPlanes: Machine[]): Promise<Witness[]> {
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

/** A worker, or a control plane's former machine, that is in a cluster shows that the program means that cluster. */
async function checkIsFirstCluster(access: Access, { name, controlPlanes }: Inputs): Promise<void> {
  const witnesses = await together(workersOf(access.task, name), predecessorsOf(access, controlPlanes));
  await onEach(witnesses.flat(), async ({ remote, isRenamed }) => {
    const failure = await remote.probe();
    if (failure ? !isRenamed : (await readMachine(remote)).membership !== "member") return;
    throw remote.error(
      `${failure ? "may be" : "is"} in a running cluster, so Cluster "${name}" starts no second one`,
      "none of that cluster's control planes is in the program",
      "Put the control planes back as they were, and run `pulumi up`; move them in a later edit. To start again with an empty cluster, run `pulumi destroy` first.",
    );
  });
}

export async function obtainCluster(task: Task, news: Inputs): Promise<Found & { foundedAt?: string }> {
  const { controlPlanes: declared, restore } = news;
  const [access, founder] = [{ task, ssh: news.ssh }, news.founder!];
  const machine = declared.find(({ name }) => name === founder.name)!;
  const remote = remoteOf(access, machine);
  const withId = async (members: Machine[]): Promise<Found> => ({
    id: (await readMachine(remote)).clusterId!,
    members,
  });
  const restored = async (given: Restore): Promise<Found> =>
    withId(await restoreCluster({ access, cluster: news, restore: given, declared, known: [], founder }));

  const earlier = restore && (await readRestoreMember({ remote, machine }, restore.id));
  if (earlier?.started && !earlier.done) return restored(restore!);
  const found = await findCluster(access, news, declared);
  if (found && restore && !earlier?.done)
    await task.warn(
      `The cluster is running, so restore "${restore.id}" counts as done. To roll it back, give restore a new id.`,
    );
  if (found) return found;
  if (news.adopt)
    throw new HostError(`Cluster "${news.name}"`, {
      problem: "there is nothing to adopt",
      because: "none of its control planes is in a cluster",
      next: `Check their hosts. To build a new cluster, remove adopt, ${RERUN}`,
    });
  await checkIsFirstCluster(access, news);
  if (restore) return restored(restore);
  await remote.exclusively(() => initialize(initContext({ remote, machine }, news, declared, founder)));
  return { ...(await withId([machine])), foundedAt: new Date().toISOString() };
}
