// Containers should outlive a restart of containerd, but some units and releases end them. Hosts are updated together,
// so that would stop every etcd member at once.
import { Mutex } from "async-mutex";
import { POD_NAMES } from "../../config/components";
import { milliseconds } from "../../config/duration";
import { RERUN } from "../../errors";
import { nonEmptyLines } from "../../ssh/files";
import { sh } from "../../ssh/script";
import { outlast } from "../../waiting";
import type { Vantage } from "../cluster/control-planes";
import { checkMayRestartItself, isEtcdHealthy } from "../cluster/etcd";
import { isApiReady } from "../node/endpoint";
import type { Step } from "../step";

const ETCD = "its etcd member";

/** By cluster. */
const queues = new Map<string, { turn: Mutex; failed?: string }>();

/** A pod's old process can answer for long after its sandbox has gone, and the new sandbox comes only after it. */
async function whatServes({ remote, machine }: Vantage): Promise<string[]> {
  const { nodeName, nodeIp } = machine.identity;
  const script = sh`systemctl -q is-active containerd || exit 0
    tasks=$(timeout 20 ctr -n k8s.io tasks ls); running=$(printf '%s\n' "$tasks" | grep RUNNING | cut -d ' ' -f 1)
    for pod in ${[POD_NAMES.etcd, POD_NAMES.apiServer]}; do
      ids=$(timeout 20 ctr -n k8s.io containers ls -q "labels.\"io.cri-containerd.kind\"==sandbox,labels.\"io.kubernetes.pod.name\"==\"$pod-"${nodeName}\")
      ! printf %s "$ids" | grep -qxF "$running" || echo "the pod of $pod"
    done
    ! { ${isEtcdHealthy(nodeIp)}; } || echo ${ETCD}
    ! ${isApiReady(nodeIp)} || echo 'the API server'`;
  return nonEmptyLines(await remote.run("list its pods", script));
}

async function applyAndRecover(node: Vantage, step: Step): Promise<void> {
  const { remote } = node;
  const before = await whatServes(node);
  // One that is down has nothing to lose, and this may be what mends it.
  if (before.includes(ETCD)) await checkMayRestartItself(node);
  await step.apply();
  const lost = async (): Promise<string | undefined> => {
    const now = await whatServes(node);
    return before.find((one) => !now.includes(one));
  };
  if (!(await lost())) return;
  await remote.operation.warn(
    `${remote.label}: its pods did not run on through the restart of containerd. See \`journalctl -u containerd\` there, and that its unit has KillMode=process.`,
  );
  const limit = remote.operation.timeouts.retry;
  const missing = await outlast(milliseconds(limit), lost, 1000);
  if (missing)
    throw remote.error(
      "did not recover from the restart of containerd",
      `${missing} was not back within ${limit}`,
      `See \`journalctl -u kubelet\` there, ${RERUN}`,
    );
}

/** For a running control plane's step that restarts containerd. The first failure stops all that have not begun. */
export function inTurn(node: Vantage, clusterName: string, step: Step): Step {
  const { remote } = node;
  const queue = queues.get(clusterName) ?? { turn: new Mutex() };
  queues.set(clusterName, queue);
  const apply = async (): Promise<void> => {
    if (queue.failed)
      throw remote.error("was left as it is", `the change failed on ${queue.failed}`, "See that Host's error.");
    await applyAndRecover(node, step).catch((error: unknown) => {
      queue.failed = remote.label;
      throw error;
    });
  };
  return { ...step, apply: () => queue.turn.runExclusive(apply) };
}
