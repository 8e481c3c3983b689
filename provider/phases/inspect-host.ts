// Checks that a Host may claim a machine, and chooses the node's name and addresses.
import { randomUUID } from "node:crypto";
import type { HostSettings } from "../config/host";
import { apiPortOf, familyOf } from "../config/values/addresses";
import { HostError, RERUN } from "../errors";
import { gatherFacts } from "../os/facts";
import { claimRefusal, isDispossessed, isInOtherCluster, type Owner, withClaim } from "../plan/ownership";
import { ARCHITECTURES, chooseNodeIp, chooseSecondaryIp, type Facts, preflightProblems } from "../plan/preflight";
import { otherClusterError, readMachine } from "../runtime/machine-record";
import type { Remote } from "../runtime/remote";
import { type Claim, type MachineRecord, RECORD_FORMAT } from "../stored/machine-record";
import { examine } from "./adoption-checks";

export interface Inspection {
  /** The machine's record with the claim added, not yet written. */
  record: MachineRecord;
  arch: string;
  isMember: boolean;
  /** The machine is in no cluster, and no program has claimed it. */
  isNew: boolean;
  clusterId?: string;
  /** The release of containerd that the machine has now. */
  containerd?: string;
}

/** The record that a running machine would have if `owner` had built it. */
async function recordOnAdoption(
  remote: Remote,
  host: HostSettings,
  owner: Owner,
  facts: Facts,
  found?: MachineRecord,
): Promise<MachineRecord> {
  const adoptee = await examine(remote, host, found);
  const blank = { format: RECORD_FORMAT, token: randomUUID(), keptCniFiles: facts.cniFiles, claims: [] };
  return {
    ...blank,
    ...adoptee,
    ...owner,
    clusterId: undefined,
    isClusterDeleted: undefined,
    adoption: found?.adoption ?? { previous: found },
  };
}

/** Reads only. Refuses a machine that is someone else's, or that cannot become a node. */
export async function inspect(remote: Remote, host: HostSettings, owner: Owner, claim: Claim): Promise<Inspection> {
  await remote.task.report(`${remote.label}: check the machine`);
  const [state, facts] = await Promise.all([readMachine(remote), gatherFacts(remote, host)]);
  const { record: found, membership, clusterId } = state;
  if (found && isDispossessed(found, claim.hostId))
    throw remote.error("cannot use the machine", `the stack ${found.stack} has adopted it`, "Make the change there.");
  // A Host that holds a claim owns the machine, whatever its stack is called by now.
  const held = found?.claims.find(({ hostId }) => hostId === claim.hostId);
  const isAdopting = !!host.cluster.adopt && membership === "member" && (!held || !!found?.adoption);
  if (found?.adoption && !isAdopting)
    throw remote.error(
      "is being adopted",
      `the stack ${found.stack} has not finished that`,
      `Set adopt: true, ${RERUN}`,
    );
  const record = isAdopting ? await recordOnAdoption(remote, host, owner, facts, found) : found;
  const refusal = claimRefusal(held && record ? { ...record, stack: owner.stack } : record, owner, (name) =>
    remote.task.run.declared.clusterNames.has(name),
  );
  if (refusal) throw new HostError(remote.label, refusal);
  if (!isAdopting && isInOtherCluster(state)) throw otherClusterError(remote);

  const hasStarted = record !== undefined && membership !== "none";
  const fixed = hasStarted || held ? record : undefined;
  const given = { nodeName: host.nodeName, nodeIp: host.nodeIp?.[0], secondaryIp: host.nodeIp?.[1] };
  for (const key of ["nodeName", "nodeIp", "secondaryIp"] as const) {
    if (!hasStarted || (given[key] ?? record[key]) === record[key]) continue;
    throw remote.error(
      `cannot change ${key === "nodeName" ? key : "nodeIp"}`,
      `it joined as ${record[key] ?? record.nodeIp}`,
      "Remove the node and run `pulumi up`; then add it again.",
    );
  }
  if (hasStarted && !isAdopting && record.apiPort !== host.apiPort)
    throw remote.error("cannot change apiPort", `its API server is on ${apiPortOf(record)}`, "Put apiPort back.");
  const { podSubnet } = host.cluster.networking;
  const nodeName = host.nodeName ?? fixed?.nodeName ?? facts.hostname;
  const nodeIp = given.nodeIp ?? fixed?.nodeIp ?? chooseNodeIp(facts, familyOf(podSubnet[0]!));
  const other = nodeIp && podSubnet.length > 1 ? chooseSecondaryIp(facts, nodeIp) : undefined;
  const secondaryIp = given.secondaryIp ?? (hasStarted ? record.secondaryIp : other);
  const isClaimed = record !== undefined && (!record.isVacated || held !== undefined);
  const problems = preflightProblems(facts, host, { isClaimed, hasStarted: hasStarted && isClaimed, nodeName, nodeIp });
  if (problems.length > 0) {
    const list = problems.map((problem) => `  - ${problem}\n`).join("");
    throw remote.error(
      "cannot become a node",
      list,
      `Nothing was changed. Fix ${problems.length > 1 ? "these" : "this"}, ${RERUN}`,
    );
  }
  const kept = isClaimed ? record : { token: randomUUID(), keptCniFiles: facts.cniFiles, claims: [] };
  return {
    record: {
      ...kept,
      ...owner,
      format: RECORD_FORMAT,
      nodeName,
      nodeIp: nodeIp!,
      secondaryIp,
      apiPort: host.apiPort,
      claims: withClaim(kept.claims, { ...held, ...claim }),
    },
    arch: ARCHITECTURES[facts.machine]!,
    isMember: membership === "member",
    isNew: !isClaimed,
    clusterId,
    containerd: facts.versions.containerd,
  };
}
