// Keeps a quota change from raising etcd's NOSPACE alarm, and clears the alarm once every member has room.
import { z } from "zod";
import { etcdCurl } from "../clients/etcd";
import { hasEtcdMember, type MemberContext, type NodeContext } from "../clients/node-context";
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { unique } from "../config/values/objects";
import { HostError } from "../errors";
import { hasRoom, quotaFrom, quotaOf, type Space, spaceAlarm, tooSmallQuota } from "../plan/etcd-quota";
import type { NodeHost } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import { look } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { begin } from "../runtime/step";
import { type Script, sh } from "../scripts/script";
import { parseJson, strings } from "../stored/json";
import { hostEtcdSettings } from "./host-etcd";
import { readPods, type RenderedPod } from "./static-pod-rendering";

const statusSchema = z.object({
  header: z.object({ member_id: z.string(), revision: z.string() }),
  leader: z.string().optional(),
  dbSize: z.coerce.number(),
  dbSizeInUse: z.coerce.number().optional(),
  errors: strings.default([]),
});

async function quotaOn(remote: Remote): Promise<number> {
  const { live } = await readPods(remote);
  return live.etcd ? quotaOf(live.etcd) : quotaFrom((await hostEtcdSettings(remote))["quota-backend-bytes"]);
}

/** Asks the machine's own etcd member, which needs no quorum. Undefined if that member is down. */
export async function spaceOf({ remote, machine }: NodeHost): Promise<(Space & { revision: string }) | undefined> {
  const [printed, quota] = await together(
    look(remote, sh`${etcdCurl(machine.identity.nodeIp, "/v3/maintenance/status", 4)} -d '{}'`),
    quotaOn(remote),
  );
  const status = parseJson(statusSchema, printed);
  if (!status) return undefined;
  const { header, leader, dbSize, dbSizeInUse = dbSize, errors } = status;
  const alarms = unique(errors.flatMap((error) => /alarm:(\w+)/.exec(error)?.[1] ?? []));
  return {
    size: dbSize,
    inUse: dbSizeInUse,
    quota,
    alarms,
    isLeader: leader === header.member_id,
    revision: header.revision,
  };
}

export const hasSpaceAlarm = async (context: NodeContext): Promise<boolean> =>
  hasEtcdMember(context) && !!(await spaceOf(context))?.alarms.includes("NOSPACE");

export async function checkNoSpaceAlarm(member: NodeHost): Promise<void> {
  const space = await spaceOf(member);
  if (space?.alarms.includes("NOSPACE")) throw new HostError(member.remote.label, spaceAlarm(space.size, space.quota));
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
  const { api, machine, clusterId } = context;
  const { access, machines } = api.controlPlanes.without(machine);
  const others = (await probeMembers(access, machines)).filter(isMemberOf(clusterId));
  const nodes: [NodeHost, ...NodeHost[]] = [context, ...others];
  const members = await onEach(nodes, async (member) => {
    const { size, quota } = (await spaceOf(member)) ?? { size: 0, quota: Infinity };
    return { label: member.remote.label, size, quota };
  });
  const full = members.filter(({ size, quota }) => !hasRoom(size, quota));
  const tooLarge = full.find(({ size }) => !hasRoom(size, members[0].quota));
  if (tooLarge) throw new HostError(tooLarge.label, spaceAlarm(tooLarge.size, tooLarge.quota));
  if (full.length > 0) return false;
  await disarmThrough(context);
  return true;
}

/** Clears every member's NOSPACE alarm, and throws if it comes back. */
export async function disarmThrough(member: NodeHost): Promise<void> {
  await begin(member.remote, "clear etcd's NOSPACE alarm");
  await member.remote.run("clear etcd's NOSPACE alarm", disarm(member.machine.identity.nodeIp));
  await checkNoSpaceAlarm(member);
}
