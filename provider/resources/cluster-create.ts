// Where a new Cluster resource gets its cluster: from its control planes, from a backup, or from `kubeadm init`.
import type { Machine } from "../config/machine";
import type { Restore } from "../config/schema/backup";
import type { ControlPlaneView } from "../config/views";
import { HostError, RERUN } from "../errors";
import type { Operation } from "../operation";
import { remoteOf } from "../steps/access";
import { findCluster, type Found, type Founder, founderContext, initialize } from "../steps/cluster/found";
import { readMachine } from "../steps/record";
import { readParticipant } from "../steps/restore/member";
import { restoreCluster } from "../steps/restore/restore";
import { onEach } from "../steps/step";
import { outlast } from "../waiting";
import { type DeclaredHost, hostsOf } from "./declared-hosts";

export interface Inputs extends ControlPlaneView {
  controlPlanes: Machine[];
  paused: boolean;
  adopt?: boolean;
  restore?: Restore;
  /** Kept only while it may have to run `init`. */
  founder?: Founder;
}

/** How long a worker's new Host gets to log in, before `init` goes ahead without it. */
const CLAIM_PATIENCE_MS = 5000;

/** A worker that is in a cluster shows that the program means that one, under a new name and on new control planes. */
async function checkWorkersAreFree(operation: Operation, clusterName: string): Promise<void> {
  const workers = (): DeclaredHost[] => [...hostsOf(clusterName).values()].filter(({ role }) => role === "worker");
  const begun = [...hostsOf(clusterName)].filter(([, { progress }]) => progress === "working").map(([name]) => name);
  const isLoggingIn = ({ progress, machine }: DeclaredHost): boolean => progress === "working" && !machine;
  await outlast(
    CLAIM_PATIENCE_MS,
    () => Promise.resolve(begun.find((name) => isLoggingIn(hostsOf(clusterName).get(name)!))),
    100,
  );
  await onEach(workers(), async ({ ssh, former, machine = former?.machine }) => {
    if (!machine) return;
    const remote = remoteOf({ operation, ssh }, machine);
    const failure = await remote.probe();
    if (failure ? !former?.isRenamed : (await readMachine(remote)).membership !== "member") return;
    throw remote.error(
      `${failure ? "may be" : "is"} in a running cluster, so Cluster "${clusterName}" starts no second one`,
      "none of that cluster's control planes is in the program",
      "Put the control planes back as they were, and run `pulumi up`; move them in an edit that keeps the Cluster's name. To start again with an empty cluster, run `pulumi destroy` first.",
    );
  });
}

export async function obtainCluster(operation: Operation, news: Inputs): Promise<Found & { foundedAt?: string }> {
  const { controlPlanes: declared, restore } = news;
  const [access, founder] = [{ operation, ssh: news.ssh }, news.founder!];
  const machine = declared.find(({ name }) => name === founder.name)!;
  const remote = remoteOf(access, machine);
  const withId = async (members: Machine[]): Promise<Found> => ({
    id: (await readMachine(remote)).clusterId!,
    members,
  });
  const restored = async (given: Restore): Promise<Found> =>
    withId(await restoreCluster({ access, cluster: news, restore: given, declared, known: [], founder }));

  const earlier = restore && (await readParticipant({ remote, machine }, restore.id));
  if (earlier?.started && !earlier.done) return restored(restore!);
  const found = await findCluster(access, news, declared);
  if (found && restore && !earlier?.done)
    await operation.warn(
      `The cluster is running, so restore "${restore.id}" counts as done. To roll it back, give restore a new id.`,
    );
  if (found) return found;
  if (news.adopt)
    throw new HostError(`Cluster "${news.name}"`, {
      problem: "there is nothing to adopt",
      because: "none of its control planes is in a cluster",
      next: `Check their hosts. To build a new cluster, remove adopt, ${RERUN}`,
    });
  await checkWorkersAreFree(operation, news.name);
  if (restore) return restored(restore);
  await remote.exclusively(() => initialize(founderContext({ remote, machine }, news, declared, founder)));
  return { ...(await withId([machine])), foundedAt: new Date().toISOString() };
}
