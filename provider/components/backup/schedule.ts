// The timer that takes a control plane's backups.
import type { MemberContext } from "../../clients/node-context";
import { namedBackup, type ScheduledBackup } from "../../config/backup";
import { unitFile } from "../../config/render/units";
import type { ClusterForControlPlane } from "../../config/resource-inputs";
import { HostError, RERUN } from "../../errors";
import { withKeptBackup } from "../../plan/kept";
import { keeping, leaveAlone, readKept } from "../../runtime/kept-settings";
import { managed } from "../../runtime/managed";
import { gather, look } from "../../runtime/reads";
import { converge, lazily, type Step } from "../../runtime/step";
import { lines, sh, using } from "../../scripts/script";
import { enable, isRunning, reloadIfNeeded, systemctl, unitPath } from "../../scripts/systemd";
import { isSameBackup, withChecksum } from "../../stored/backup-script";
import { BACKUP_SCRIPT, BACKUP_STATE_DIR, SUCCESS_MARKER, UNIT_DIR } from "../../stored/paths";
import { backupScript } from "./script";
import { installOffsitePrograms, listStore, revealedBackup } from "./store";

const UNIT = "pulumi-kubeadm-backup";
const TIMER = `${UNIT}.timer`;
export const TIMER_FILE = `${UNIT_DIR}/${TIMER}`;
/** How long one backup may take, with its upload. */
const LIMIT_SECONDS = 3600;

const name = "schedule backups";

export function scheduleBackups(context: MemberContext<ClusterForControlPlane>): Step {
  const { backup } = context.cluster;
  return keeping(context.remote, { backup: namedBackup(backup) }, (kept) =>
    kept.backup?.directory === "" && !namedBackup(backup)
      ? leaveAlone(name)
      : setTimer(context, withKeptBackup(kept, backup)),
  );
}

function setTimer(
  { remote, clusterId, machine }: MemberContext<ClusterForControlPlane>,
  backup: ScheduledBackup | undefined,
): Step {
  if (!backup)
    return managed(remote, {
      name,
      files: [],
      checks: { "backups are scheduled": sh`[ ! -e ${TIMER_FILE} ]` },
      activate: using("uninstall", sh`remove_backup_timer`),
    });
  const { schedule, directory, s3 } = backup;
  const Unit = { Description: "Backup of etcd and the cluster's keys" };
  const service = {
    Type: "oneshot",
    ExecStart: `/bin/sh ${BACKUP_SCRIPT}`,
    TimeoutStartSec: String(LIMIT_SECONDS),
    Nice: "10",
  };
  const stepOver = (found: string): Step => {
    const content = withChecksum(`${backupScript(revealedBackup(remote, backup), clusterId, machine.identity).text}\n`);
    return managed(remote, {
      name,
      files: [
        { path: BACKUP_SCRIPT, content, mode: "600", formerly: isSameBackup(found, content) ? [found] : [] },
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
        using("mounts", sh`mount_holding ${directory} >/dev/null || true`),
        enable(TIMER),
        reloadIfNeeded(UNIT),
        systemctl("restart", TIMER),
      ]),
    });
  };
  const programs = installOffsitePrograms(remote, backup);
  const step = lazily(name, async () => stepOver(await look(remote, sh`cat ${BACKUP_SCRIPT}`)));
  return {
    name,
    observe: async () => (await Promise.all([programs ? programs.observe() : [], step.observe()])).flat(),
    async apply() {
      if (schedule !== "hourly" && !(await remote.test(sh`systemd-analyze calendar -- ${schedule}`)))
        throw remote.error(`cannot ${name}`, `systemd cannot read "${schedule}"`, `Correct backup.schedule, ${RERUN}`);
      await converge(remote, [programs]);
      if (s3) await listStore(remote, s3);
      await step.apply();
    },
  };
}

/** No `pulumi up` can fix a failed or missed backup, so each is a warning and not drift. */
export async function backupProblem({
  remote,
  cluster,
}: MemberContext<ClusterForControlPlane>): Promise<HostError | undefined> {
  const backup = withKeptBackup(await readKept(remote), cluster.backup);
  if (!backup) return undefined;
  const { failure, missed } = await gather(remote, {
    failure: sh`systemctl -q is-failed ${UNIT} && { echo; journalctl _SYSTEMD_INVOCATION_ID="$(systemctl show ${UNIT} -p InvocationID --value)" -n 3 -o cat --no-pager; }`,
    missed: sh`last=$(stat -c %Y ${SUCCESS_MARKER})
      due=$(systemd-analyze calendar --base-time=@$last -- ${backup.schedule} | sed -nE 's/^ *(Next elapse|\(in UTC\)): //p' | tail -n 1)
      [ -n "$due" ] && [ $(($(date -d "$due" +%s) + ${LIMIT_SECONDS})) -lt "$(date +%s)" ] && printf %s "$due"`,
  });
  const next = `See \`journalctl -u ${UNIT}\` there. \`systemctl start ${UNIT}\` takes one now.`;
  if (failure) return remote.error("its last backup failed", remote.usefulEnd(failure), next);
  return missed ? remote.error("its backup is overdue", `one was due on ${missed}`, next) : undefined;
}
