// A control plane's own place in etcd: whether it was expelled, and the flags that it joins with.
import { Etcd, isOwnEtcdHealthy } from "../clients/etcd";
import { hasEtcdMember, type MemberContext } from "../clients/node-context";
import { nodeIps } from "../config/machine";
import { ETCD_PORTS, httpsUrl } from "../config/values/addresses";
import type { Flags } from "../config/values/flags";
import { HostError } from "../errors";
import { type EtcdMember, joinRefusal, judgeMembershipChange } from "../plan/quorum";
import { runJob } from "../runtime/jobs";
import { begin } from "../runtime/step";
import { sh, using } from "../scripts/script";
import { RECORD_DIR } from "../stored/paths";

const EXPELLED_DATA = `${RECORD_DIR}/expelled-etcd`;
export const otherMembers = ({ api, machine }: MemberContext): Etcd => new Etcd(api.controlPlanes.without(machine));

/** Whether the machine still has a member's files, although its etcd member was removed while it was down. */
export async function isExpelled(context: MemberContext): Promise<boolean> {
  if (!hasEtcdMember(context) || (await isOwnEtcdHealthy(context))) return false;
  return otherMembers(context).lacksMember(context.machine.identity.nodeIp);
}

/**
 * Keeps a copy of the old etcd data: on a machine that missed a restore, it may be the newest copy of what was rolled
 * back.
 */
export const keepExpelledData = ({ remote }: MemberContext): Promise<void> =>
  runJob(remote, {
    name: "reset",
    purpose: "set its old etcd data aside",
    script: using(
      "folders",
      sh`member=$(etcd_data_dir)/member
      [ ! -d "$member" ] || { rm -rf --one-file-system ${EXPELLED_DATA}; cp -a "$member" ${EXPELLED_DATA}; }`,
    ),
  });

/** The Cluster's update does this too, but a control plane that is leaving may have died since. */
async function dropDeadLeavers(context: MemberContext): Promise<void> {
  const { remote, api, declared } = context;
  const departingIps = nodeIps(api.controlPlanes.machines).filter((ip) => !nodeIps(declared).includes(ip));
  if (departingIps.length === 0) return;
  const etcd = otherMembers(context);
  for (const member of judgeMembershipChange(await etcd.members(), { departingIps, joiners: [] }).stale) {
    await begin(remote, `remove ${member.name}, which is down, from etcd`);
    await etcd.remove(member.name, member, nodeIps(declared));
  }
}

async function membersToJoin(context: MemberContext): Promise<EtcdMember[]> {
  await dropDeadLeavers(context);
  const members = await otherMembers(context).settledMembers((seen) => !joinRefusal(seen));
  const refusal = joinRefusal(members);
  if (refusal) throw new HostError(context.remote.label, refusal);
  return members;
}

/** Waits until etcd can take a new member, and returns the flags that the member joins with. */
export async function etcdJoinFlags(context: MemberContext, justSeen: EtcdMember[] | undefined): Promise<Flags> {
  const members = justSeen && !joinRefusal(justSeen) ? justSeen : await membersToJoin(context);
  const { nodeName: name, nodeIp: ip } = context.machine.identity;
  const peers = [...members, { name, peerUrl: httpsUrl(ip, ETCD_PORTS.peer) }].map(
    (one) => `${one.name}=${one.peerUrl}`,
  );
  return [`--initial-cluster=${peers.join(",")}`, "--initial-cluster-state=existing"];
}
