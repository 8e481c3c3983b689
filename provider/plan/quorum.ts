import { isIP } from "node:net";
import { type Explanation, RERUN } from "../errors";

export interface EtcdMember {
  id: string;
  /** The member's name, or its address if it has never started. */
  name: string;
  /** The `nodeIp` of the member's machine, or a host name if the machine cannot be identified. */
  ip: string;
  peerUrl?: string;
  isLearner: boolean;
  isHealthy: boolean;
}

/** The way out once etcd's quorum is lost for good. It is safe to try, since it is refused while there is a quorum. */
export const FROM_SURVIVOR = 'give the Cluster restore: { id: "<a new id>", from: { survivor: true } }';

const voters = (members: EtcdMember[]): EtcdMember[] => members.filter((member) => !member.isLearner);
const isDown = (member: EtcdMember): boolean => !member.isHealthy;
const hasQuorum = (healthy: number, size: number): boolean => healthy > size / 2;

function downNames(members: EtcdMember[]): { names: string; areDown: string } {
  const down = voters(members).filter(isDown);
  const names = down.map(({ name }) => name).join(" and ");
  return { names, areDown: `${names} ${down.length === 1 ? "is" : "are"} down` };
}

/** Why `leaver` may not leave, given etcd's real members. */
export function leaveRefusal(members: EtcdMember[], leaver: EtcdMember): Explanation | undefined {
  if (leaver.isLearner) return undefined;
  const rest = voters(members).filter(({ id }) => id !== leaver.id);
  const problem = "cannot leave etcd";
  if (rest.length === 0) {
    return {
      problem,
      because: "it is the last member, and holds the cluster's only data",
      next: "Add another control plane first, or run `pulumi destroy` to delete the cluster.",
    };
  }
  if (hasQuorum(rest.filter(({ isHealthy }) => isHealthy).length, rest.length)) return undefined;
  const { names, areDown } = downNames(rest);
  return {
    problem,
    because: `${areDown}, so the rest would lack quorum`,
    next: `Repair or remove ${names} first, ${RERUN}`,
  };
}

/** etcd takes no new member while one is down. */
export function joinRefusal(members: EtcdMember[]): Explanation | undefined {
  const problem = "cannot join etcd";
  const learner = members.find(({ isLearner }) => isLearner);
  if (learner) {
    return {
      problem,
      because: `${learner.name}, which the program does not list, has started to join and not finished`,
      next: `Let it finish, or remove it with \`etcdctl member remove\`, ${RERUN}`,
    };
  }
  if (!members.some(isDown)) return undefined;
  const { names, areDown } = downNames(members);
  return { problem, because: areDown, next: `Repair ${names}, or remove or replace it in the program, ${RERUN}` };
}

export interface MembershipChange {
  /** Addresses of machines that were or are control planes of this program, and should not be members now. */
  departingIps: string[];
  /** Names of declared control planes that are not etcd members yet. */
  joiners: string[];
}

export interface MembershipVerdict {
  /** Departing members that are down or still learners. They are removed first, since they would block every join. */
  stale: EtcdMember[];
  refusal?: { name: string; explanation: Explanation };
}

/** Simulates an edit in Pulumi's order, joins before removals, so that an unsafe edit is refused before it starts. */
export function judgeMembershipChange(
  members: EtcdMember[],
  { departingIps, joiners }: MembershipChange,
): MembershipVerdict {
  const departing = members.filter(({ ip }) => departingIps.includes(ip));
  const stale = departing.filter((member) => member.isLearner || isDown(member));
  let remaining = members.filter((member) => !stale.includes(member));
  for (const name of joiners) {
    const explanation = joinRefusal(remaining);
    if (explanation) return { stale, refusal: { name, explanation } };
    remaining = [...remaining, { id: `new ${name}`, name, ip: "", isLearner: false, isHealthy: true }];
  }
  for (const leaver of departing.filter((member) => !stale.includes(member))) {
    const explanation = leaveRefusal(remaining, leaver);
    if (explanation) return { stale, refusal: { name: leaver.name, explanation } };
    remaining = remaining.filter((member) => member !== leaver);
  }
  return { stale };
}

/** The member that takes over leadership from `leaver`, preferably one that stays in the cluster. */
export function successor(members: EtcdMember[], leaver: EtcdMember, stayingIps: string[]): EtcdMember | undefined {
  const fit = voters(members).filter(({ id, isHealthy }) => isHealthy && id !== leaver.id);
  return fit.find(({ ip }) => stayingIps.includes(ip)) ?? fit[0];
}

/** Why the control plane of `member` may not restart anything. With one or two healthy members, a pause cannot be avoided. */
export function restartRefusal(members: EtcdMember[], member: EtcdMember): Explanation | undefined {
  const rest = voters(members).filter(({ id }) => id !== member.id);
  const healthy = rest.filter(({ isHealthy }) => isHealthy).length;
  if (isDown(member) || healthy === rest.length || hasQuorum(healthy, rest.length + 1)) return undefined;
  const { names, areDown } = downNames(rest);
  return {
    problem: "cannot restart",
    because: `${areDown}, so the rest would lack quorum`,
    next: `Repair or remove ${names} first, ${RERUN}`,
  };
}

/** The member that runs on a machine. "unsure" if no address matches and some member is known only by host name. */
export function memberOn(members: EtcdMember[], nodeIp: string): EtcdMember | "none" | "unsure" {
  const own = members.find(({ ip }) => ip === nodeIp);
  return own ?? (members.some(({ ip }) => !isIP(ip)) ? "unsure" : "none");
}

export const unsureOfMember = (members: EtcdMember[]): Explanation => ({
  problem: "cannot tell which etcd member is its own",
  because: `etcd lists ${members.map(({ name, ip }) => `${name} at ${ip}`).join(", ")}`,
  next: `Start the members that are down, or give them their node's address with \`etcdctl member update\`, ${RERUN}`,
});

/** Why a machine's etcd data may not be erased, given the members as the other control planes see them. */
export function stillMemberRefusal(members: EtcdMember[], nodeIp: string): Explanation | undefined {
  const own = memberOn(members, nodeIp);
  if (own === "unsure") return unsureOfMember(members);
  if (own === "none" && voters(members).some(({ isHealthy }) => isHealthy)) return undefined;
  return { problem: "was not reset", because: "etcd still counts on it", next: `Look at etcd's members, ${RERUN}` };
}

/** Why the control plane on a machine may not restart anything. It is also refused if etcd does not list it. */
export function nodeRestartRefusal(members: EtcdMember[], nodeIp: string): Explanation | undefined {
  const own = memberOn(members, nodeIp);
  return typeof own === "string" ? unsureOfMember(members) : restartRefusal(members, own);
}

export function nodeLeaveRefusal(members: EtcdMember[], nodeIp: string): Explanation | undefined {
  const own = memberOn(members, nodeIp);
  if (own === "none") return undefined;
  return own === "unsure" ? unsureOfMember(members) : leaveRefusal(members, own);
}
