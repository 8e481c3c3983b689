// The workers, as the Cluster's own update sees them. It comes before theirs, and learns of them from their Hosts.
import type { Api } from "../clients/kubernetes";
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { milliseconds } from "../config/values/duration";
import { pick, unique } from "../config/values/objects";
import { HostError } from "../errors";
import { budgetSize } from "../plan/budget";
import type { NodeHost } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import type { DeclaredHost } from "../runtime/declarations";
import type { Task } from "../runtime/task";
import { readUntil } from "../runtime/waiting";
import { holdOutsideWindow, windowStateOf } from "../runtime/window";

/** A Host that has not begun in this time, while no other is working, may be waiting for the Cluster itself. */
const QUIET_MS = 60_000;

/** Waits for all the cluster's Hosts. Returns the names of those that have failed, or else of those that never began. */
function awaitHosts(task: Task, clusterName: string): Promise<{ failed: string[]; absent: string[] }> {
  const { run } = task;
  const all = run.declared.hostsOf(clusterName);
  const namesAt = (progress: DeclaredHost["progress"]): string[] =>
    unique([...(run.declared.workerNames.get(clusterName) ?? []), ...all.keys()]).filter(
      (name) => (all.get(name)?.progress ?? "queued") === progress,
    );
  return readUntil(
    task,
    QUIET_MS,
    () => Promise.resolve({ failed: namesAt("failed"), absent: namesAt("queued"), working: namesAt("working") }),
    ({ failed, absent, working }) => failed.length > 0 || (working.length > 0 ? "progress" : absent.length === 0),
    200,
  );
}

export type Worker = NodeHost & Pick<DeclaredHost, "budget" | "zone" | "isPaused" | "kubeletVersion">;

/** The workers that are members and answer, the names of the declared ones that cannot be reached, and of those in another cluster. */
export async function findWorkers(
  task: Task,
  clusterName: string,
  clusterId: string,
): Promise<{ workers: Worker[]; silent: string[]; foreign: string[] }> {
  const { failed, absent } = await awaitHosts(task, clusterName);
  const hosts = [...task.run.declared.hostsOf(clusterName)].filter(([, { role }]) => role === "worker");
  const [workers, silent, foreign]: [Worker[], string[], string[]] = [[], [...failed, ...absent], []];
  await onEach(hosts, async ([name, { ssh, machine, ...declared }]) => {
    if (!machine || silent.includes(name)) return;
    for (const status of await probeMembers({ task, ssh }, [machine])) {
      if (status.failure) silent.push(name);
      else if (isMemberOf(clusterId)(status))
        workers.push({
          ...pick(declared, ["budget", "zone", "isPaused", "kubeletVersion"]),
          remote: status.remote,
          machine,
        });
      else if (status.membership === "member") foreign.push(name);
    }
  });
  return { workers: workers.sort((a, b) => a.machine.name.localeCompare(b.machine.name, "en")), silent, foreign };
}

/** Runs `disturb` on one zone after another, and there on as many workers of a pool at once as its `maxUnavailable` allows. */
export async function rollWorkers(workers: Worker[], disturb: (worker: Worker) => Promise<unknown>): Promise<void> {
  const begun = new Set<string | undefined>();
  for (const zone of unique(workers.map((worker) => worker.zone)))
    await onEach(unique(workers.map(({ budget }) => budget.pool)), async (pool) => {
      const members = workers.filter(({ budget }) => budget.pool === pool);
      const { budget, remote } = members[0]!;
      const queue = members.filter((worker) => worker.zone === zone);
      while (queue.length > 0) {
        if (begun.has(pool) && budget.rollout?.pause) await remote.task.run.sleep(milliseconds(budget.rollout.pause));
        begun.add(pool);
        await onEach(queue.splice(0, budgetSize(budget.maxUnavailable, members.length)), disturb);
      }
    });
}

/** Waits for the Hosts. `what` is what they get in this run, and `problem` starts the error if one has failed. */
export async function awaitStaging(
  { task, controlPlanes: { label, clusterName } }: Api,
  what: string,
  problem: string,
): Promise<void> {
  await task.report(`${label}: wait until every machine has ${what}`);
  const { failed, absent } = await awaitHosts(task, clusterName);
  // A Host that waits for the window may lack what it was to get.
  if (windowStateOf(task.run, clusterName).hasWaitingHost) holdOutsideWindow(task.run, clusterName);
  if (failed.length > 0)
    throw new HostError(label, {
      problem,
      because: `${failed.join(", ")} could not be made ready`,
      next: "See that Host's error.",
    });
  if (absent.length > 0)
    await task.warn(
      `${label}: going on although ${absent.join(", ")} has not been given ${what}, since its Host is not targeted, or waits for the cluster.`,
    );
}
