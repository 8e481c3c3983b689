// The one decision that every reset, removal of an etcd member and deletion of a node's data must pass.
// `mayReset` refuses unless the machine, the cluster and the Pulumi program together show that it is safe.
import { type Explanation, HostError, RERUN } from "../errors";
import type { MachineRecord } from "../stored/machine-record";
import { CLEAN_FILE } from "../stored/paths";
import { belongsTo, type Claimant, isInOtherCluster, isLastClaim, type MachineState } from "./ownership";
import { type EtcdMember, leaveRefusal, stillMemberRefusal } from "./quorum";

/**
 * Whether the Pulumi program lists a machine. "unlisted" needs the program's full list of the cluster's machines, which
 * a destroy or a run with `--target` does not have. "in doubt": a Host or Cluster failed to be created in this run, and
 * may be the same machine under a new name.
 */
export type Listing = "listed" | "unlisted" | "unknown" | "in doubt";

/**
 * What has become of a machine's cluster. "let go": the Cluster was deleted during an unfinished adoption, and keeps
 * running. "silent": the machine cannot reach the API.
 */
export type ClusterFate = "deleted" | "let go" | "running" | "silent";

interface OfMachine {
  machine: MachineState;
  claimant: Claimant;
}

export type ResetRequest =
  /** Drain a node, and take it out of a cluster that stays. A repair does so with a node that the program lists. */
  | (OfMachine & { action: "remove node"; clusterId: string; listing: Listing | "to be repaired" })
  /** Erase a node's data. `etcd` is as other control planes with quorum see it, and unset if the node runs no etcd. */
  | (OfMachine & { action: "reset node"; clusterId: string; etcd?: EtcdMember[] })
  /** Erase what an unfinished `kubeadm init` left. */
  | (OfMachine & { action: "retry init"; isOwnInit: boolean })
  /** Erase everything, as the machine's Host is deleted. `clusterId` is unset if the run does not know it. */
  | (OfMachine & { action: "release machine"; clusterId?: string; listing: Listing; fate: ClusterFate })
  | { action: "remove etcd member"; members: EtcdMember[]; leaver: EtcdMember };

/** Proof that `mayReset` has agreed. The functions that erase a machine take one. */
class Permit {
  declare private readonly isFromMayReset: true;
  readonly isAllowed = true;
}
export type { Permit };

const CLEANING = `To erase it all the same, run \`sudo sh ${CLEAN_FILE}\` there.`;
const REFUSALS = {
  "not ours": ["it has been rebuilt, or another stack has taken it over", "Run `pulumi up --refresh`."],
  "other cluster": [
    "someone has joined it to another cluster",
    "Take its node out of the program, which leaves the machine as it is.",
  ],
  adoption: ["its adoption has not been finished", `Finish that with adopt: true, ${RERUN}`],
  listed: ["the program still lists it", "Nothing needs doing."],
  "in doubt": [
    "a Host or Cluster of this run failed, and may stand for the same machine",
    `Fix that resource, ${RERUN}`,
  ],
  "other claim": ["another resource claims it too", `A plain \`pulumi up\` settles that. ${CLEANING}`],
  "cluster stays": [
    "nothing shows that its cluster is being deleted",
    `To remove a node, list it in the program for one \`pulumi up\`, and take it out for the next. ${CLEANING}`,
  ],
  "no evidence": ["nothing shows that its data may go", `Look at the machine. ${CLEANING}`],
} as const;

export interface Refusal {
  isAllowed: false;
  reason: keyof typeof REFUSALS | "etcd";
  explanation: Explanation;
}
export type Verdict = Permit | Refusal;

export function explanationOf(reason: keyof typeof REFUSALS, problem = "was not reset"): Explanation {
  const [because, next] = REFUSALS[reason];
  return { problem, because, next };
}

const refuse = (reason: keyof typeof REFUSALS): Refusal => ({
  isAllowed: false,
  reason,
  explanation: explanationOf(reason),
});

const unlessEtcd = (explanation: Explanation | undefined): Verdict =>
  explanation ? { isAllowed: false, reason: "etcd", explanation } : new Permit();

const onlyIf = (isProven: boolean, otherwise: keyof typeof REFUSALS): Verdict =>
  isProven ? new Permit() : refuse(otherwise);

/** No Cluster or node resource has ever counted on the machine, so any data on it is from an interrupted `kubeadm init`. */
export const isUnclaimed = ({ clusterId, claims }: MachineRecord): boolean =>
  !clusterId && claims.every(({ nodeId }) => !nodeId);

/**
 * A control plane is erased only when its cluster is deleted. A worker is also erased when its Host is deleted and
 * there is no API to drain it through.
 */
function judgeRelease(record: MachineRecord, machine: MachineState, fate: ClusterFate): Verdict {
  if (machine.membership === "none") return new Permit();
  if (fate === "let go") return refuse("adoption");
  const isHalfway = machine.membership === "incomplete";
  if (record.role === "worker") {
    const isKnownToBeOurs = record.clusterId !== undefined && !record.adoptedFrom;
    return onlyIf(
      fate === "deleted" || (isHalfway && !machine.clusterId) || (isKnownToBeOurs && (isHalfway || fate === "silent")),
      "cluster stays",
    );
  }
  const isAbandonedInit = (isHalfway || !!machine.isJoinUnfinished) && isUnclaimed(record);
  return onlyIf(!!record.isClusterDeleted || isAbandonedInit || (isHalfway && fate === "deleted"), "cluster stays");
}

export function mayReset(request: ResetRequest): Verdict {
  if (request.action === "remove etcd member") return unlessEtcd(leaveRefusal(request.members, request.leaver));
  const { machine, claimant } = request;
  const { record } = machine;
  if (!belongsTo(record, claimant)) return refuse("not ours");
  if ("listing" in request && (request.listing === "listed" || request.listing === "in doubt"))
    return refuse(request.listing);
  if (record.adoption) return refuse("adoption");
  if (isInOtherCluster(machine, "clusterId" in request ? request.clusterId : undefined)) return refuse("other cluster");

  switch (request.action) {
    case "remove node":
      return onlyIf(
        request.listing !== "unknown" || isLastClaim(record, claimant.hostId, claimant.nodeId),
        "other claim",
      );
    case "reset node":
      return unlessEtcd(request.etcd && stillMemberRefusal(request.etcd, record.nodeIp));
    case "retry init":
      return onlyIf(machine.membership === "incomplete" && (!machine.clusterId || request.isOwnInit), "no evidence");
    case "release machine": {
      const hasRival = record.claims.some(({ hostId }) => hostId !== claimant.hostId);
      if (hasRival && request.listing !== "unlisted" && !record.isVacated) return refuse("other claim");
      return judgeRelease(record, machine, request.fate);
    }
  }
}

/** Throws the refusal, as an error of the host `where`. */
export function permitFor(where: string, request: ResetRequest): Permit {
  const verdict = mayReset(request);
  if (verdict.isAllowed) return verdict;
  throw new HostError(where, verdict.explanation);
}
