// Containers should outlive a restart of containerd, but some units and releases end them. Hosts are updated together,
// so that would stop every etcd member at once.
import { Mutex } from "async-mutex";
import { POD_NAMES } from "../../config/components";
import { milliseconds } from "../../config/duration";
import { RERUN } from "../../errors";
import type { MachineRecord } from "../../plan/ownership";
import { look, nonEmptyLines } from "../../ssh/files";
import type { Remote } from "../../ssh/remote";
import { sh } from "../../ssh/script";
import { outlast } from "../../waiting";
import { isApiReady } from "../node/endpoint";
import type { Step } from "../step";

/** By cluster. */
const queues = new Map<string, { turn: Mutex; failed?: string }>();

/** A pod's old process can answer for long after its sandbox has gone, and the new sandbox comes only after it. */
async function whatServes(remote: Remote, { nodeName, nodeIp }: MachineRecord): Promise<string[]> {
  const sandboxes = sh`ctr -n k8s.io containers ls -q "labels.\"io.cri-containerd.kind\"==sandbox,labels.\"io.kubernetes.pod.name\"==\"$pod-"${nodeName}\"`;
  const script = sh`running=$(timeout 20 ctr -n k8s.io tasks ls | grep RUNNING | cut -d ' ' -f 1)
    for pod in ${[POD_NAMES.etcd, POD_NAMES.apiServer]}; do
      ! timeout 20 ${sandboxes} | grep -qxF "$running" || echo "the pod of $pod"
    done
    ! ${isApiReady(nodeIp)} || echo 'the API server'`;
  return nonEmptyLines(await look(remote, script));
}

async function applyAndRecover(remote: Remote, record: MachineRecord, step: Step): Promise<void> {
  const before = await whatServes(remote, record);
  await step.apply();
  const lost = async (): Promise<string | undefined> => {
    const now = await whatServes(remote, record);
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
export function inTurn(remote: Remote, record: MachineRecord, step: Step): Step {
  const queue = queues.get(record.cluster) ?? { turn: new Mutex() };
  queues.set(record.cluster, queue);
  const apply = async (): Promise<void> => {
    if (queue.failed)
      throw remote.error("was left as it is", `the change failed on ${queue.failed}`, "See that Host's error.");
    await applyAndRecover(remote, record, step).catch((error: unknown) => {
      queue.failed = remote.label;
      throw error;
    });
  };
  return { ...step, apply: () => queue.turn.runExclusive(apply) };
}
