// The timer that takes a control plane's backups.
import { CONFIG_DIR, UNIT_DIR } from "../../config/paths";
import { unitFile } from "../../config/render/units";
import type { ControlPlaneView } from "../../config/views";
import { RERUN } from "../../errors";
import { gather } from "../../ssh/files";
import { usefulEnd } from "../../ssh/log";
import { lines, sh } from "../../ssh/script";
import { enable, isRunning, managed, systemctl, unitPath } from "../managed";
import type { MemberContext } from "../node/context";
import type { Step } from "../step";
import { BACKUP_STATE_DIR, backupScript, SUCCESS_MARKER } from "./script";

const UNIT = "pulumi-kubeadm-backup";
const TIMER = `${UNIT}.timer`;
const TIMER_FILE = `${UNIT_DIR}/${TIMER}`;
const SCRIPT = `${CONFIG_DIR}/backup.sh`;
const DEFAULT_SCHEDULE = "daily";
/** How long one backup may take, with its upload. */
const LIMIT_SECONDS = 3600;

/** The archives stay. */
export const removeSchedule = sh`if [ -e ${TIMER_FILE} ]; then
  systemctl -q disable --now --no-reload ${TIMER}; systemctl stop ${UNIT} || true; systemctl reset-failed ${UNIT} 2>/dev/null || true
  rm -f ${[SCRIPT, SUCCESS_MARKER, unitPath(UNIT), TIMER_FILE]}; systemctl daemon-reload
fi`;

export function scheduleBackups({ remote, cluster, clusterId, machine }: MemberContext<ControlPlaneView>): Step {
  const name = "schedule backups";
  const { backup } = cluster;
  if (!backup)
    return managed(remote, {
      name,
      files: [],
      checks: { "backups are scheduled": sh`[ ! -e ${TIMER_FILE} ]` },
      activate: removeSchedule,
    });
  const { schedule = DEFAULT_SCHEDULE } = backup;
  const Unit = { Description: "Backup of etcd and the cluster's keys" };
  const service = {
    Type: "oneshot",
    ExecStart: `/bin/sh ${SCRIPT}`,
    TimeoutStartSec: String(LIMIT_SECONDS),
    Nice: "10",
  };
  const step = managed(remote, {
    name,
    files: [
      { path: SCRIPT, content: `${backupScript(backup, clusterId, machine.identity).text}\n`, mode: "600" },
      { path: unitPath(UNIT), content: unitFile({ Unit, Service: service }) },
      {
        path: TIMER_FILE,
        content: unitFile({
          Unit,
          Timer: { OnCalendar: schedule, AccuracySec: "1" },
          Install: { WantedBy: "timers.target" },
        }),
      },
    ],
    checks: { "the backup timer is off": isRunning(TIMER) },
    activate: lines([
      sh`mkdir -p -m 700 ${BACKUP_STATE_DIR}; [ -e ${SUCCESS_MARKER} ] || touch ${SUCCESS_MARKER}`,
      enable(TIMER),
      sh`systemctl daemon-reload`,
      systemctl("restart", TIMER),
    ]),
  });
  return {
    ...step,
    async apply() {
      if (!(await remote.test(sh`systemd-analyze calendar -- ${schedule}`)))
        throw remote.error(`cannot ${name}`, `systemd cannot read "${schedule}"`, `Correct backup.schedule, ${RERUN}`);
      await step.apply();
    },
  };
}

/** No `pulumi up` can mend these, so they are warnings and not drift. */
export async function warnOfBackups({ remote, cluster: { backup } }: MemberContext<ControlPlaneView>): Promise<void> {
  if (!backup) return;
  const { failure, missed } = await gather(remote, {
    failure: sh`systemctl -q is-failed ${UNIT} && { echo; journalctl _SYSTEMD_INVOCATION_ID="$(systemctl show ${UNIT} -p InvocationID --value)" -n 3 -o cat --no-pager; }`,
    missed: sh`last=$(stat -c %Y ${SUCCESS_MARKER})
      due=$(systemd-analyze calendar --base-time=@$last -- ${backup.schedule ?? DEFAULT_SCHEDULE} | sed -nE 's/^ *(Next elapse|\(in UTC\)): //p' | tail -n 1)
      [ -n "$due" ] && [ $(($(date -d "$due" +%s) + ${LIMIT_SECONDS})) -lt "$(date +%s)" ] && printf %s "$due"`,
  });
  const next = `See \`journalctl -u ${UNIT}\` there. \`systemctl start ${UNIT}\` takes one now.`;
  const problem = failure
    ? remote.error("its last backup failed", usefulEnd(failure), next)
    : missed && remote.error("its backup is overdue", `one was due on ${missed}`, next);
  if (problem) await remote.operation.warn(problem.message);
}
