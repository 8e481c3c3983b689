// Restarts kubelets for a procedure, on one node after another.
import type { Api } from "../clients/kubernetes";
import { milliseconds, seconds } from "../config/values/duration";
import { RERUN } from "../errors";
import { freshnessTest } from "../phases/serving";
import { isNetworkPending, isReady } from "../plan/objects";
import type { NodeHost } from "../runtime/access";
import { explained, restartKubelet } from "../runtime/probes";
import type { Remote } from "../runtime/remote";
import { converge } from "../runtime/step";
import { type Part, undoInterrupted } from "../runtime/transaction";
import { pollUntil } from "../runtime/waiting";
import { rollWorkers, type Worker } from "./workers";

export const kubeletRestart = (remote: Remote): Part => ({
  apply: explained(restartKubelet(undefined, seconds(remote.task.timeouts.retry))),
  undo: restartKubelet(undefined, seconds(remote.task.timeouts.retry)),
});

/** Fails unless the kubelet has reported to the API since it last started. */
export async function awaitReport(api: Api, node: NodeHost): Promise<void> {
  const isFresh = await freshnessTest(node);
  const silence = async (): Promise<string | undefined> => {
    const found = await api.node(node.machine.identity.nodeName);
    return !found || (isFresh(found) && (isReady(found) || isNetworkPending(found)))
      ? undefined
      : "its kubelet has not reported as Ready since it started";
  };
  const obstacle = await pollUntil(api.task, milliseconds(api.task.timeouts.retry), silence);
  if (obstacle) throw node.remote.error("did not come back", obstacle, `See \`journalctl -u kubelet\` there, ${RERUN}`);
}

/** Runs on the control planes one at a time, and then on the workers within their pools' budgets. */
export async function rollNodes(
  { controlPlanes, workers }: { controlPlanes: NodeHost[]; workers: Worker[] },
  disturb: (node: NodeHost) => Promise<unknown>,
): Promise<void> {
  const locked = (node: NodeHost): Promise<unknown> =>
    node.remote.exclusively(async () => {
      await converge(node.remote, [undoInterrupted(node.remote)]);
      await disturb(node);
    });
  for (const node of controlPlanes) await locked(node);
  await rollWorkers(workers, locked);
}
