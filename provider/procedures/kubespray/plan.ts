// The row that moves Kubespray's etcd from the hosts' services into static pods.
import { disrupts } from "../../plan/actions";
import { someOf } from "../../plan/summary";
import { asRunning } from "../participants";
import { type Asked, type Procedure, REPAIRS, type Unfinished } from "../procedure";
import type { ObservedControlPlane } from "../under-way";
import { awaitStaging } from "../workers";
import { STACK_ETCD } from "./stack-etcd";

function underWay(controlPlanes: ObservedControlPlane[], { etcd }: Asked): Unfinished | undefined {
  const moved = controlPlanes.filter(({ hasEtcdPod }) => hasEtcdPod);
  const isHalfway = controlPlanes.some(({ hasHostEtcd, hasEtcdPod }) => hasHostEtcd && !hasEtcdPod);
  if (moved.length === 0 || !(isHalfway || etcd?.hostService)) return undefined;
  return {
    problem: `etcd has moved into static pods on ${someOf(moved.map(({ machine }) => machine.name))}`,
    goesWith: [...REPAIRS, "removal"],
    missingEdit: etcd?.hostService ? "Take etcd.hostService out" : undefined,
  };
}

export const HOST_ETCD: Procedure = {
  id: "hostEtcd",
  waitsForWindow: true,
  edit: { verb: "move etcd into static pods", arguments: "etcd.hostService" },
  due: ({ olds, news }, isNeeded) => [
    (!!olds.etcd.hostService || isNeeded) &&
      !news.etcd.hostService &&
      disrupts(
        "take a snapshot, and move etcd into static pods, restarting it, kube-apiserver and kube-controller-manager on one control plane at a time",
        { interrupts: "etcd" },
      ),
  ],
  underWay,
  isDone: (controlPlanes) => controlPlanes.every(({ hasEtcdPod }) => hasEtcdPod),
  async run(run) {
    await awaitStaging(run.api, "etcd's image", "has not moved etcd into static pods");
    await STACK_ETCD.run(run.api.task, await asRunning(run));
  },
};
