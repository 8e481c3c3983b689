// Gives a machine back.
import { CNI_CONFIG_DIR, CONFIG_DIR, RECORD_DIR } from "../../config/paths";
import type { MachineRecord } from "../../plan/ownership";
import { runJob } from "../../ssh/jobs";
import type { Remote } from "../../ssh/remote";
import { lines, PREAMBLE, type Script, sh } from "../../ssh/script";
import { managed } from "../managed";
import { resetScript } from "../node/reset";
import { RECORD_FILE } from "../record";
import { begin, type Step } from "../step";
import { undoBoot } from "./boot";

const CLEAN_FILE = `${CONFIG_DIR}/clean.sh`;

/** The record goes last: while it is there, the work can be repeated. */
const releaseScript = ({ role, keptCniFiles }: MachineRecord): Script =>
  lines([
    resetScript(role),
    sh`for file in ${CNI_CONFIG_DIR}/*; do
      printf '%s\n' ${keptCniFiles} | grep -qxF -- "\${file##*/}" || [ -d "$file" ] || rm -f "$file"
    done`,
    undoBoot,
    sh`rm -f ${CLEAN_FILE} ${RECORD_FILE}; rm -rf --one-file-system ${RECORD_DIR}`,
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

export async function release(remote: Remote, record: MachineRecord): Promise<void> {
  await begin(remote, "reset and clean up");
  await runJob(remote, { name: "reset", purpose: "reset the machine", script: releaseScript(record) });
}
