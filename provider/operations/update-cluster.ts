// An update of the Cluster resource, which comes before any node's own, and its refresh.
import { X509Certificate } from "node:crypto";
import { Api } from "../clients/kubernetes";
import { checkAnyIsReachable } from "../clients/probe-members";
import { renewExpired } from "../components/certificate-renewal";
import { COREDNS } from "../components/core-dns";
import { KUBE_PROXY_DAEMON_SET } from "../components/kube-proxy";
import { warnOfWorkloads } from "../components/manifests/health";
import { openControlPlanes } from "../components/node-firewalls";
import type { ClusterObserved } from "../config/cluster-inputs";
import { keysOf, pick, unique } from "../config/values/objects";
import { HostError, orIfHostError } from "../errors";
import { touches } from "../plan/changes";
import { APPLIED_BY_CLUSTER } from "../plan/cluster-change";
import { caHash } from "../plan/cluster-id";
import { dueRotations, rotationId } from "../plan/rotation";
import { dueProcedures, noEdit, underWayOn } from "../procedures";
import { KUBECONFIG } from "../procedures/credentials/administrator";
import { replaceExpiredCa } from "../procedures/credentials/replace-expired-ca";
import { tokenSecrets } from "../procedures/credentials/rotate-service-account-key";
import { CA_ROTATION } from "../procedures/credentials/rotations";
import { gateRefusal } from "../procedures/gate";
import { reachControlPlanes } from "../procedures/participants";
import type { ProcedureRun } from "../procedures/procedure";
import { RESTORE } from "../procedures/restore/plan";
import { proceduresDrift, runProcedures } from "../procedures/run";
import type { ObservedControlPlane } from "../procedures/under-way";
import { checkRisks } from "../procedures/upgrade/risk-check";
import { withinWindow } from "../procedures/window";
import { together } from "../runtime/concurrency";
import { operation } from "../runtime/operation";
import type { Task } from "../runtime/task";
import { sh } from "../scripts/script";
import { PKI_DIR } from "../stored/paths";
import { hasUnfinishedWork, OBSERVED, type Progress } from "../stored/state";
import { type ClusterEdit, formerControlPlanes, observeFor } from "./look-at-cluster";

interface Update {
  task: Task;
  id: string;
  edit: ClusterEdit;
}

const OBSERVED_KEYS = keysOf(OBSERVED.Cluster.shape);

const runOf = ({ task, id, edit }: Update): ProcedureRun => ({
  api: Api.through({ task, ssh: edit.news.ssh }, edit.news.name, [
    ...edit.news.controlPlanes,
    ...formerControlPlanes(edit),
  ]),
  clusterId: id,
  cluster: edit.news,
  before: edit.olds,
  changed: edit.changed,
  observed: pick(edit.olds, OBSERVED_KEYS),
  ran: [],
  isRestored: false,
});

/** Returns what the control planes show. */
async function passGate({ task, edit }: Update): Promise<ObservedControlPlane[]> {
  const controlPlanes = await observeFor(task, edit);
  const refusal = gateRefusal(controlPlanes, edit);
  if (!refusal) return controlPlanes;
  if (refusal.unannounced) {
    // Only a failure that counts as half done is stored.
    task.hasChanged = true;
    task.needs = [...(edit.olds.needs ?? []), ...refusal.unannounced];
  }
  throw new HostError(`Cluster "${edit.news.name}"`, refusal);
}

/** None of this needs the API, and each phase may be what brings it back. */
const RECOVER = operation<Update & { hasCutTransaction: boolean }>()
  .phase("open the control planes' firewalls to each other", ({ task, edit: { news } }) =>
    openControlPlanes({ task, ssh: news.ssh }, news.name, news.controlPlanes),
  )
  // What an undo puts back may be in the middle of a procedure.
  .phaseIf(
    ({ hasCutTransaction }) => hasCutTransaction,
    "undo the changes that were cut short",
    async (update) => {
      await reachControlPlanes(runOf(update));
      await passGate(update);
    },
  )
  .phase("replace a CA that has expired", async (update) => {
    const { olds, news } = update.edit;
    if (!news.rotate?.ca || !dueRotations(news.rotate, olds.rotations).includes("ca")) return;
    const api = Api.through({ task: update.task, ssh: news.ssh }, news.name, news.controlPlanes);
    await replaceExpiredCa(
      { api, clusterId: update.id, cluster: { ...news, version: olds.version } },
      rotationId("ca", news.rotate.ca),
    );
  })
  // Until the upgrade, the machines run the old version's kubeadm.
  .phase("renew certificates that have expired", (update) => {
    const { access, machines } = runOf(update).api.controlPlanes;
    return renewExpired(access, { ...update.edit.news, version: update.edit.olds.version }, machines);
  });

/** What kubeconfigs must be signed by. */
export async function signerOfCluster(api: Api): Promise<Pick<ClusterObserved, "caHash" | "caExpiresAt">> {
  const { remote } = await api.readyControlPlane();
  const ca = await remote.run("read the cluster's CA", sh`cat ${PKI_DIR}/ca.crt`);
  return { caHash: caHash(ca), caExpiresAt: new Date(new X509Certificate(ca).validTo).toISOString() };
}

export async function updateCluster(task: Task, id: string, edit: ClusterEdit): Promise<ClusterObserved & Progress> {
  const update = { task, id, edit };
  const { olds, news, changed } = edit;
  const [run, due] = [runOf(update), dueProcedures(edit)];
  const controlPlanes = await passGate(update);
  const hasCutTransaction = controlPlanes.some((one) => one.hasCutTransaction);
  const looksForDrift = hasUnfinishedWork(olds);
  if (due.length === 0 && !hasCutTransaction && !looksForDrift && !touches(changed, ...APPLIED_BY_CLUSTER))
    return run.observed;
  await RECOVER.run(task, { ...update, hasCutTransaction });
  const isMidway = underWayOn(controlPlanes, news, edit).some(({ isAtRest }) => !isAtRest);
  // A Host that an earlier run has staged is not updated again, and so has not asked.
  const [host] = task.run.declared.hostsOf(news.name).values();
  if (host) await checkRisks(run.api.controlPlanes.access, news.name, controlPlanes, host.asked);
  const result = await withinWindow(run, edit, isMidway, () => runProcedures(run, due, { looksForDrift }));
  const mayHaveNewCa = [RESTORE, CA_ROTATION, KUBECONFIG].some((procedure) => due.includes(procedure));
  const observed = {
    ...result,
    ...(mayHaveNewCa && (await signerOfCluster(Api.through({ task, ssh: news.ssh }, news.name, result.members)))),
  };
  task.run.declared.credentials.set(id, { ...observed, due: [] });
  const look = task.run.declared.looks.get(id);
  // The Nodes are now the backup's.
  if (look && due.includes(RESTORE)) look.nodes = undefined;
  return observed;
}

/** A preview contacts no machine, so a refresh also notes the tokens that a rotation would void. */
export async function refreshCluster(
  task: Task,
  id: string,
  state: ClusterEdit["olds"],
): Promise<{ drift: string[]; needs: string[]; observed?: Partial<ClusterObserved> }> {
  const edit = { ...noEdit(state), olds: state };
  const run = runOf({ task, id, edit });
  await checkAnyIsReachable(run.api.controlPlanes, id);
  const unfinished = underWayOn(await observeFor(task, edit), state, edit).filter(({ isAtRest }) => !isAtRest);
  const problems = unfinished.map(({ problem }) => problem);
  // A run that had the missing edit may have noted the need, and been refused before the state got that edit.
  const needs = unfinished
    .filter(({ id, missingEdit }) => !missingEdit || state.needs?.includes(id))
    .map(({ id }) => id);
  // A restore may have stopped the API.
  if (unfinished.some(({ id }) => id === "restore")) return { drift: problems, needs };
  const [drift, tokens] = await together(
    proceduresDrift(run).catch(problems.length > 0 ? orIfHostError({ pending: [], needs: [] }) : undefined),
    // Secrets that cannot be decrypted must not hide the drift that explains it.
    tokenSecrets(run).catch(orIfHostError([])),
    warnOfWorkloads(run.api, [COREDNS, KUBE_PROXY_DAEMON_SET]).catch(orIfHostError(undefined)),
  );
  return {
    drift: unique([...problems, ...drift.pending]),
    // A procedure that waits for an edit must not take the cluster back to a state that is behind.
    needs: [...needs, ...drift.needs.filter((id) => !unfinished.some((one) => one.id === id))],
    observed: { tokenSecrets: tokens.length > 0 ? tokens : undefined },
  };
}
