// Brings a machine to be a member of the cluster, as the program describes it.
import type { FlagsByProgram } from "../../plan/node-change";
import { hasClaim } from "../../plan/ownership";
import { sh } from "../../ssh/script";
import { adoptMember } from "../adopt/member";
import { scheduleBackups } from "../backup/schedule";
import { observeNeeds, reconfigure } from "../change/reconfigure";
import { undoInterrupted } from "../change/transaction";
import { storeConfiguration } from "../cluster/configuration";
import { managed } from "../managed";
import { type MachineState, readMachine, writeRecord } from "../record";
import { converge, convergeIndependent, driftOf, type Step, type Steps } from "../step";
import { certifyNames } from "./certificate";
import { isControlPlane, type MemberContext } from "./context";
import { uncordonIfWeCordoned } from "./cordon";
import { isApiReady } from "./endpoint";
import { foundations } from "./foundations";
import { runHooks } from "./hooks";
import { isExpelled, join, keepExpelledData } from "./join";
import { AFTER_JOIN_MARKER } from "./kubeadm-job";
import { exemptNewcomer, isMaintenanceDue } from "./maintenance";
import { allocatedNode, registrationSteps } from "./registration";
import { controlPlaneExpiry, kubeletExpiry, renewCertificates, rescueKubelet } from "./renewal";
import { awaitServing } from "./serving";

const startKubelet = ({ remote }: MemberContext): Step =>
  managed(remote, {
    name: "start the kubelet",
    files: [],
    checks: { "the kubelet is stopped": sh`systemctl -q is-active kubelet` },
    // One that cannot start is mended by the steps that follow.
    activate: sh`systemctl start kubelet || true`,
  });

function afterJoinHooks(context: MemberContext): Step {
  const { remote } = context;
  return {
    name: "finish joining",
    observe: async () => ((await remote.test(sh`[ -e ${AFTER_JOIN_MARKER} ]`)) ? ["its join was not finished"] : []),
    async apply() {
      // The next control plane must not join, nor this one's predecessor leave, before this one serves.
      await awaitServing(context);
      await runHooks(context, "afterJoin");
      await remote.run("finish joining", sh`${exemptNewcomer(context)}; rm -f ${AFTER_JOIN_MARKER}`);
    },
  };
}

/** On a control plane these need no API, and may be what brings it back. */
const hostSteps = (context: MemberContext): Steps => [
  isControlPlane(context) && renewCertificates(context),
  ...foundations(context),
  rescueKubelet(context),
  startKubelet(context),
];

const closingSteps = (context: MemberContext, isNewNode = false): Steps => [
  isControlPlane(context) && certifyNames(context),
  isControlPlane(context) && storeConfiguration(context),
  !isNewNode && uncordonIfWeCordoned(context),
  isControlPlane(context) && scheduleBackups(context),
];

export interface Observation {
  uid: string;
  /** Those of its Node, whoever chose them. */
  ranges: string[];
  foreignFlags: FlagsByProgram;
  /** Of a control plane, the first of its own to end. Of a worker, its kubelet's. */
  certificatesExpireAt?: string;
}

type Outcome = Pick<Observation, "foreignFlags"> & { pending?: string[] };

const expiryOf = (context: MemberContext): Promise<string | undefined> =>
  isControlPlane(context) ? controlPlaneExpiry(context.remote, context.cluster) : kubeletExpiry(context.remote);

async function applyProgram(context: MemberContext, membership: MachineState["membership"]): Promise<Outcome> {
  const { remote, machine } = context;
  const wasExpelled = membership === "member" && (await isExpelled(context));
  if (wasExpelled) await keepExpelledData(context);
  const joins = membership !== "member" || wasExpelled;
  await (joins ? join(context, membership !== "none") : converge(remote, [undoInterrupted(remote)]));
  await convergeIndependent(remote, hostSteps(context));
  if (!joins && isControlPlane(context) && !(await remote.test(isApiReady(machine.identity.nodeIp))))
    await reconfigure(context);
  await converge(remote, [...registrationSteps(context), afterJoinHooks(context)]);
  const foreignFlags = await reconfigure(context, await isMaintenanceDue(context));
  await convergeIndependent(remote, closingSteps(context, joins));
  return { foreignFlags };
}

/** What differs from the program waits for the next run. */
async function adopt(context: MemberContext): Promise<Outcome> {
  const differences = await adoptMember(context);
  const { drift, observed } = await observeMember(context);
  const pending = [...differences, ...drift];
  return { foreignFlags: observed?.foreignFlags ?? {}, pending: pending.length > 0 ? pending : undefined };
}

export function convergeMember(context: MemberContext, nodeId: string): Promise<Observation & Outcome> {
  const { remote, machine } = context;
  return remote.exclusively(async () => {
    const { record, membership, clusterId } = await readMachine(remote);
    if (!hasClaim(record, machine.hostId))
      throw remote.error("has been rebuilt, or taken over", undefined, "Run `pulumi up --refresh`.");
    if (membership === "member" && clusterId !== context.clusterId) {
      throw remote.error(
        "cannot join",
        "it is a member of another cluster",
        "Remove its node and run `pulumi up`; then add it again.",
      );
    }
    if (record.isVacated || !record.claims.some((claim) => claim.nodeId === nodeId)) {
      const claims = record.claims.map((claim) => (claim.hostId === machine.hostId ? { ...claim, nodeId } : claim));
      await writeRecord(remote, { ...record, claims, isVacated: undefined });
    }
    const outcome = await (record.adoption ? adopt(context) : applyProgram(context, membership));
    const [{ metadata, spec }, certificatesExpireAt] = await Promise.all([allocatedNode(context), expiryOf(context)]);
    return { ...outcome, uid: metadata.uid, ranges: spec.podCIDRs ?? [], certificatesExpireAt };
  });
}

export async function observeMember(
  context: MemberContext,
): Promise<{ drift: string[]; observed?: Partial<Observation> }> {
  const { record, membership } = await readMachine(context.remote);
  if (!hasClaim(record, context.machine.hostId)) return { drift: ["the machine has been rebuilt"] };
  if (membership !== "member" || (await isExpelled(context))) return { drift: ["it is not in the cluster"] };
  const [{ differences, foreign }, certificatesExpireAt] = await Promise.all([
    observeNeeds(context),
    expiryOf(context),
  ]);
  const drift = await driftOf(
    [
      undoInterrupted(context.remote),
      ...hostSteps(context),
      ...registrationSteps(context),
      afterJoinHooks(context),
      ...closingSteps(context),
    ],
    [...differences, ...((await isMaintenanceDue(context)) ? ["its maintenance has not been done"] : [])],
  );
  return { drift, observed: { foreignFlags: foreign, certificatesExpireAt } };
}
