// Leaves a machine ready to join any cluster. Software stays.
import { Etcd } from "../clients/etcd";
import { hasEtcdMember, type MemberContext } from "../clients/node-context";
import type { Role } from "../config/settings";
import { type Permit, permitFor } from "../plan/reset";
import { together } from "../runtime/concurrency";
import { runJob } from "../runtime/jobs";
import { claimantOf, readMachine } from "../runtime/machine-record";
import type { Remote } from "../runtime/remote";
import { begin } from "../runtime/step";
import { sh, using } from "../scripts/script";

export async function resetMember(remote: Remote, role: Role, _permit: Permit): Promise<void> {
  await begin(remote, "reset");
  await runJob(remote, { name: "reset", purpose: "reset the machine", script: using("reset", sh`reset_node ${role}`) });
}

/** Erases a node's data, once the other control planes say that etcd no longer counts on it. */
export async function resetNode(context: MemberContext): Promise<void> {
  const { remote, api, machine, role, clusterId } = context;
  const [state, etcd] = await together(
    readMachine(remote),
    hasEtcdMember(context) ? new Etcd(api.controlPlanes.without(machine)).members() : undefined,
  );
  const claimant = claimantOf(machine);
  await resetMember(
    remote,
    role,
    permitFor(remote.label, { action: "reset node", machine: state, claimant, clusterId, etcd }),
  );
}
