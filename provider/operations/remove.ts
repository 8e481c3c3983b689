// Takes one node out of a cluster that stays. Afterwards its Host's deletion gives the machine back: see release-host.ts.
import { hasEtcdMember, isControlPlane, type MemberContext } from "../clients/node-context";
import { handOnBackups } from "../components/backup/archives";
import { removeKeepalived } from "../components/endpoint";
import { HostError, HostKeyError, UnreachableError } from "../errors";
import { putBackInService } from "../phases/cordon";
import { runHooks } from "../phases/hooks";
import {
  checkIsNotEndpoint,
  checkKubeletIsDead,
  checkMayLeaveEtcd,
  checkMayRemoveNow,
  deleteNodeObject,
  drainOwnNode,
  leaveEtcd,
  markVacated,
  removeDeadEtcdMember,
  runRemovalHooksElsewhere,
  throughSurvivors,
  warnIfDown,
} from "../phases/removal";
import { awaitHolds } from "../phases/removal-holds";
import { resetNode } from "../phases/reset";
import { awaitWorkloads } from "../phases/workload-recovery";
import { type Listing, mayReset } from "../plan/reset";
import { claimantOf, markIncomplete, readMachine } from "../runtime/machine-record";
import { operation } from "../runtime/operation";
import type { MachineRecord } from "../stored/machine-record";

/** `isMember` is false if an earlier removal or join of the machine was cut short. */
type Leaving = MemberContext & { record: MachineRecord; isMember: boolean };

const isMember = ({ isMember }: Leaving): boolean => isMember;
const servesApi = (node: Leaving): boolean => isMember(node) && isControlPlane(node);
const servesEtcd = (node: Leaving): boolean => isMember(node) && hasEtcdMember(node);
const undoable = { onFailure: putBackInService };

const REMOVE = operation<Leaving>()
  .find("switch to the remaining control planes", throughSurvivors)
  .phaseIf(isMember, "refuse outside the window", checkMayRemoveNow)
  .phaseIf(servesApi, "check that it is not the cluster's endpoint", checkIsNotEndpoint)
  .phaseIf(servesEtcd, "check that etcd keeps its quorum", checkMayLeaveEtcd)
  .phaseIf(
    isMember,
    "wait for the controllers that hold its drain",
    (node) => awaitHolds(node, "beforeDrain"),
    undoable,
  )
  .phaseIf(isMember, "drain", drainOwnNode, undoable)
  .phaseIf(
    isMember,
    "wait for its workloads to run elsewhere",
    (node) => awaitWorkloads(node, { isLeaving: true }),
    undoable,
  )
  .phaseIf(
    isMember,
    "wait for the controllers that hold its reset",
    (node) => awaitHolds(node, "beforeReset"),
    undoable,
  )
  .phaseIf(isMember, "run the beforeReset hooks", (node) => runHooks(node, "beforeReset"), undoable)
  // The drain and the hooks may have taken long.
  .phaseIf(servesEtcd, "check the quorum again", checkMayLeaveEtcd, undoable)
  // From here on nothing is undone. A later run finishes what is left.
  .phase("hand on its backups", handOnBackups)
  .phaseIf(isControlPlane, "give up the virtual IP", ({ remote }) =>
    remote.run("give up the virtual IP", removeKeepalived),
  )
  .phaseIf(hasEtcdMember, "leave etcd", leaveEtcd)
  .phase("mark the machine as leaving", ({ remote }) => remote.run("leave the cluster", markIncomplete))
  .phase("reset", resetNode)
  .phase("delete the Node", deleteNodeObject)
  .phase("record that the machine is free", markVacated);

/** For a machine that is down, rebuilt or in another cluster. Nothing on the machine is touched. */
const REMOVE_WITHOUT_MACHINE = operation<MemberContext & { failure?: HostError }>()
  .find("switch to the remaining control planes", throughSurvivors)
  .phase("check that its kubelet is dead", checkKubeletIsDead)
  .phase(
    "wait for the controllers that hold its removal",
    (node) => awaitHolds(node, "beforeDrain").then(() => awaitHolds(node, "beforeReset")),
    undoable,
  )
  .phase("run the hooks that need no machine", runRemovalHooksElsewhere)
  .phaseIf(hasEtcdMember, "remove its etcd member, unless that is running", removeDeadEtcdMember)
  .phase("delete the Node", deleteNodeObject)
  .phase("warn that the machine was not reset", warnIfDown);

/** "kept": the machine stays in the cluster under another resource. */
export type Removal = "kept" | "removed" | "removed without the machine";

/**
 * Removes the node with or without its machine, or keeps it, as `mayReset` decides. `nodeId` is the id of the resource
 * being deleted.
 */
export async function removeNode(
  context: MemberContext,
  listing: Listing | "to be repaired",
  nodeId?: string,
): Promise<Removal> {
  const { remote, machine, clusterId } = context;
  const withoutMachine = async (failure?: HostError): Promise<Removal> => {
    await REMOVE_WITHOUT_MACHINE.run(remote.task, { ...context, failure });
    return "removed without the machine";
  };
  const failure = await remote.probe();
  if (failure instanceof UnreachableError || failure instanceof HostKeyError) return withoutMachine(failure);
  if (failure) throw failure;
  return remote.exclusively(async () => {
    const [state, claimant] = [await readMachine(remote), claimantOf(machine, nodeId)];
    if (state.record?.token !== claimant.token) return withoutMachine();
    const verdict = mayReset({ action: "remove node", machine: state, claimant, clusterId, listing });
    if (verdict.isAllowed) {
      await REMOVE.run(remote.task, { ...context, record: state.record, isMember: state.membership === "member" });
      return "removed";
    }
    if (listing === "to be repaired") throw new HostError(remote.label, verdict.explanation);
    if (verdict.reason !== "other cluster") return "kept";
    await remote.task.warn(`${remote.label} was not reset, since ${verdict.explanation.because}. It is forgotten.`);
    return withoutMachine();
  });
}
