// Gives a machine back.
import { causeOf, type HostError } from "../errors";
import { undoBoot } from "../os/boot";
import { removeProxy } from "../os/proxy";
import { removeTrust } from "../os/trust";
import type { Permit } from "../plan/reset";
import { runJob } from "../runtime/jobs";
import { writeRecord } from "../runtime/machine-record";
import { managed } from "../runtime/managed";
import type { Remote } from "../runtime/remote";
import { begin, type Step } from "../runtime/step";
import { lines, PREAMBLE, type Script, sh } from "../scripts/script";
import type { MachineRecord } from "../stored/machine-record";
import {
  CLEAN_FILE,
  CNI_CONFIG_DIR,
  CONFIG_DIR,
  DROP_IN,
  RECORD_DIR,
  RECORD_FILE,
  UPGRADE_BACKUP_DIR,
} from "../stored/paths";
import { resetScript } from "./reset";

/** Made by networks that run as pods. They are removed only along with a CNI file that came after our claim. */
const PLUGIN_LINKS = ["cni0", "flannel.1", "vxlan.calico"];

const emptyRecordDir = sh`[ ! -d ${RECORD_DIR} ] || find ${RECORD_DIR} -mindepth 1 -maxdepth 1 ! -path ${UPGRADE_BACKUP_DIR} -exec rm -rf --one-file-system {} +
  rmdir ${UPGRADE_BACKUP_DIR} 2>/dev/null || true; rmdir ${RECORD_DIR} 2>/dev/null || true`;

/** The record goes last: while it is there, the work can be repeated. */
const releaseScript = ({ role, keptCniFiles }: MachineRecord): Script =>
  lines([
    resetScript(role),
    sh`for file in ${CNI_CONFIG_DIR}/*; do
      [ -f "$file" ] && ! printf '%s\n' ${keptCniFiles} | grep -qxF -- "\${file##*/}" || continue
      for link in ${PLUGIN_LINKS}; do ip link del "$link" 2>/dev/null || true; done
      rm -f "$file"
    done`,
    undoBoot,
    removeProxy,
    removeTrust,
    sh`rm -f ${CLEAN_FILE} ${RECORD_FILE}; ${emptyRecordDir}`,
  ]);

/** For a machine that was down when it left the cluster. */
export const installCleaner = (remote: Remote, record: MachineRecord): Step =>
  managed(remote, {
    name: "write the clean-up script",
    files: [
      {
        path: CLEAN_FILE,
        content: `# Erases this machine's part in its Kubernetes cluster.\n${lines([PREAMBLE, releaseScript(record)]).text}\n`,
        mode: "600",
      },
    ],
  });

/** Undoes an adoption that was not finished. The cluster runs on. */
export async function letGo(remote: Remote, previous: MachineRecord | undefined): Promise<void> {
  await begin(remote, "let go, and leave it running");
  if (previous) return writeRecord(remote, previous);
  await remote.run(
    "let go",
    lines([
      sh`rm -f ${DROP_IN}; systemctl daemon-reload`,
      undoBoot,
      sh`rm -rf --one-file-system ${CONFIG_DIR}; ${emptyRecordDir}`,
    ]),
  );
}

export async function release(remote: Remote, record: MachineRecord, _permit: Permit): Promise<void> {
  await begin(remote, "reset and clean up");
  await runJob(remote, { name: "reset", purpose: "reset the machine", script: releaseScript(record) });
}

const FORGET_VARIABLE = "PULUMI_KUBEADM_FORGET_UNREACHABLE";
export const forgetsUnreachable = (): boolean => !!process.env[FORGET_VARIABLE];

/** For a machine that is to be reset, and may still hold the cluster's data and keys. */
export const unreachableError = (remote: Remote, failure: HostError): HostError =>
  remote.error(
    "cannot be reset",
    causeOf(failure),
    `Bring it back and run this again. If it is gone for good, run this again with ${FORGET_VARIABLE}=1.`,
  );
