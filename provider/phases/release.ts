// Ends our claim on a machine, with a reset or without.
import { causeOf, type HostError } from "../errors";
import type { Permit } from "../plan/reset";
import { runJob } from "../runtime/jobs";
import { writeRecord } from "../runtime/machine-record";
import { managed } from "../runtime/managed";
import type { Remote } from "../runtime/remote";
import { begin, type Step } from "../runtime/step";
import { functionsOf, lines, PREAMBLE, type Script, sh, using } from "../scripts/script";
import type { MachineRecord } from "../stored/machine-record";
import { CLEAN_FILE } from "../stored/paths";

const releaseScript = ({ role, keptCniFiles }: MachineRecord): Script =>
  lines([functionsOf("reset"), sh`release_machine ${role} ${keptCniFiles}`]);

/** Installs clean.sh, which an operator runs on a machine that was down when it left the cluster. */
export const installCleaner = (remote: Remote, record: MachineRecord): Step =>
  managed(remote, {
    name: "write the clean-up script",
    files: [
      {
        path: CLEAN_FILE,
        content: `${lines([PREAMBLE, releaseScript(record)]).text}\n`,
        mode: "600",
      },
    ],
  });

/** Undoes an adoption that was not finished. The cluster runs on. */
export async function letGo(remote: Remote, previous: MachineRecord | undefined): Promise<void> {
  await begin(remote, "let go, and leave it running");
  if (previous) return writeRecord(remote, previous);
  await remote.run("let go", using("reset", sh`remove_backup_timer; undo_adoption`));
}

export async function release(remote: Remote, record: MachineRecord, _permit: Permit): Promise<void> {
  await begin(remote, "reset and clean up");
  await runJob(remote, { name: "reset", purpose: "reset the machine", script: releaseScript(record) });
}

const FORGET_VARIABLE = "PULUMI_KUBEADM_FORGET_UNREACHABLE";
export const forgetsUnreachable = (): boolean => !!process.env[FORGET_VARIABLE];

/** The error for a machine that is to be reset, and may still hold the cluster's data and keys. */
export const unreachableError = (remote: Remote, failure: HostError): HostError =>
  remote.error(
    "cannot be reset",
    causeOf(failure),
    `Bring it back and run this again. If it is gone for good, run this again with ${FORGET_VARIABLE}=1.`,
  );
