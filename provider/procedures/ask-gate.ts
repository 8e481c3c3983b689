// How Hosts and nodes ask the gate. A Host comes before the Cluster's own look, and a run with `--target` may have none.
import { hasHostEtcd, type MemberContext } from "../clients/node-context";
import type { HostInputs } from "../config/host";
import type { Machine } from "../config/machine";
import { entryOf } from "../config/values/objects";
import { isMinorBefore } from "../config/values/versions";
import { HostError } from "../errors";
import type { Access } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import { perRun } from "../runtime/run";
import type { Task } from "../runtime/task";
import { liftWindow } from "../runtime/window";
import { underWayOn } from ".";
import { abandonmentRefusal, obstacleTo, overlapRefusal } from "./gate";
import type { Asked } from "./procedure";
import { awaitsRestore, observeControlPlanes, type ObservedControlPlane } from "./under-way";
import { UPGRADE } from "./upgrade/plan";
import { checkRisks } from "./upgrade/risk-check";

/** By the machine's token. */
const observations = perRun(() => new Map<string, Promise<ObservedControlPlane[]>>());

async function observedFor(access: Access, asked: Asked, controlPlanes: Machine[]): Promise<ObservedControlPlane[]> {
  const observed = await onEach(controlPlanes, (machine) =>
    entryOf(observations(access.task.run), machine.identity.token, () =>
      // A control plane that cannot be read is for the Cluster to report.
      observeControlPlanes(access, asked, [], [machine]),
    ),
  );
  return observed.flat();
}

/** Refuses, before a machine gets anything, what the Cluster would refuse afterwards. */
export async function askGateForHost(task: Task, host: HostInputs): Promise<void> {
  const { declared } = task.run;
  const { asked } = declared.hostsOf(host.clusterName).get(host.name) ?? {};
  if (!asked) return;
  const observed = await observedFor(
    { task, ssh: host.cluster.ssh },
    asked,
    declared.controlPlanesOf(host.clusterName),
  );
  if (awaitsRestore(observed, asked)) liftWindow(task.run, host.clusterName);
  const underWay = underWayOn(observed, asked);
  const isUpgrade = observed.some(({ version }) => version && version !== asked.version);
  // Only the machines count here. A Host whose own inputs change may be taking back an edit that the Cluster refused.
  const refusal = abandonmentRefusal(underWay) ?? (isUpgrade ? overlapRefusal(UPGRADE, underWay) : undefined);
  if (refusal) throw new HostError(`Cluster "${host.clusterName}"`, refusal);
  await checkRisks({ task, ssh: host.cluster.ssh }, host.clusterName, observed, asked);
}

const VERBS = { join: "join", removal: "be removed", nodeUpdate: "be changed" };

/** In a run that has the Cluster, that has already finished or refused whatever stands in the way. */
export async function askGate(context: MemberContext, work: keyof typeof VERBS): Promise<void> {
  const { remote, api, cluster, clusterId } = context;
  if (remote.task.run.declared.clusters.has(clusterId)) return;
  const { access, machines } = api.controlPlanes;
  const asked = { version: cluster.version, etcd: { hostService: hasHostEtcd(context) } };
  const observed = await observedFor(access, asked, machines);
  // An upgrade that was refused, or that waits for the window, has left its programs staged on the nodes.
  const behind =
    work !== "removal" && observed.find(({ version }) => version && isMinorBefore(version, cluster.version));
  const problem =
    obstacleTo(work, underWayOn(observed, asked))?.problem ??
    (behind && `${behind.machine.name} still runs ${behind.version}`);
  if (problem) throw remote.error(`cannot ${VERBS[work]}`, problem, "Run `pulumi up` without --target first.");
}
