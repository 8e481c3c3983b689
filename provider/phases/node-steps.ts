// The steps that keep a member as the program describes it. A refresh observes them, and an update applies them.
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { certifyNames } from "../components/api-certificate";
import { scheduleBackups } from "../components/backup/schedule";
import { keepCertificateChain } from "../components/certificate-chain";
import { controlPlaneExpiry, kubeletExpiry, renewCertificates, rescueKubelet } from "../components/certificate-renewal";
import { isApiReady } from "../components/endpoint";
import { clearSpaceAlarm, hasSpaceAlarm } from "../components/etcd-space";
import { tightenFileModes } from "../components/file-modes";
import { storeConfiguration } from "../components/kubeadm-config";
import { awaitServingCertificate } from "../components/kubelet-serving";
import { keepLocalProxy } from "../components/local-proxy";
import { scheduleRenewals } from "../components/renewal-timer";
import { downComponents, startComponents } from "../components/static-pod-health";
import { readPods } from "../components/static-pod-rendering";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import type { Effect } from "../plan/actions";
import { together } from "../runtime/concurrency";
import { managed } from "../runtime/managed";
import { holds } from "../runtime/reads";
import { begin, converge, type Step, type Steps } from "../runtime/step";
import { sh } from "../scripts/script";
import { AFTER_JOIN_MARKER } from "../stored/paths";
import { uncordonIfWeCordoned } from "./cordon";
import { runHooks } from "./hooks";
import { exemptNewcomer } from "./maintenance";
import { prerequisites } from "./prerequisites";
import { reconfigure } from "./reconfigure";
import { awaitServing } from "./serving";

const startKubelet = ({ remote }: MemberContext): Step =>
  managed(remote, {
    name: "start the kubelet",
    files: [],
    checks: { "the kubelet is stopped": sh`systemctl -q is-active kubelet` },
    // A kubelet that cannot start is fixed by the steps that follow.
    activate: sh`systemctl start kubelet || true`,
  });

export async function finishJoining(context: MemberContext): Promise<void> {
  const { remote } = context;
  await begin(remote, "finish joining");
  // The next control plane must not join, nor this one's predecessor leave, before this one serves.
  await awaitServing(context);
  await runHooks(context, "afterJoin");
  await remote.run("finish joining", sh`${exemptNewcomer(context)}; rm -f ${AFTER_JOIN_MARKER}`);
}

export const afterJoinHooks = (context: MemberContext): Step => ({
  name: "finish joining",
  observe: async () =>
    (await holds(context.remote, sh`[ -e ${AFTER_JOIN_MARKER} ]`)) ? ["its join was not finished"] : [],
  apply: () => finishJoining(context),
});

/** On a control plane these steps need no API, and may be what brings the API back. */
export const hostSteps = (context: MemberContext): Steps => [
  isControlPlane(context) && renewCertificates(context),
  ...prerequisites(context),
  keepLocalProxy(context),
  isControlPlane(context) && keepCertificateChain(context.remote),
  rescueKubelet(context),
  startKubelet(context),
];

export const closingSteps = (context: MemberContext, { isNewNode = false, isEtcdFull = false } = {}): Steps => [
  isControlPlane(context) && certifyNames(context),
  isControlPlane(context) && !isEtcdFull && storeConfiguration(context),
  !isNewNode && uncordonIfWeCordoned(context),
  isControlPlane(context) && scheduleBackups(context),
  ...(isControlPlane(context) ? scheduleRenewals(context) : []),
  tightenFileModes(context),
  awaitServingCertificate(context),
];

export const expiryOf = (context: MemberContext): Promise<string | undefined> =>
  isControlPlane(context) ? controlPlaneExpiry(context.remote, context.cluster) : kubeletExpiry(context.remote);

/**
 * If the API server is down or etcd is full, applies the program's edit first, since that edit may be the fix.
 * Returns whether etcd stays full until the later control planes have had the edit too.
 */
export async function recoverControlPlane(
  context: MemberContext<ClusterForControlPlane>,
  announced: readonly Effect[],
): Promise<boolean> {
  const { remote, machine } = context;
  const [isServing, isFull] = await together(holds(remote, isApiReady(machine.identity)), hasSpaceAlarm(context));
  if (isServing && !isFull) return false;
  // To restart what is down disturbs nobody.
  const down = await downComponents(remote, (await readPods(remote)).live);
  const allowed = [...announced.filter((effect) => effect !== "maintenance"), ...down];
  await reconfigure({ ...context, allowed, isRepair: true });
  const staysFull = isFull && !(await clearSpaceAlarm(context));
  await converge(remote, [startComponents(remote)]);
  return staysFull;
}
