// Finds what an earlier program put on a machine, and records the settings that the adopting program leaves out.
import { TIMER_FILE } from "../components/backup/schedule";
import { hasRenewalTimer } from "../components/renewal-timer";
import { namedBackup } from "../config/backup";
import type { HostSettings } from "../config/host";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { omit, pick } from "../config/values/objects";
import { USER_SYSCTL_FILE } from "../os/boot";
import { listOwnMirrors } from "../os/containerd";
import { type InstalledFiles, installedIn } from "../plan/installed";
import { namedByHost, stillKept } from "../plan/kept";
import { together } from "../runtime/concurrency";
import { changeKept } from "../runtime/kept-settings";
import { gather } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { sh } from "../scripts/script";
import type { Kept } from "../stored/adopted-settings";
import { APPLIED_FILE, BACKUP_SCRIPT, HOST_SCRIPT, PROXY_FILE, TRUSTED_FILE } from "../stored/paths";

export async function readInstalled(remote: Remote): Promise<Kept> {
  const files: InstalledFiles = await gather(remote, {
    mirrors: sh`${listOwnMirrors} | while IFS= read -r file; do
      printf '\036%s\n' "$(basename "\${file%/*}")"; cat "$file"
    done`,
    containerd: sh`cat ${APPLIED_FILE}`,
    trustedCAs: sh`cat ${TRUSTED_FILE}`,
    proxy: sh`ls ${PROXY_FILE}`,
    bootScript: sh`cat ${HOST_SCRIPT}`,
    sysctls: sh`cat ${USER_SYSCTL_FILE}`,
    backupScript: sh`cat ${BACKUP_SCRIPT}`,
    backupTimer: sh`cat ${TIMER_FILE}`,
  });
  return installedIn(files);
}

/** A Host does not know these settings. The node records them, in `keepTimers`. */
const TIMERS = ["backup", "autoRenew"] as const;

export async function keepHostSettings(remote: Remote, host: HostSettings): Promise<void> {
  const found = stillKept(omit(await readInstalled(remote), TIMERS), namedByHost(host));
  await changeKept(remote, (kept) => ({ ...found, ...pick(kept, TIMERS) }));
}

export async function keepTimers(
  remote: Remote,
  { backup, certificates: { autoRenew } }: ClusterForControlPlane,
): Promise<void> {
  const [installed, renews] = await together(readInstalled(remote), hasRenewalTimer(remote));
  const found = stillKept(
    { ...pick(installed, ["backup"]), autoRenew: renews || undefined },
    { backup: namedBackup(backup), autoRenew },
  );
  await changeKept(remote, (kept) => ({ ...omit(kept, TIMERS), ...found }));
}
