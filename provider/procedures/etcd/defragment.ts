// Keeps etcd's databases small, and brings back a cluster that has filled its quota.
import { Etcd, etcdCurl } from "../../clients/etcd";
import { Api } from "../../clients/kubernetes";
import { isMemberOf, probeMembers } from "../../clients/probe-members";
import { disarmThrough, spaceOf } from "../../components/etcd-space";
import { hostEtcdSettings } from "../../components/host-etcd";
import { readPods } from "../../components/static-pod-rendering";
import { dataDirOf } from "../../config/render/etcd-data";
import type { ClusterForControlPlane } from "../../config/resource-inputs";
import { seconds } from "../../config/values/duration";
import { valueOf } from "../../config/values/flags";
import { unique } from "../../config/values/objects";
import { HostError, RERUN } from "../../errors";
import {
  describeSpace,
  hasRoom,
  inMiB,
  isFragmented,
  quotaFrom,
  spaceAlarm,
  spaceDrift,
  spaceProblems,
} from "../../plan/etcd-quota";
import type { NodeHost } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { runJob } from "../../runtime/jobs";
import { countedOperation } from "../../runtime/operation";
import { begin } from "../../runtime/step";
import { sh, using } from "../../scripts/script";
import { ETCD_DATA_DIR } from "../../stored/paths";

interface Maintaining {
  api: Api;
  clusterId: string;
  cluster: ClusterForControlPlane;
}
type Measured = NodeHost & { space: NonNullable<Awaited<ReturnType<typeof spaceOf>>> };

/** Members that are down are left out. */
async function measure(nodes: NodeHost[]): Promise<Measured[]> {
  const found = await onEach(nodes, async ({ remote, machine }) => {
    const space = await spaceOf({ remote, machine });
    return space ? [{ remote, machine, space }] : [];
  });
  return found.flat();
}

async function findMembers({
  api: { controlPlanes },
  clusterId,
  cluster,
}: Maintaining): Promise<{ members: Measured[] }> {
  const statuses = cluster.etcd.external ? [] : await probeMembers(controlPlanes.access, controlPlanes.machines);
  return { members: await measure(statuses.filter(isMemberOf(clusterId))) };
}

type Found = Maintaining & { members: Measured[] };
const isFull = ({ members }: Found): boolean => members.some(({ space }) => space.alarms.includes("NOSPACE"));

/** A call that takes as long as the database is large. etcd reports a failure in the body. */
const runOn = (
  { remote, machine }: NodeHost,
  purpose: string,
  path: string,
  body: object,
  excused = "^$",
): Promise<void> =>
  runJob(remote, {
    name: "etcd",
    purpose,
    script: sh`answer=$(${etcdCurl(machine.identity.nodeIp, `/v3/${path}`, seconds(remote.task.timeouts.command))} -d ${JSON.stringify(body)})
      ! printf %s "$answer" | grep -v ${excused} | grep '"message"'`,
  });

/** Drops the objects' earlier versions. A client that watches from one of those lists the objects again. */
async function compactThrough(member: Measured): Promise<void> {
  await begin(member.remote, "compact etcd");
  await runOn(
    member,
    "compact etcd",
    "kv/compaction",
    { revision: member.space.revision, physical: true },
    "has been compacted",
  );
}

/** etcd writes a whole new file before it drops the old one, and does not survive a disk that fills meanwhile. */
async function checkDiskRoom({ remote, space }: Measured): Promise<void> {
  const dir =
    dataDirOf((await readPods(remote)).live.etcd) ?? (await hostEtcdSettings(remote))["data-dir"] ?? ETCD_DATA_DIR;
  const free = Number(await remote.run("measure etcd's disk", sh`df -B1 --output=avail ${dir} | tail -n 1`));
  if (!(free > space.inUse * 1.2))
    throw remote.error(
      "cannot defragment etcd",
      `${dir} has ${inMiB(free)} free, for a copy of ${inMiB(space.inUse)}`,
      `Make room there, ${RERUN}`,
    );
}

async function defragment(member: Measured, etcd: Etcd): Promise<void> {
  const { remote, machine } = member;
  await checkDiskRoom(member);
  await begin(remote, `defragment etcd (${describeSpace(member.space)})`);
  await runOn(member, "defragment etcd", "maintenance/defragment", {});
  await etcd.awaitHealthy(remote.label, machine.identity.nodeIp);
}

/** Followers go first, and each time it looks again at who leads. */
async function defragmentInTurn(found: Found): Promise<void> {
  const { api, cluster, members } = found;
  const etcd = new Etcd(api.controlPlanes);
  const paused = api.task.run.declared.pausedControlPlanes.get(cluster.name) ?? [];
  let left = members.filter(
    ({ machine, space }) => !paused.includes(machine.name) && (isFull(found) || isFragmented(space)),
  );
  while (left.length > 0) {
    left = await measure(left);
    const next = left.find(({ space }) => !space.isLeader) ?? left[0];
    if (!next) return;
    // A full etcd takes no writes anyway, and a pause costs it no data.
    if (!isFull(found)) await etcd.checkMayRestart(next.remote.label, next.machine.identity.nodeIp);
    await defragment(next, etcd);
    left = left.filter((one) => one !== next);
  }
}

/** If the data itself is too large, only a higher quota helps, which the control planes' own updates apply. Returns whether the alarm is off. */
async function disarmIfRoom({ cluster, members }: Found): Promise<boolean> {
  const now = await measure(members);
  const full = now.filter(({ space }) => !hasRoom(space.size, space.quota));
  const wanted = quotaFrom(valueOf(cluster.etcd.extraArgs, "quota-backend-bytes"));
  const hopeless = full.find(({ space }) => !hasRoom(space.size, wanted) || wanted <= space.quota);
  if (hopeless) throw new HostError(hopeless.remote.label, spaceAlarm(hopeless.space.size, hopeless.space.quota));
  const [first] = now;
  if (!first || full.length > 0) return false;
  await disarmThrough(first);
  return true;
}

export const MAINTAIN_ETCD = countedOperation<Maintaining>()
  .find("measure each member", findMembers)
  .phaseIf(isFull, "compact", ({ members }) => compactThrough(members[0]!))
  .phase("defragment the members that need it, and the leader last", (found) =>
    // A failure must not hold up the rest of the run, which may be what repairs a member or gives it a larger disk.
    defragmentInTurn(found).catch((error: unknown) =>
      error instanceof HostError
        ? found.api.task.warn(`etcd was not defragmented. ${error.message}`)
        : Promise.reject(error as Error),
    ),
  )
  .find("clear the alarm", async (found) => ({ staysFull: isFull(found) && !(await disarmIfRoom(found)) }));

/** Leaves nothing of objects' earlier versions in the member's database, or in its log. */
export async function eraseHistory(api: Api, node: NodeHost): Promise<void> {
  const { remote, machine } = node;
  const etcd = new Etcd(api.controlPlanes);
  const [member] = await measure([node]);
  if (!member) throw remote.error("cannot erase etcd's history", "its etcd member is down", `Bring it back, ${RERUN}`);
  // Only the member that is asked is sure to have finished a compaction.
  await compactThrough(member);
  await etcd.checkMayRestart(remote.label, machine.identity.nodeIp);
  await defragment(member, etcd);
  await begin(remote, "drop etcd's earlier log files");
  const post = etcdCurl(machine.identity.nodeIp, "/v3/kv/txn", 20);
  await runJob(remote, {
    name: "etcd",
    purpose: "drop etcd's earlier log files",
    // curl repeats a request once for each number in the brackets.
    script: using("etcd-log", sh`send() { ${post}"?[1-$1]" -f --fail-early -d @- >/dev/null; }; drop_etcd_log send`),
  });
}

/** Also shows the largest database on the Cluster's row, and warns of what no update can mend. */
export async function etcdDrift(maintaining: Maintaining): Promise<string[]> {
  const { task } = maintaining.api;
  const { members } = await findMembers(maintaining);
  const [largest] = members.toSorted((a, b) => b.space.size - a.space.size);
  if (!largest) return [];
  await task.report(`etcd: ${describeSpace(largest.space)}, ${largest.space.alarms.join(" and ") || "no"} alarm`);
  for (const { problem, next } of spaceProblems(largest.machine.name, largest.space))
    await task.warn(`${problem}. ${next}`);
  return unique(members.flatMap(({ machine, space }) => spaceDrift(machine.name, space)));
}
