// Decides whether work may begin beside what is unfinished. It is pure, and refuses unless a row allows the pair.
import { dueRestore } from "../config/cluster-inputs";
import { type Explanation, RERUN } from "../errors";
import { dueProcedures, PROCEDURES, type UnderWay, underWayOn } from ".";
import type { Edit, Procedure, ProcedureId, WorkId } from "./procedure";
import type { ObservedControlPlane } from "./under-way";

export interface GateRefusal extends Explanation {
  /** The procedures that the next preview must name, after which the same program goes through. */
  unannounced?: ProcedureId[];
}

/** The unfinished procedure that stands in the way of `work`, if there is one. */
export const obstacleTo = (work: WorkId, underWay: UnderWay[]): UnderWay | undefined =>
  underWay.find(({ id, goesWith }) => id !== work && !goesWith.includes(work));

/** Refuses a program that no longer asks for a procedure which has begun, or that is behind the cluster. */
export function abandonmentRefusal(underWay: UnderWay[]): GateRefusal | undefined {
  const abandoned = underWay.filter(({ missingEdit }) => missingEdit);
  if (abandoned.length === 0) return undefined;
  return {
    problem: "was left as it is",
    because: abandoned.map(({ problem }) => problem).join(", and "),
    next: `${abandoned.map(({ missingEdit }) => missingEdit).join(". ")}, ${RERUN}`,
  };
}

/** Refuses to begin `procedure` on top of one that comes later in the table, and so would not be finished first. */
export function overlapRefusal(procedure: Procedure, underWay: UnderWay[]): GateRefusal | undefined {
  const order = (id: ProcedureId): number => PROCEDURES.findIndex((row) => row.id === id);
  if (underWay.some(({ id }) => id === procedure.id)) return undefined;
  const obstacle = obstacleTo(
    procedure.id,
    underWay.filter(({ id }) => order(id) > order(procedure.id)),
  );
  return (
    obstacle && {
      problem: `cannot ${procedure.edit?.verb ?? "take this edit"}`,
      because: obstacle.problem,
      next: `Nothing was changed. Put ${procedure.edit?.arguments ?? "the edit"} back${obstacle.isAtRest ? ", take keepOldCa out" : ""}, and run \`pulumi up\` to finish that first.`,
    }
  );
}

/** Why a run may not go on with `edit`, given what the control planes show. */
export function gateRefusal(controlPlanes: ObservedControlPlane[], edit: Edit): GateRefusal | undefined {
  const underWay = underWayOn(controlPlanes, edit.news, edit);
  const due = dueProcedures(edit);
  const overlaps = due
    .filter((procedure) => !procedure.isDone?.(controlPlanes, edit.news))
    .map((procedure) => overlapRefusal(procedure, underWay));
  const refusal = abandonmentRefusal(underWay) ?? overlaps.find(Boolean);
  // A restore names all that follows it.
  if (refusal || dueRestore(edit.olds, edit.news)) return refusal;
  const unannounced = underWay.filter(({ id, isAtRest }) => !isAtRest && !due.some((row) => row.id === id));
  if (unannounced.length === 0) return undefined;
  return {
    problem: "was left as it is",
    because: `${unannounced.map(({ problem }) => problem).join(", and ")}, which the preview could not know`,
    next: "Run `pulumi up` again. Its preview names what is left to do.",
    unannounced: unannounced.map(({ id }) => id),
  };
}
