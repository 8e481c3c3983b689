// Brings a machine to be a member of the cluster, as the program describes it.
import type { ClusterForControlPlane } from "../config/resource-inputs";
import type { FlagsByProgram } from "../plan/node-change";
import { belongsTo, isInOtherCluster, type MachineState } from "../plan/ownership";
import { holds } from "../runtime/reads";
import { sh } from "../scripts/script";
import { adoptMember } from "../phases/adoption";
import { scheduleBackups } from "../components/backup/schedule";
import { observeNeeds, reconfigure } from "../phases/reconfigure";
import { undoInterrupted } from "../runtime/transaction";
import { storeConfiguration } from "../components/kubeadm-config";
import { clearSpaceAlarm, hasSpaceAlarm } from "../components/etcd-space";
import { managed } from "../runtime/managed";
import { AFTER_JOIN_MARKER, claimantOf, otherClusterError, readMachine, writeRecord } from "../runtime/machine-record";
import { converge, convergeIndependent, driftOf, type Step, type Steps, together } from "../runtime/step";
import { certifyNames } from "../components/api-certificate";
import { startComponents } from "../components/static-pod-health";
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { uncordonIfWeCordoned } from "../phases/cordon";
import { isApiReady } from "../components/endpoint";
import { prerequisites } from "../phases/prerequisites";
import { runHooks } from "../phases/hooks";
import { isExpelled, join, keepExpelledData } from "./join";
import { exemptNewcomer, isMaintenanceDue } from "../phases/maintenance";
import { allocatedNode, registrationSteps } from "../components/node-object";
import { storeRemovalSettings } from "../components/removal-settings";
import { controlPlaneExpiry, kubeletExpiry, renewCertificates, rescueKubelet } from "../components/certificate-renewal";
import { awaitServing } from "../phases/serving";

/** A component that has only lost its leader election is back within this, and so is no drift. */
const RESTART_PATIENCE_MS = 20_000;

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
  ...prerequisites(context),
  rescueKubelet(context),
  startKubelet(context),
];

const closingSteps = (context: MemberContext, { isNewNode = false, isEtcdFull = false } = {}): Steps => [
  isControlPlane(context) && certifyNames(context),
  isControlPlane(context) && !isEtcdFull && storeConfiguration(context),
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

/**
 * The program's edit comes before all that needs the API, if it may be what brings the API or its writes back.
 * Returns whether etcd stays full until the later control planes have had the edit too.
 */
async function recoverControlPlane(context: MemberContext<ClusterForControlPlane>): Promise<boolean> {
  const { remote, machine } = context;
  const [isServing, isFull] = await together(
    holds(remote, isApiReady(machine.identity.nodeIp)),
    hasSpaceAlarm(context),
  );
  if (isServing && !isFull) return false;
  await reconfigure(context);
  const staysFull = isFull && !(await clearSpaceAlarm(context));
  await converge(remote, [startComponents(remote)]);
  return staysFull;
}

async function applyProgram(context: MemberContext, membership: MachineState["membership"]): Promise<Outcome> {
  const { remote } = context;
  const wasExpelled = membership === "member" && (await isExpelled(context));
  if (wasExpelled) await keepExpelledData(context);
  const joins = membership !== "member" || wasExpelled;
  await (joins ? join(context, membership !== "none") : converge(remote, [undoInterrupted(remote)]));
  await convergeIndependent(remote, hostSteps(context));
  const isEtcdFull = !joins && isControlPlane(context) && (await recoverControlPlane(context));
  await together(converge(remote, registrationSteps(context)), storeRemovalSettings(context, joins));
  await converge(remote, [afterJoinHooks(context)]);
  const foreignFlags = await reconfigure(context, await isMaintenanceDue(context));
  await convergeIndependent(remote, [
    isControlPlane(context) && startComponents(remote),
    ...closingSteps(context, { isNewNode: joins, isEtcdFull }),
  ]);
  return { foreignFlags };
}

/** What differs from the program waits for the next run. */
async function adopt(context: MemberContext): Promise<Outcome> {
  const differences = await adoptMember(context);
  await storeRemovalSettings(context);
  const { drift, observed } = await observeMember(context);
  const pending = [...differences, ...drift];
  return { foreignFlags: observed?.foreignFlags ?? {}, pending: pending.length > 0 ? pending : undefined };
}

export function convergeMember(context: MemberContext, nodeId: string): Promise<Observation & Outcome> {
  const { remote, machine, clusterId } = context;
  return remote.exclusively(async () => {
    const state = await readMachine(remote);
    const { record, membership } = state;
    if (!belongsTo(record, claimantOf(machine)))
      throw remote.error("has been rebuilt, or taken over", undefined, "Run `pulumi up --refresh`.");
    if (isInOtherCluster(state, clusterId)) throw otherClusterError(remote);
    if (record.isVacated || record.clusterId !== clusterId || !record.claims.some((claim) => claim.nodeId === nodeId)) {
      const claims = record.claims.map((claim) => (claim.hostId === machine.hostId ? { ...claim, nodeId } : claim));
      await writeRecord(remote, { ...record, claims, clusterId, isVacated: undefined, predecessor: undefined });
    }

    const outcome = await (record.adoption ? adopt(context) : applyProgram(context, membership));
    const [{ metadata, spec }, certificatesExpireAt] = await Promise.all([allocatedNode(context), expiryOf(context)]);
    return { ...outcome, uid: metadata.uid, ranges: spec.podCIDRs ?? [], certificatesExpireAt };
  });
}

export async function observeMember(
  context: MemberContext,
): Promise<{ drift: string[]; observed?: Partial<Observation> }> {
  const state = await readMachine(context.remote);
  if (!belongsTo(state.record, claimantOf(context.machine))) return { drift: ["the machine has been rebuilt"] };
  if (isInOtherCluster(state, context.clusterId)) return { drift: ["it is in another cluster"] };
  if (state.membership !== "member" || (await isExpelled(context))) return { drift: ["it is not in the cluster"] };
  const [{ differences, foreign }, certificatesExpireAt, isEtcdFull] = await Promise.all([
    observeNeeds(context),
    expiryOf(context),
    hasSpaceAlarm(context),
  ]);
  const drift = await driftOf(
    [
      undoInterrupted(context.remote),
      ...hostSteps(context),
      ...registrationSteps(context),
      afterJoinHooks(context),
      isControlPlane(context) && startComponents(context.remote, RESTART_PATIENCE_MS),
      ...closingSteps(context),
    ],
    [
      ...differences,
      ...(isEtcdFull ? ["etcd has raised its NOSPACE alarm, and takes no writes"] : []),
      ...((await isMaintenanceDue(context)) ? ["its maintenance has not been done"] : []),
    ],
  );
  return { drift, observed: { foreignFlags: foreign, certificatesExpireAt } };
}
