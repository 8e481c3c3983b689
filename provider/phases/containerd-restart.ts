// Containers should outlive a restart of containerd, but some units and releases end them. Hosts are updated together,
// so that would stop every etcd member, or every worker's pods, at once.
import { Mutex } from "async-mutex";
import { checkMayRestartItself, etcdServes } from "../clients/etcd";
import { isApiReady } from "../components/endpoint";
import type { Role } from "../config/settings";
import { POD_NAMES } from "../config/values/components";
import { milliseconds } from "../config/values/duration";
import { entryOf } from "../config/values/objects";
import { RERUN } from "../errors";
import type { NodeHost } from "../runtime/access";
import { look, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { perRun } from "../runtime/run";
import type { Step } from "../runtime/step";
import { pollUntil, readUntil } from "../runtime/waiting";
import { WindowClosed } from "../runtime/window";
import { sh, stretched } from "../scripts/script";

const ETCD = "its etcd member";

interface Queue {
  turn: Mutex;
  /** The label of the machine on which a restart failed. */
  failed?: string;
}

/** By cluster and role. */
const queues = perRun(() => new Map<string, Queue>());

/**
 * Lists what works on a control plane. Sandboxes count too: an old process can answer long after its sandbox has gone,
 * and the new sandbox starts only after it exits.
 */
async function whatServes({ remote, machine }: NodeHost): Promise<string[]> {
  const { nodeName, nodeIp } = machine.identity;
  const script = sh`systemctl -q is-active containerd || exit 0
    tasks=$(timeout ${stretched(20)} ctr -n k8s.io tasks ls); running=$(printf '%s\n' "$tasks" | grep RUNNING | cut -d ' ' -f 1)
    for pod in ${[POD_NAMES.etcd, POD_NAMES.apiServer]}; do
      ids=$(timeout ${stretched(20)} ctr -n k8s.io containers ls -q "labels.\"io.cri-containerd.kind\"==sandbox,labels.\"io.kubernetes.pod.name\"==\"$pod-"${nodeName}\")
      ! printf %s "$ids" | grep -qxF "$running" || echo "the pod of $pod"
    done
    ! { ${etcdServes(nodeIp)}; } || echo ${ETCD}
    ! ${isApiReady(machine.identity)} || echo 'the API server'`;
  return nonEmptyLines(await remote.run("list its pods", script));
}

/** For a control plane, and a change that restarts its containerd. */
export async function applyAndRecover(node: NodeHost, step: Pick<Step, "apply">): Promise<void> {
  const { remote } = node;
  const before = await whatServes(node);
  // An etcd member that is down cannot cost the quorum, and this restart may be what fixes it.
  if (before.includes(ETCD)) await checkMayRestartItself(node);
  await step.apply();
  const lost = async (): Promise<string | undefined> => {
    const now = await whatServes(node);
    return before.find((one) => !now.includes(one));
  };
  if (!(await lost())) return;
  await remote.task.warn(
    `${remote.label}: its pods did not run on through the restart of containerd. See \`journalctl -u containerd\` there, and that its unit has KillMode=process.`,
  );
  const limit = remote.task.timeouts.retry;
  const missing = await pollUntil(remote.task, milliseconds(limit), lost, 1000);
  if (missing)
    throw remote.error(
      "did not recover from the restart of containerd",
      `${missing} was not back within ${limit}`,
      `See \`journalctl -u kubelet\` there, ${RERUN}`,
    );
}

/** A worker's pod may also end for its own reasons meanwhile, so this wait is short and only warns. */
const WORKER_RECOVERY_MS = 60_000;

async function runningPods(remote: Remote): Promise<string[]> {
  const script = sh`running=$(timeout ${stretched(20)} ctr -n k8s.io tasks ls | grep RUNNING | cut -d ' ' -f 1)
    for id in $(timeout ${stretched(20)} ctr -n k8s.io containers ls -q 'labels."io.cri-containerd.kind"==sandbox' | grep -xF "$running"); do
      ctr -n k8s.io containers info "$id" | sed -nE 's/.*"io.kubernetes.pod.name": "(.*)".*/\1/p' | head -n 1
    done`;
  return nonEmptyLines(await look(remote, script));
}

async function applyOnWorker(remote: Remote, step: Step): Promise<void> {
  const before = await runningPods(remote);
  await step.apply();
  const lost = async (): Promise<string | undefined> => {
    const now = await runningPods(remote);
    return before.filter((name) => !now.includes(name)).join(", ") || undefined;
  };
  const missing = await readUntil(
    remote.task,
    WORKER_RECOVERY_MS * remote.task.slowness,
    lost,
    (names) => !names,
    1000,
  );
  if (missing)
    await remote.task.warn(`${remote.label}: these pods have not run since containerd restarted: ${missing}.`);
}

/** Runs `disturb` once the node may be out of service. */
export type TakeTurn = (disturb: () => Promise<void>) => Promise<void>;

/** One machine of `group` at a time. After a failure, no further machine starts. */
export function oneByOne(remote: Remote, group: string): TakeTurn {
  const queue = entryOf(queues(remote.task.run), group, (): Queue => ({ turn: new Mutex() }));
  return (disturb) =>
    queue.turn.runExclusive(async () => {
      if (queue.failed)
        throw remote.error("was left as it is", `the change failed on ${queue.failed}`, "See that Host's error.");
      await disturb().catch((error: unknown) => {
        if (!(error instanceof WindowClosed)) queue.failed = remote.label;
        throw error;
      });
    });
}

/** Wraps a step that restarts containerd on a running node, so that it waits its turn and then for the pods. */
export const inTurn = (node: NodeHost, role: Role, takeTurn: TakeTurn, step: Step): Step => ({
  ...step,
  apply: () => takeTurn(() => (role === "worker" ? applyOnWorker(node.remote, step) : applyAndRecover(node, step))),
});
