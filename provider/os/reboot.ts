// Reboots a machine, and waits until it is back.
import { milliseconds } from "../config/values/duration";
import { causeOf, HostError, HostKeyError, RERUN } from "../errors";
import type { Remote } from "../runtime/remote";
import { begin } from "../runtime/step";
import { pollUntil } from "../runtime/waiting";
import { sh } from "../scripts/script";
import { RUN_DIR } from "../stored/paths";

/** This file is in memory, so a reboot removes it. */
const SAME_BOOT = `${RUN_DIR}/before-reboot`;

/** Only logind gives the kubelet its time to end pods. It may be missing, or refuse over another program's lock. */
const THROUGH_LOGIND = sh`systemctl reboot 2>/dev/null`;

/** A second call would be refused while the kubelet holds the first back. */
const IS_GOING_DOWN = sh`busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager PreparingForShutdown 2>/dev/null | grep -q true`;

/** Reboots once per `marker`, a file that records the reboot, however often the call is interrupted and repeated. */
export async function rebootOnce(remote: Remote, marker: string): Promise<void> {
  await begin(remote, "reboot");
  const script = sh`if [ ! -e ${marker} ] || [ -e ${SAME_BOOT} ]; then
      mkdir -p ${RUN_DIR}; : >${SAME_BOOT}; : >${marker}; sync
      ${IS_GOING_DOWN} || ${THROUGH_LOGIND} || systemctl --no-block start reboot.target --job-mode=replace-irreversibly
      echo 'it has not gone down'
    elif systemctl list-jobs --no-legend kubelet.service | grep -q kubelet; then echo 'it is still booting'; fi`;
  const limit = remote.task.timeouts.command;
  const obstacle = await pollUntil(
    remote.task,
    milliseconds(limit),
    async () => {
      try {
        const { code, stdout, stderr } = await remote.attemptOnce(script);
        return (code === 0 ? stdout : stderr || "systemctl failed").trim() || undefined;
      } catch (error) {
        // On its way down and up, a machine refuses logins too.
        if (!(error instanceof HostError) || error instanceof HostKeyError) throw error;
        return causeOf(error);
      }
    },
    1000,
  );
  if (obstacle) throw remote.error(`did not reboot within ${limit}`, obstacle, `Look at its console, ${RERUN}`);
}
