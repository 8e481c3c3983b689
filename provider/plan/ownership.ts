// Who may use a machine. Pulumi creates before it deletes, so a renamed node's machine has two claims for a while.
// Only the resource that holds the last claim may drain or reset the machine.
import { NODE_CLASS, type Role } from "../config/settings";
import type { Explanation } from "../errors";
import type { Claim, MachineRecord } from "../stored/machine-record";

export interface Owner {
  stack: string;
  cluster: string;
  role: Role;
}

/** What a machine says about itself. */
export interface MachineState {
  record?: MachineRecord;
  membership: "none" | "incomplete" | "member";
  /** The cluster whose CA a member trusts. */
  clusterId?: string;
  /** kubeadm has run, and no node resource has finished with the machine since. */
  isJoinUnfinished?: boolean;
}

/** The Host or node resource that wants to act on a machine. */
export interface Claimant {
  token: string;
  hostId: string;
  nodeId?: string;
}

export const hasClaim = (record: MachineRecord | undefined, hostId: string): record is MachineRecord =>
  record?.claims.some((claim) => claim.hostId === hostId) ?? false;

export const isDispossessed = ({ formerHostIds = [] }: MachineRecord, hostId: string): boolean =>
  formerHostIds.includes(hostId);

/** Whether this is the machine that the Host first claimed, and no other stack has adopted it since. */
export const belongsTo = (record: MachineRecord | undefined, { token, hostId }: Claimant): record is MachineRecord =>
  record?.token === token && !isDispossessed(record, hostId);

/** Whether someone has joined the machine to another cluster than `expectedId`, by default the one that it recorded. */
export function isInOtherCluster(
  { record, membership, clusterId }: MachineState,
  expectedId = record?.clusterId,
): boolean {
  // An init, join or reset that was cut short may have left no CA.
  if (membership === "none" || (membership === "incomplete" && !clusterId)) return false;
  return expectedId !== undefined && clusterId !== expectedId;
}

/** Ending an adoption drops the claims from before it, and lists their Hosts in `formerHostIds`. */
export function withAdoptionEnded({ adoption, ...record }: MachineRecord): MachineRecord {
  const former = (adoption?.previous?.claims ?? []).map(({ hostId }) => hostId);
  return {
    ...record,
    claims: record.claims.filter(({ hostId }) => !former.includes(hostId)),
    formerHostIds: [...(record.formerHostIds ?? []), ...former],
  };
}

/** Why `wanted` may not claim the machine. A cluster that is no longer declared is being renamed. */
export function claimRefusal(
  record: MachineRecord | undefined,
  wanted: Owner,
  isDeclared: (cluster: string) => boolean,
): Explanation | undefined {
  if (!record || record.isVacated) return undefined;
  const problem = "cannot use the machine";
  if (record.stack !== wanted.stack) {
    return {
      problem,
      because: `it belongs to the cluster "${record.cluster}" of the stack ${record.stack}`,
      next: "Check the node's host. To move the machine, first remove it from that stack and run `pulumi up` there. To take the whole cluster over, set adopt: true.",
    };
  }
  const next = "Remove its node from the program and run `pulumi up`; then add the new one.";
  if (record.cluster !== wanted.cluster && isDeclared(record.cluster)) {
    return { problem, because: `it belongs to the cluster "${record.cluster}"`, next };
  }
  if (record.role !== wanted.role) {
    return {
      problem,
      because: `it is a ${NODE_CLASS[record.role]}, and a machine cannot change its role in place`,
      next,
    };
  }
  return undefined;
}

export const withClaim = (claims: Claim[], claim: Claim): Claim[] => [
  ...claims.filter(({ resource, hostId }) => resource !== claim.resource && hostId !== claim.hostId),
  claim,
];

/** True if deleting the resource takes the machine out of the cluster, and false if it only completes a rename. */
export const isLastClaim = ({ claims }: MachineRecord, hostId: string, nodeId?: string): boolean =>
  claims.length === 1 &&
  claims.every((claim) => claim.hostId === hostId && (!nodeId || (claim.nodeId ?? nodeId) === nodeId));
