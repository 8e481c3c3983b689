// Each stage of each `maintenance.id` leaves a marker on the machine, so that none is done twice.
import type { MemberContext, NodeContext } from "../clients/node-context";
import { RERUN } from "../errors";
import { rebootOnce } from "../os/reboot";
import { runJob } from "../runtime/jobs";
import { begin } from "../runtime/step";
import { sha256 } from "../scripts/files";
import { type Script, sh } from "../scripts/script";
import { RECORD_DIR } from "../stored/paths";
import { userScript } from "./hooks";
import { checkQuorum } from "./serving";

export type Maintenance = NonNullable<NodeContext["settings"]["maintenance"]>;

const MARKERS = `${RECORD_DIR}/maintenance`;

const markerOf = (id: string, stage: "ran" | "rebooted" | "done"): string =>
  `${MARKERS}/${sha256(id).slice(0, 16)}.${stage}`;
const mark = (marker: string): Script => sh`mkdir -p ${MARKERS}; : >${marker}; sync -f ${MARKERS}`;

/** A machine that joins for the first time skips the current maintenance. A machine that rejoins still needs it. */
export const exemptNewcomer = ({ settings: { maintenance } }: NodeContext): Script =>
  sh`[ -d ${MARKERS} ] || { ${maintenance ? mark(markerOf(maintenance.id, "done")) : sh`mkdir ${MARKERS}`}; }`;

export async function isMaintenanceDue({ remote, settings: { maintenance } }: NodeContext): Promise<boolean> {
  return !!maintenance && remote.test(sh`[ -d ${MARKERS} ] && [ ! -e ${markerOf(maintenance.id, "done")} ]`);
}

/** Debian's packages leave a file. dnf exits with 1 both for a reboot and for a missing plugin, so its output is read instead. */
const ASKS_FOR_REBOOT = sh`[ -e /run/reboot-required ] || { dnf -C needs-restarting -r || true; } 2>/dev/null | grep -q 'Reboot is required'`;

/** A reboot that has begun must be seen to its end, though the machine no longer asks. */
const needsReboot = ({ remote }: NodeContext, id: string): Promise<boolean> =>
  remote.test(sh`[ -e ${markerOf(id, "rebooted")} ] || ${ASKS_FOR_REBOOT}`);

/** Ends a maintenance that is only a reboot for which the machine does not ask. Returns whether it was one. */
export async function skipNeedlessMaintenance(context: NodeContext): Promise<boolean> {
  const { maintenance } = context.settings;
  if (maintenance?.reboot !== "ifNeeded" || maintenance.run || (await needsReboot(context, maintenance.id)))
    return false;
  await finishMaintenance(context, maintenance);
  return true;
}

/** The caller has drained the node. */
export async function maintain(context: MemberContext, { id, run, reboot }: Maintenance): Promise<void> {
  const { remote } = context;
  if (run && !(await remote.test(sh`[ -e ${markerOf(id, "ran")} ]`))) {
    await begin(remote, "run the maintenance script");
    await runJob(remote, {
      name: "maintenance",
      purpose: "run the maintenance script",
      script: sh`${userScript(context, run, { MAINTENANCE_ID: id })}
        ${mark(markerOf(id, "ran"))}`,
      next: `The node stays cordoned. Fix the script or its cause, ${RERUN}`,
    });
  }
  if (!reboot || (reboot === "ifNeeded" && !(await needsReboot(context, id)))) return;
  // The script may have run for long.
  await checkQuorum(context);
  await rebootOnce(remote, markerOf(id, "rebooted"));
}

export async function finishMaintenance({ remote }: NodeContext, { id }: Maintenance): Promise<void> {
  await remote.run("finish its maintenance", mark(markerOf(id, "done")));
}
