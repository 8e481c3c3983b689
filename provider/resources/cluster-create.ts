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

export interface Inputs extends ControlPlaneView {
  controlPlanes: Machine[];
  paused: boolean;
  adopt?: boolean;
  restore?: Restore;
  /** Kept only while it may have to run `init`. */
  founder?: Founder;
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
  if (restore) return restored(restore);
  await remote.exclusively(() => initialize(founderContext({ remote, machine }, news, declared, founder)));
  return { ...(await withId([machine])), foundedAt: new Date().toISOString() };
}
