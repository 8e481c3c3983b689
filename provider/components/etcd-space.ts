// Keeps a quota change from raising etcd's NOSPACE alarm, and clears the alarm once every member has room.
import { etcdCurl } from "../clients/etcd";
import { hasEtcdMember, type MemberContext, type NodeContext } from "../clients/node-context";
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { HostError } from "../errors";
import { hasRoom, quotaOf, spaceAlarm, tooSmallQuota } from "../plan/etcd-quota";
import type { NodeHost } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import { look } from "../runtime/reads";
import { begin } from "../runtime/step";
import { type Script, sh } from "../scripts/script";
import { readPods, type RenderedPod } from "./static-pod-rendering";

interface Space {
  size: number;
  hasAlarm: boolean;
}

/** Asks the machine's own etcd member, which needs no quorum. Undefined if that member is down. */
async function spaceOf({ remote, machine }: NodeHost): Promise<Space | undefined> {
  const status = await look(remote, sh`${etcdCurl(machine.identity.nodeIp, "/v3/maintenance/status", 4)} -d '{}'`);
  const size = /"dbSize":"(\d+)"/.exec(status)?.[1];
  return size ? { size: Number(size), hasAlarm: status.includes("alarm:NOSPACE") } : undefined;
}

export const hasSpaceAlarm = async (context: NodeContext): Promise<boolean> =>
  hasEtcdMember(context) && !!(await spaceOf(context))?.hasAlarm;

export async function checkNoSpaceAlarm(member: NodeHost): Promise<void> {
  const [space, { live }] = await Promise.all([spaceOf(member), readPods(member.remote)]);
  if (space?.hasAlarm) throw new HostError(member.remote.label, spaceAlarm(space.size, quotaOf(live.etcd)));
}

/** Throws if `pods` lower etcd's quota below the database size on `member`: this machine, or the peer that it joins. */
export async function checkQuota(member: NodeHost, pods: RenderedPod[]): Promise<void> {
  const etcd = pods.find(({ component }) => component === "etcd");
  if (!etcd || quotaOf(etcd.pod) >= quotaOf(etcd.live)) return;
  const space = await spaceOf(member);
  if (space && !hasRoom(space.size, quotaOf(etcd.pod)))
    throw new HostError(member.remote.label, tooSmallQuota(space.size, quotaOf(etcd.pod)));
}

/** A member that is still full raises the alarm again with the next write. */
export function disarm(ip: string): Script {
  const alarm = etcdCurl(ip, "/v3/maintenance/alarm", 8);
  return sh`for id in $(${alarm} -d '{"action":"GET"}' | grep -Eo '[0-9]+", *"alarm":"NOSPACE' | cut -d '"' -f 1); do
    ${alarm} -d "{\"action\":\"DEACTIVATE\",\"alarm\":\"NOSPACE\",\"memberID\":\"$id\"}"
  done`;
}

/**
 * Throws if a member's data exceeds this node's quota. Returns false if other members are full until they get that
 * quota too.
 */
export async function clearSpaceAlarm(context: MemberContext): Promise<boolean> {
  const { remote, api, machine, clusterId } = context;
  const { access, machines } = api.controlPlanes.without(machine);
  const others = (await probeMembers(access, machines)).filter(isMemberOf(clusterId));
  const nodes: [NodeHost, ...NodeHost[]] = [context, ...others];
  const members = await onEach(nodes, async (member) => {
    const [space, { live }] = await Promise.all([spaceOf(member), readPods(member.remote)]);
    return { label: member.remote.label, size: space?.size ?? 0, quota: quotaOf(live.etcd) };
  });
  const full = members.filter(({ size, quota }) => !hasRoom(size, quota));
  const tooLarge = full.find(({ size }) => !hasRoom(size, members[0].quota));
  if (tooLarge) throw new HostError(tooLarge.label, spaceAlarm(tooLarge.size, tooLarge.quota));
  if (full.length > 0) return false;
  await begin(remote, "clear etcd's NOSPACE alarm");
  await remote.run("clear etcd's NOSPACE alarm", disarm(machine.identity.nodeIp));
  await checkNoSpaceAlarm(context);
  return true;
}
