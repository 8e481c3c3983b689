// The rows for the rotations of the CAs and of the service account key. The control planes' records say which are done, so
// a run that was killed never repeats one.
import { omit } from "../../config/values/objects";
import { RERUN } from "../../errors";
import { type Action, type Disruption, disrupts } from "../../plan/actions";
import { touches } from "../../plan/changes";
import { dueRotations, ROTATION_PLANS, rotationId, type RotationKind } from "../../plan/rotation";
import { reachControlPlanes } from "../participants";
import {
  afterRestore,
  type Asked,
  CREDENTIAL_CHANGES,
  type Edit,
  NODE_WORK,
  type Procedure,
  type ProcedureResult,
  type ProcedureRun,
  REPAIRS,
  type Unfinished,
} from "../procedure";
import type { ObservedControlPlane } from "../under-way";
import { doneAmong, rotateInStages, STAGED } from "./rotate-in-stages";
import type { StagedKind } from "./staged-rotation";

/** While the cluster is paused, its state is not at hand, and only the edit can tell. */
export const isRotationDue = (kind: RotationKind, { olds, news, changed }: Edit): boolean =>
  dueRotations(news.rotate, olds.rotations).includes(kind) &&
  (!!olds.members || touches(changed, `rotate.${kind}`, "rotate.keepOldCa"));

export const rotationAction = (kind: RotationKind, restarts: string, interrupts: Disruption["interrupts"]): Action =>
  disrupts(ROTATION_PLANS[kind], { interrupts, brief: `${ROTATION_PLANS[kind]}, restarting ${restarts}` });

/** The id of the rotation that has begun, and is not done. */
export function begunRotation(kind: StagedKind, controlPlanes: ObservedControlPlane[]): string | undefined {
  const records = controlPlanes.map(({ credentials }) => credentials);
  return records.map((record) => record[kind]?.id).find((id) => id && !doneAmong(records).includes(id));
}

function underWay(kind: StagedKind, controlPlanes: ObservedControlPlane[], { rotate }: Asked): Unfinished | undefined {
  if (!begunRotation(kind, controlPlanes)) return undefined;
  const done = doneAmong(controlPlanes.map(({ credentials }) => credentials));
  const isAsked = !!rotate?.[kind] && !done.includes(rotationId(kind, rotate[kind]));
  return {
    problem: `rotate.${kind} is unfinished, so it still accepts its old ${STAGED[kind].what}`,
    goesWith: [...REPAIRS, ...CREDENTIAL_CHANGES, ...NODE_WORK, "rename"],
    isAtRest: isAsked && rotate?.keepOldCa,
    missingEdit: isAsked ? undefined : `Give rotate.${kind} its last value, or a new one`,
  };
}

async function rotate(kind: StagedKind, run: ProcedureRun): Promise<ProcedureResult> {
  const {
    api,
    cluster: { rotate: asked = {} },
    observed,
  } = run;
  if (!asked[kind]) return {};
  const id = rotationId(kind, asked[kind]);
  const outcome = await rotateInStages(await reachControlPlanes(run), kind, id, !!asked.keepOldCa);
  if (typeof outcome === "string") return { observed: { rotations: { ...observed.rotations, [id]: outcome } } };
  await api.task.warn(
    `${api.controlPlanes.label} STILL ACCEPTS ITS OLD ${STAGED[kind].what.toUpperCase()}, since ${outcome.slice(0, 5).join(", and ")}. Bring back, list or remove each such node, ${RERUN}`,
  );
  // A restore may have undone one that the state has as done.
  return { observed: { rotations: omit(observed.rotations ?? {}, [id]) }, pending: [`rotate.${kind} is unfinished`] };
}

const stagedRotation = (kind: StagedKind, action: Action): Procedure => ({
  id: kind,
  waitsForWindow: true,
  due: (edit, isNeeded) => [(isRotationDue(kind, edit) || (isNeeded && !!edit.news.rotate?.[kind])) && action],
  // A restore onto a new machine brings back the credentials of its archive.
  follows: afterRestore,
  underWay: (controlPlanes, asked) => underWay(kind, controlPlanes, asked),
  drift: ({ cluster, observed }) =>
    Promise.resolve(
      dueRotations(cluster.rotate, observed.rotations).includes(kind) ? [`rotate.${kind} is unfinished`] : [],
    ),
  run: (run) => rotate(kind, run),
});

export const CA_ROTATION = stagedRotation("ca", rotationAction("ca", "the static pods and kubelets", "etcd"));

export const SERVICE_ACCOUNT_KEY_ROTATION = stagedRotation(
  "serviceAccountKey",
  rotationAction("serviceAccountKey", "the API servers and kubelets", "apiServer"),
);
