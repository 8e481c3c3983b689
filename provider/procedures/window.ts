// How the Cluster's own update waits for the window. A procedure that has begun in time is not stopped, except between an upgrade's steps.
import type { ClusterObserved } from "../config/cluster-inputs";
import type { MaintenanceWindow } from "../config/values/window";
import { HostError } from "../errors";
import { disturbs, present } from "../plan/actions";
import { touches } from "../plan/changes";
import { closedWindow, whyClosed, WindowClosed, windowStateOf } from "../runtime/window";
import { pendingIf, type Progress } from "../stored/state";
import { dueProcedures, PROCEDURES } from "./index";
import { type Edit, type Procedure, type ProcedureRun, REPAIRS } from "./procedure";
import { runProcedures } from "./run";

const waitingProcedures = (edit: Edit): Procedure[] =>
  PROCEDURES.filter((procedure) => procedure.waitsForWindow && disturbs(present(procedure.due(edit, false))));

/** The exported kubeconfig is made from the program, and would name a server that is not there yet. */
function checkEndpointMayWait({ olds, news, changed }: Edit, window: MaintenanceWindow): void {
  if (touches(changed, "endpoint") && !(olds.kubeconfig.server && news.kubeconfig.server))
    throw new HostError(`Cluster "${news.name}"`, {
      problem: "cannot move its endpoint",
      because: whyClosed(window),
      next: "Make this edit then, since the kubeconfig names the new endpoint at once.",
    });
}

/**
 * Mends drift and revokes a kubeconfig by the program as it was, since the rest of the edit must not reach the cluster yet. Some
 * machines of a cluster that `isMidway` are ahead of that program, so its drift is left.
 */
async function repairMeanwhile(
  run: ProcedureRun,
  { olds, news }: Edit,
  isMidway: boolean,
): Promise<ClusterObserved & Progress> {
  const { clusters, credentials } = run.api.task.run.declared;
  const before = { ...olds, ssh: news.ssh, rotate: { ...olds.rotate, kubeconfig: news.rotate?.kubeconfig } };
  const urgent: readonly string[] = ["kubeconfig", ...(isMidway ? [] : REPAIRS)];
  const due = dueProcedures({ olds, news: before, changed: [] }).filter(({ id }) => urgent.includes(id));
  const declared = clusters.get(run.clusterId);
  const result =
    due.length > 0
      ? await runProcedures({ ...run, cluster: before, changed: [] }, due, { looksForDrift: !isMidway }).finally(
          // A deletion must learn what the program lists now, or it would forget a control plane that is still a member.
          () => declared && clusters.set(run.clusterId, declared),
        )
      : run.observed;
  credentials.set(run.clusterId, { ...result, due: [] });
  return due.length > 0 && !isMidway ? { pending: undefined, needs: undefined, ...result } : result;
}

/** `isMidway` says that an earlier run has left a procedure unfinished. */
export async function withinWindow<T>(
  run: ProcedureRun,
  edit: Edit,
  isMidway: boolean,
  apply: () => Promise<T>,
): Promise<T> {
  const { task } = run.api;
  const state = windowStateOf(task.run, edit.news.name);
  const window = waitingProcedures(edit).length > 0 && closedWindow(task.run, edit.news.name);
  if (window) {
    checkEndpointMayWait(edit, window);
    state.clusterWaits = isMidway ? "midway" : "whole";
    throw Object.assign(new WindowClosed(window), { observed: await repairMeanwhile(run, edit, isMidway) });
  }
  return apply().catch((error: unknown) => {
    if (!(error instanceof WindowClosed)) throw error;
    state.clusterWaits = "midway";
    throw Object.assign(error, { observed: pendingIf([], task.needs) });
  });
}
