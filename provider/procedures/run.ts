// Runs the table, and reads its drift.
import { Api } from "../clients/kubernetes";
import type { ClusterObserved } from "../config/cluster-inputs";
import { HostError } from "../errors";
import { warnOfLeftovers } from "../runtime/warnings";
import { pendingIf, type Progress } from "../stored/state";
import { PROCEDURES } from ".";
import type { Procedure, ProcedureId, ProcedureRun } from "./procedure";
import { noteClusterIsRestored } from "./restore/record";

/** What is left for the next run. Its preview names the procedures in `needs`. */
interface Leftovers {
  pending: string[];
  needs: ProcedureId[];
}

const joined = (all: Leftovers[]): Leftovers => ({
  pending: all.flatMap(({ pending }) => pending),
  needs: all.flatMap(({ needs }) => needs),
});

const leftoversOf = ({ id }: Procedure, pending: string[] = []): Leftovers => ({
  pending,
  needs: pending.length > 0 ? [id] : [],
});

/** A read that fails, as with a full etcd that has taken the API down, is an error only if no other explains it. */
export async function proceduresDrift(run: ProcedureRun, procedures = PROCEDURES): Promise<Leftovers> {
  const results = await Promise.allSettled(
    procedures.map(async (procedure) => leftoversOf(procedure, await procedure.drift?.(run))),
  );
  const found = joined(results.flatMap((result) => (result.status === "fulfilled" ? result.value : [])));
  for (const result of results)
    if (result.status === "rejected" && (found.pending.length === 0 || !(result.reason instanceof HostError)))
      throw result.reason;
  return found;
}

/**
 * Runs the procedures that are `due`, and those that follow them. With `looksForDrift`, it reads the others, and leaves what
 * it finds for the next run.
 */
export async function runProcedures(
  first: ProcedureRun,
  due: Procedure[],
  { looksForDrift }: { looksForDrift: boolean },
): Promise<ClusterObserved & Progress> {
  const {
    task,
    controlPlanes: { access, label },
  } = first.api;
  const left: Leftovers[] = [];
  let run = first;
  for (const [index, procedure] of PROCEDURES.entries()) {
    if (!due.includes(procedure) && !procedure.follows?.(run)) continue;
    if (procedure.isRevertible && due.includes(procedure))
      task.needs = [...(task.needs ?? run.before?.needs ?? []), procedure.id];
    const { observed, pending, through, isRestored, isLast } = (await procedure.run(run)) ?? {};
    left.push(leftoversOf(procedure, pending));
    run = {
      ...run,
      api: through ? Api.through(access, run.cluster.name, through) : run.api,
      observed: { ...run.observed, ...observed },
      ran: [...run.ran, procedure.id],
      isRestored: isRestored ?? run.isRestored,
    };
    if (!isLast) continue;
    const rest = PROCEDURES.slice(index + 1).filter((later) => due.includes(later));
    const { pending: unfinished, needs } = joined(left);
    return { ...run.observed, ...pendingIf(unfinished, [...needs, ...rest.map(({ id }) => id)]) };
  }
  const others = looksForDrift ? PROCEDURES.filter(({ id }) => !run.ran.includes(id)) : [];
  const drift = await proceduresDrift(run, others);
  if (drift.pending.length > 0) await warnOfLeftovers(task, label, drift.pending);
  if (run.isRestored) await noteClusterIsRestored(run.api);
  const { pending, needs } = joined([...left, drift]);
  return { ...run.observed, ...pendingIf(pending, needs) };
}
