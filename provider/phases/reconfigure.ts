// Brings a member's files, static pods and kubelet to what the program says, as one transaction.
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { spreadDns } from "../components/core-dns";
import { checkQuota, hasSpaceAlarm } from "../components/etcd-space";
import { validateKubelet } from "../components/kubelet";
import { checkNoManifestCopies } from "../components/manifest-copies";
import { nodeOf } from "../components/node-object";
import { unshareResolvConf } from "../components/shared-kubelet-config";
import { askStagedKubelet, askStagedPods } from "../components/staged-programs";
import { cannotGoBack } from "../components/static-pods";
import { withoutOriginal } from "../components/user-files";
import { dataDirOf } from "../config/render/etcd-data";
import { flagsOf, hostPathOf } from "../config/render/static-pod";
import { POD_NAMES } from "../config/values/components";
import { isMinorBefore, versionIn } from "../config/values/versions";
import { HostError } from "../errors";
import type { Effect } from "../plan/actions";
import { namedFileRefusal } from "../plan/named-files";
import type { FlagsByProgram } from "../plan/node-change";
import { isInService, type KubeNode } from "../plan/objects";
import { together } from "../runtime/concurrency";
import { operation } from "../runtime/operation";
import { look } from "../runtime/reads";
import { transact, unchangedIfUndone } from "../runtime/transaction";
import { holdOutsideWindow } from "../runtime/window";
import { sh } from "../scripts/script";
import { withinBudget } from "./budget";
import { applyAndRecover } from "./containerd-restart";
import { putBackInService, uncordon } from "./cordon";
import { drain } from "./drain";
import { protectKeys } from "./encryption-keys";
import { checkHasEtcdData, moveEtcdData } from "./etcd-data";
import {
  finishMaintenance,
  isMaintenanceDue,
  maintain,
  type Maintenance,
  skipNeedlessMaintenance,
} from "./maintenance";
import { type Needs, observeNeeds } from "./node-needs";
import { awaitKubelet, awaitServing, checkQuorum } from "./serving";
import { awaitWorkloads } from "./workload-recovery";

/**
 * Refuses to remove a file that a flag still names. A static pod's file may hold keys. A kubelet's file may go if the
 * machine's original is restored in its place.
 */
async function checkDroppedFiles(
  { remote, settings }: MemberContext,
  { dropped, pods, foreign }: Needs,
): Promise<void> {
  const ofPods = pods.map(({ component, pod, live }) => ({
    name: POD_NAMES[component],
    flags: flagsOf(pod),
    hostPathsOf: (path: string) => [hostPathOf(pod, path), live && hostPathOf(live, path)],
  }));
  const named = Object.entries(settings.kubelet).flatMap(([key, value]) =>
    typeof value === "string" ? `--${key}=${value}` : [],
  );
  const kubelet = {
    name: "kubelet",
    flags: [...settings.kubeletExtraArgs, ...(foreign.kubelet ?? []), ...named],
    hostPathsOf: () => [],
  };
  const refusal =
    namedFileRefusal(dropped, ofPods) ?? namedFileRefusal(await withoutOriginal(remote, dropped), [kubelet]);
  if (refusal) throw new HostError(remote.label, refusal);
}

type Changing = MemberContext & { allowed: readonly Effect[] };

const restartsKubelet = ({ effects }: Needs): boolean => effects.includes("kubelet") || effects.includes("runtime");

async function change(context: Changing, before: KubeNode | undefined): Promise<void> {
  const { remote } = context;
  await checkQuorum(context);
  // Observe again: the wait and the drain may have taken long, and others may have added flags meanwhile.
  const needs = await observeNeeds(context, context.allowed);
  const { parts, effects } = needs;
  const restartsContainerd = effects.includes("containerd") || effects.includes("runtime");
  if (parts.length === 0) return;
  remote.task.hasChanged = true;
  const apply = (): Promise<void> => transact(remote, "apply the change", parts);
  await (restartsContainerd && isControlPlane(context) ? applyAndRecover(context, { apply }) : apply());
  if (restartsKubelet(needs)) await awaitKubelet(context, before);
  // A new kubelet may restart the static pods by itself.
  await awaitServing(context);
}

/** The change and a maintenance share one drain. A node whose maintenance fails stays cordoned. */
const CHANGE_DRAINED = operation<Changing & { before: KubeNode | undefined; maintenance?: Maintenance }>()
  .phase("check that the other control planes keep the cluster up", checkQuorum)
  .phase("drain", drain, { onFailure: putBackInService })
  .phase("apply the change", (context) => change(context, context.before), { onFailure: putBackInService })
  .phase("do the maintenance, if one is due", async (context) => {
    const { maintenance } = context;
    if (!maintenance) return;
    await maintain(context, maintenance);
    await awaitKubelet(context, context.before);
    await awaitServing(context);
    await finishMaintenance(context, maintenance);
  })
  .phase("uncordon", uncordon)
  .phase("spread DNS again, which the drain may have gathered on one node", ({ api }) => spreadDns(api))
  .phase("wait for its workloads", awaitWorkloads);

/** A kubelet never goes back by a minor release: the program, or the state with it, may be older than the machine. */
async function checkKubeletIsNotAhead({ remote, settings }: MemberContext): Promise<void> {
  const installed = versionIn(await look(remote, sh`kubelet --version`));
  if (installed && isMinorBefore(settings.version, installed)) throw cannotGoBack(remote, installed, settings.version);
}

async function applyNeeds(context: Changing, needs: Needs, isMaintained: boolean): Promise<void> {
  const { remote } = context;
  const { parts, effects, pods } = needs;
  await together(
    validateKubelet(context),
    checkDroppedFiles(context, needs),
    checkQuota(context, pods),
    checkHasEtcdData(context, pods),
    askStagedPods(
      remote,
      pods.filter(({ component }) => effects.includes(component)),
    ),
    restartsKubelet(needs) && askStagedKubelet(context),
    isControlPlane(context) && checkNoManifestCopies(remote),
  );
  // This change may be what brings the API back, or lets it write again.
  const isUp = await context.api.isUp();
  const [before] = await together(
    isUp ? nodeOf(context) : undefined,
    isUp && restartsKubelet(needs) && !(await hasSpaceAlarm(context)) && unshareResolvConf(context.api),
  );
  const maintenance = isMaintained ? context.settings.maintenance : undefined;
  const mayWait = (effects.length > 0 || isMaintained) && !context.isRepair && isInService(before);
  const checkWindow = (): void => {
    if (mayWait) holdOutsideWindow(remote.task.run, context.cluster.name);
  };
  // The window may close while the node waits for its turn.
  const inItsTurn = (disturb: () => Promise<unknown>): Promise<unknown> =>
    withinBudget(context, () => {
      checkWindow();
      return disturb();
    });
  checkWindow();
  await unchangedIfUndone(remote.task, async () => {
    if (isControlPlane(context) && !needs.left.effects.includes("apiServer")) await protectKeys(context, pods, context);
    if (effects.includes("drain") || isMaintained)
      await inItsTurn(() => CHANGE_DRAINED.run(remote.task, { ...context, before, maintenance }));
    else if (parts.some(({ action }) => action)) await inItsTurn(() => change(context, before));
    else await transact(remote, "write its files", parts).finally(() => (remote.task.hasChanged = true));
  });
}

/** What a node needs beyond `observeNeeds`: work that is no part of its one transaction. */
export async function otherNeeds(context: MemberContext, { pods }: Needs): Promise<Needs["left"][]> {
  const etcd = pods.find(({ dueDataDir }) => dueDataDir);
  return [
    ...(etcd
      ? [{ effects: ["etcdData" as const], differences: [`etcd: its data is in ${dataDirOf(etcd.live)}`] }]
      : []),
    ...((await isMaintenanceDue(context))
      ? [{ effects: ["drain" as const, "maintenance" as const], differences: ["its maintenance has not been done"] }]
      : []),
  ];
}

/** Disturbs no more than `allowed`. Returns the flags that others have set, and what it has left. */
export async function reconfigure(context: Changing): Promise<{ foreignFlags: FlagsByProgram; left: Needs["left"][] }> {
  const { remote, allowed } = context;
  let needs = await observeNeeds(context, allowed);
  if ([...needs.effects, ...needs.left.effects].includes("drain")) await checkKubeletIsNotAhead(context);
  const others = await otherNeeds(context, needs);
  const due = others.filter(({ effects }) => effects.every((effect) => allowed.includes(effect)));
  const isDue = (effect: Effect): boolean => due.some(({ effects }) => effects.includes(effect));
  if (isDue("etcdData")) {
    if (!context.isRepair) holdOutsideWindow(remote.task.run, context.cluster.name);
    await checkNoManifestCopies(remote);
    await unchangedIfUndone(remote.task, () => moveEtcdData(context, needs.pods));
    needs = await observeNeeds(context, allowed);
  }
  const isMaintained = isDue("maintenance") && !(await skipNeedlessMaintenance(context));
  if (needs.parts.length > 0 || isMaintained) await applyNeeds(context, needs, isMaintained);
  return { foreignFlags: needs.foreign, left: [needs.left, ...others.filter((one) => !due.includes(one))] };
}
