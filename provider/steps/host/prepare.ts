import { randomUUID } from "node:crypto";
import { familyOf } from "../../config/addresses";
import type { HostSettings } from "../../config/host";
import { HostError, RERUN } from "../../errors";
import {
  type Claim,
  claimRefusal,
  hasClaim,
  type MachineRecord,
  type Owner,
  RECORD_FORMAT,
  withClaim,
} from "../../plan/ownership";
import {
  ARCHITECTURES,
  chooseNodeIp,
  chooseSecondaryIp,
  neededPrograms,
  preflightProblems,
} from "../../plan/preflight";
import type { Remote } from "../../ssh/remote";
import { isRunning } from "../managed";
import { readMachine } from "../record";
import { converge, driftOf, type Step } from "../step";
import { configureBoot } from "./boot";
import { checkPreinstalledContainerd, configureContainerd, configureRegistries, warnOfImports } from "./containerd";
import { gatherFacts } from "./facts";
import { type Images, listImages, pullImages } from "./images";
import { installKernelModules, installPackages } from "./packages";
import { configureProxy } from "./proxy";
import { installSoftware } from "./software";
import { trustAuthorities } from "./trust";

export interface Inspection {
  /** The machine's record with the claim added, not yet written. */
  record: MachineRecord;
  arch: string;
  isMember: boolean;
}

/** Reads only. Refuses a machine that is someone else's, or that cannot become a node. */
export async function inspect(
  remote: Remote,
  host: HostSettings,
  owner: Owner,
  claim: Claim,
  isDeclared: (cluster: string) => boolean,
): Promise<Inspection> {
  await remote.operation.report(`${remote.label}: check the machine`);
  const [{ record, membership }, facts] = await Promise.all([readMachine(remote), gatherFacts(remote, host)]);
  // A Host that holds a claim owns the machine, whatever its stack is called by now.
  const held = record?.claims.find(({ hostId }) => hostId === claim.hostId);
  const refusal = claimRefusal(held ? { ...record!, stack: owner.stack } : record, owner, isDeclared);
  if (refusal) throw new HostError(remote.label, refusal);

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
  const { podSubnet } = host.cluster.networking;
  const nodeName = host.nodeName ?? fixed?.nodeName ?? facts.hostname;
  const nodeIp = given.nodeIp ?? fixed?.nodeIp ?? chooseNodeIp(facts, familyOf(podSubnet[0]!));
  const found = nodeIp && podSubnet.length > 1 ? chooseSecondaryIp(facts, nodeIp) : undefined;
  const secondaryIp = given.secondaryIp ?? (hasStarted ? record.secondaryIp : found);
  const isClaimed = record !== undefined && (!record.isVacated || held !== undefined);
  const problems = preflightProblems(facts, host, { isClaimed, hasStarted: hasStarted && isClaimed, nodeName, nodeIp });
  if (problems.length > 0) {
    const list = problems.map((problem) => `  - ${problem}\n`).join("");
    throw remote.error(
      "cannot become a node",
      list,
      `Nothing was changed. Mend ${problems.length > 1 ? "these" : "this"}, ${RERUN}`,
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
      claims: withClaim(kept.claims, { ...held, ...claim }),
    },
    arch: ARCHITECTURES[facts.machine]!,
    isMember: membership === "member",
  };
}

function imageSteps(remote: Remote, host: HostSettings): { containerd: Step; pull: Step } {
  let listed: Promise<Images> | undefined;
  const images = (): Promise<Images> => (listed ??= listImages(remote, host));
  return {
    containerd: configureContainerd(remote, host.cluster, async () => (await images()).pause),
    pull: pullImages(remote, host, images),
  };
}

const outwardSteps = (remote: Remote, host: HostSettings, record: MachineRecord): Step[] => [
  trustAuthorities(remote, host.cluster.install.trustedCAs),
  configureProxy(remote, host, record),
];

/** Never disturbs what is running. */
export async function prepare(
  remote: Remote,
  host: HostSettings,
  { record, arch, isMember }: Inspection,
): Promise<void> {
  const { containerd, pull } = imageSteps(remote, host);
  const runsPods = isMember && (await remote.test(isRunning("containerd")));
  await converge(remote, [
    ...outwardSteps(remote, host, record),
    installPackages(remote, neededPrograms(host)),
    host.cluster.install.source !== "preinstalled" && installKernelModules(remote),
    configureBoot(remote, host),
    ...installSoftware(remote, host, arch),
    configureRegistries(remote, host.cluster.install),
    // A running node must have a new pause image before containerd is told of it, and may need a new login for that.
    runsPods && configureContainerd(remote, host.cluster),
    runsPods && pull,
    containerd,
    pull,
  ]);
  await warnOfImports(remote);
  if (host.cluster.install.source === "preinstalled") await checkPreinstalledContainerd(remote);
}

/** Undefined if the machine no longer has the claim. Images are left out: the kubelet removes unused ones. */
export async function hostDrift(remote: Remote, host: HostSettings, hostId: string): Promise<string[] | undefined> {
  const { record } = await readMachine(remote);
  if (!hasClaim(record, hostId)) return undefined;
  const missing = await driftOf([installPackages(remote, neededPrograms(host)), ...installSoftware(remote, host, "")]);
  if (missing.length > 0) return missing;
  return driftOf([
    ...outwardSteps(remote, host, record),
    configureBoot(remote, host),
    configureRegistries(remote, host.cluster.install),
    imageSteps(remote, host).containerd,
  ]);
}
