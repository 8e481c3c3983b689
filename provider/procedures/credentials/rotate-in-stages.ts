// Begins, resumes and ends the rotation of the CAs or of the service account key.
import { unique } from "../../config/values/objects";
import { HostError, RERUN } from "../../errors";
import { furthest } from "../../plan/rotation";
import { together } from "../../runtime/concurrency";
import type { CredentialRecord, Rotation } from "../../stored/credentials";
import { checkAllTakePart, findParticipants, type ReachedControlPlanes, recordsOf } from "../participants";
import { makeCas } from "./new-cas";
import { ROTATE_CA } from "./rotate-ca";
import { makeServiceAccountKey, ROTATE_SERVICE_ACCOUNT_KEY } from "./rotate-service-account-key";
import { backUp, type Outcome, outcomeOf, recordAsDone, type StagedKind } from "./staged-rotation";

export const STAGED = {
  ca: { what: "CAs", make: makeCas, phases: ROTATE_CA },
  serviceAccountKey: { what: "service account key", make: makeServiceAccountKey, phases: ROTATE_SERVICE_ACCOUNT_KEY },
};

export const doneAmong = (records: CredentialRecord[]): string[] =>
  unique(records.flatMap(({ rotated = [] }) => rotated));

/** Begins the rotation `id`, unless one has begun, and takes that as far as it may go. */
async function advance(
  reached: ReachedControlPlanes,
  kind: StagedKind,
  id: string,
  begun: Rotation | undefined,
  keepsOld: boolean,
): Promise<Outcome> {
  const { what, make, phases } = STAGED[kind];
  await checkAllTakePart(reached, `replace its ${what}`);
  const [rotation, participants] = await together(
    begun ?? make(reached.controlPlanes[0]!, id),
    findParticipants(reached),
  );
  const rotating = { ...reached, ...participants, kind, rotation, keepsOld };
  if (!begun) await backUp(rotating, "before");
  await phases.run(reached.api.task, rotating);
  const outcome = outcomeOf(rotating);
  if (outcome !== "done") return outcome;
  // An older backup would bring the old credential back on a new machine. A failure here must not hold up the new kubeconfigs.
  await backUp(rotating, "after").catch((error: unknown) => {
    if (!(error instanceof HostError)) throw error;
    return reached.api.task.warn(error.message);
  });
  await recordAsDone(reached, [rotation.id]);
  return outcome;
}

/** A rotation that has begun under an earlier value is finished first, since there is room for only two credentials. */
export async function rotateInStages(
  reached: ReachedControlPlanes,
  kind: StagedKind,
  id: string,
  keepsOld: boolean,
): Promise<Outcome> {
  const records = await recordsOf(reached);
  const done = doneAmong(records);
  const copies = records.map((record) => record[kind]);
  if (copies.some((copy) => copy && done.includes(copy.id))) await recordAsDone(reached, done);
  const begun = furthest(copies.filter((copy) => copy && !done.includes(copy.id)));
  if (!begun && done.includes(id)) return "done";
  const isEarlier = !!begun && begun.id !== id;
  if (isEarlier && keepsOld)
    throw new HostError(reached.api.controlPlanes.label, {
      problem: `cannot take a new rotate.${kind}`,
      because: "keepOldCa still holds the rotation before it",
      next: `Put the earlier value back, or take keepOldCa out, ${RERUN}`,
    });
  const outcome = await advance(reached, kind, id, begun, keepsOld);
  return isEarlier && outcome === "done" ? rotateInStages(reached, kind, id, keepsOld) : outcome;
}
