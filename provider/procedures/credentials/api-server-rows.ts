// The rows that change what the API servers run with: the key of Secrets, and whether they verify kubelets.
import type { ClusterInputs } from "../../config/cluster-inputs";
import { ENCRYPTION_FLAG } from "../../config/flag-rules";
import { hasOwnEncryption } from "../../config/profile";
import { disrupts } from "../../plan/actions";
import { touches } from "../../plan/changes";
import { dueRotations, rotationId } from "../../plan/rotation";
import { hasUnfinishedWork } from "../../stored/state";
import { reachControlPlanes, recordsOf } from "../participants";
import {
  afterRestore,
  ANY_WORK,
  type Asked,
  CREDENTIAL_CHANGES,
  type Edit,
  type Procedure,
  type ProcedureResult,
  type ProcedureRun,
  REPAIRS,
  type Unfinished,
} from "../procedure";
import { observeControlPlanes, type ObservedControlPlane } from "../under-way";
import { decryptSecrets, encryptSecrets, HAS_PLAIN_COPIES, hasOneKey } from "./encrypt-secrets";
import { doneAmong } from "./rotate-in-stages";
import { isRotationDue, rotationAction } from "./rotations";
import { recordAsDone } from "./staged-rotation";
import { stopVerifyingKubelets } from "./verify-kubelets";

/** With a file of the user's own, `false` only says that the profile's key is not wanted. */
const wantsPlainSecrets = (cluster: ClusterInputs, before: ClusterInputs | undefined): boolean =>
  cluster.encryptSecrets === false && (!!before?.encryptSecrets || !hasOwnEncryption(cluster));

const usesOurKey = (controlPlanes: ObservedControlPlane[]): boolean =>
  controlPlanes.some(({ credentials }) => credentials.isEncrypting);

const isEncrypted = (controlPlanes: ObservedControlPlane[]): boolean =>
  hasOneKey(
    controlPlanes.map(({ credentials, encryptionRules: rules }) => ({
      rules,
      usesOwnFile: !!credentials.isEncrypting,
    })),
  );

const NOT_ONE_KEY = "the control planes do not all have the one key of encryptSecrets";

function underWay(controlPlanes: ObservedControlPlane[], _asked: Asked, edit?: Edit): Unfinished | undefined {
  const goesWith = [...REPAIRS, ...CREDENTIAL_CHANGES, "removal"] as const;
  const wantsKey = !!edit?.news.encryptSecrets;
  const wantsPlain = !!edit && wantsPlainSecrets(edit.news, edit.olds);
  if (usesOurKey(controlPlanes) && !isEncrypted(controlPlanes)) {
    const missingEdit = "Set encryptSecrets to true to finish, or to false to go back";
    const problem = "a change of how Secrets are encrypted is unfinished";
    return { problem, goesWith, missingEdit: !edit || wantsKey || wantsPlain ? undefined : missingEdit };
  }
  // A run that was killed may have gone all the way, in an edit that has been reverted since.
  const differs = usesOurKey(controlPlanes) ? wantsPlain : wantsKey;
  const problem = `Secrets are ${wantsKey ? "not yet" : "still"} encrypted`;
  return differs ? { problem, goesWith: ANY_WORK } : undefined;
}

const observe = ({ api, cluster }: ProcedureRun): Promise<ObservedControlPlane[]> =>
  observeControlPlanes(api.controlPlanes.access, cluster, api.controlPlanes.machines, [], { withAdopted: true });

async function encryptionDrift(run: ProcedureRun): Promise<string[]> {
  const { cluster, observed } = run;
  const controlPlanes = await observe(run);
  const isTakenOver = usesOurKey(controlPlanes) && hasOwnEncryption(cluster);
  return [
    isTakenOver && `encryptSecrets has taken over, so --${ENCRYPTION_FLAG} is ignored; put that setting back`,
    !!cluster.encryptSecrets && controlPlanes.length > 0 && !isEncrypted(controlPlanes) && NOT_ONE_KEY,
    !!cluster.encryptSecrets && controlPlanes.some(({ credentials }) => credentials.hasPlainCopies) && HAS_PLAIN_COPIES,
    dueRotations(cluster.rotate, observed.rotations).includes("encryptionKey") && "rotate.encryptionKey is unfinished",
  ].filter((line) => line !== false);
}

async function setEncryption(run: ProcedureRun): Promise<ProcedureResult> {
  const { cluster, before, observed, isRestored } = run;
  const reached = await reachControlPlanes(run);
  if (wantsPlainSecrets(cluster, before)) await decryptSecrets(reached);
  if (!cluster.encryptSecrets) return {};
  const value = cluster.rotate?.encryptionKey;
  const id = value && rotationId("encryptionKey", value);
  const due = id && !doneAmong(await recordsOf(reached)).includes(id) ? id : undefined;
  const pending = await encryptSecrets(reached, {
    rotationId: due,
    mayDefragment: isRestored || !before?.encryptSecrets || !!before.needs?.includes("encryption"),
    mayBeStale: isRestored || !before?.encryptSecrets || hasUnfinishedWork(before),
  });
  if (due) await recordAsDone(reached, [due]);
  return { pending, ...(id && { observed: { rotations: { ...observed.rotations, [id]: "done" } } }) };
}

export const ENCRYPTION_CHANGE: Procedure = {
  id: "encryption",
  waitsForWindow: true,
  due(edit, isNeeded) {
    const { olds, news, changed } = edit;
    const isEdited =
      touches(changed, "encryptSecrets") &&
      (!news.encryptSecrets !== !olds.encryptSecrets || (!!olds.incomplete && news.encryptSecrets === false));
    const hasWork = (isEdited || isNeeded) && (!!news.encryptSecrets || wantsPlainSecrets(news, olds));
    return [
      hasWork &&
        disrupts(
          `${news.encryptSecrets ? "encrypt" : "decrypt"} every Secret, and restart each API server${isEdited ? " twice" : ""}`,
          {
            interrupts: "apiServer",
          },
        ),
      hasWork &&
        !!news.encryptSecrets &&
        !news.etcd.external &&
        disrupts("defragment etcd, one member at a time, if it has plain copies of them", { interrupts: "etcd" }),
      isRotationDue("encryptionKey", edit) && rotationAction("encryptionKey", "the API servers", "apiServer"),
    ];
  },
  follows: afterRestore,
  underWay,
  isRevertible: true,
  drift: encryptionDrift,
  run: setEncryption,
};

export const KUBELET_VERIFICATION: Procedure = {
  id: "kubeletVerification",
  waitsForWindow: true,
  due: ({ olds, news }, isNeeded) => [
    (!!olds.certificates.kubeletServing || isNeeded) &&
      !news.certificates.kubeletServing &&
      disrupts("restart each API server, to stop verifying kubelets", { interrupts: "apiServer" }),
  ],
  follows: (run) => afterRestore(run) && !run.cluster.certificates.kubeletServing,
  drift: async (run) =>
    !run.cluster.certificates.kubeletServing &&
    (await observe(run)).some(({ credentials }) => credentials.verifiesKubelets)
      ? ["its API servers verify kubelets, although certificates.kubeletServing is off"]
      : [],
  run: async (run) => stopVerifyingKubelets(await reachControlPlanes(run)),
};
