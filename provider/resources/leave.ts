import type { Machine } from "../config/machine";
import type { Ssh } from "../config/schema/ssh";
import type { Role } from "../config/settings";
import type { MemberSettings, WorkerView } from "../config/views";
import { messageOf } from "../errors";
import type { Operation } from "../operation";
import { isLastClaim, type MachineRecord } from "../plan/ownership";
import { LoginRefusedError } from "../ssh/connection";
import type { Remote } from "../ssh/remote";
import { remoteOf } from "../steps/access";
import { Api } from "../steps/cluster/api";
import { ControlPlanes } from "../steps/cluster/control-planes";
import { removeNode } from "../steps/node/remove";
import { absentMachines, liveClusters, liveNetworks, oneAtATime } from "./this-run";

export interface Leaver {
  role: Role;
  machine: Machine;
  settings: MemberSettings;
  cluster: WorkerView;
  clusterId: string;
  /** As its state remembers them. They may all have been replaced since. */
  controlPlanes: Machine[];
  nodeId?: string;
}

/** The key in its state may have been rotated by the same edit that removes it. */
export async function reachLeaver(
  operation: Operation,
  machine: Machine,
  storedSsh: Ssh,
  clusterName: string,
): Promise<Remote> {
  const stored = remoteOf({ operation, ssh: storedSsh }, machine);
  const current = [...liveClusters.values()].find(({ view }) => view.name === clusterName)?.view.ssh;
  if (!current || JSON.stringify(current) === JSON.stringify(storedSsh)) return stored;
  return (await stored.probe()) instanceof LoginRefusedError ? remoteOf({ operation, ssh: current }, machine) : stored;
}

export async function leaveCluster(remote: Remote, leaver: Leaver): Promise<void> {
  const { operation } = remote;
  const { clusterId, cluster, controlPlanes } = leaver;
  const live = liveClusters.get(clusterId);
  const declared = live?.declared ?? controlPlanes;
  const access = { operation, ssh: (live?.view ?? cluster).ssh };
  const api = new Api(new ControlPlanes(access, cluster.name, [...declared, ...(live?.members ?? [])]));
  // With the program at hand, a machine that it does not list goes, whatever claims earlier runs have left on it.
  const mayRemove = (record: MachineRecord): boolean =>
    !!live || isLastClaim(record, leaver.machine.hostId, leaver.nodeId);
  // Two control planes must not judge quorum at once, nor two drains push pods at each other.
  await oneAtATime(clusterId, async () => {
    const removal = await removeNode({ ...leaver, remote, declared, api }, mayRemove);
    if (removal === "kept") return;
    if (removal === "removed without the machine") absentMachines.add(leaver.machine.identity.token);
    await liveNetworks
      .get(clusterId)?.(operation)
      .catch((error: unknown) =>
        operation.warn(`Routes to ${remote.label} remain until \`pulumi up --refresh\`. ${messageOf(error)}`),
      );
  });
}
