// The backups that a control plane takes, where the program says little or nothing of them.
import type { Backup } from "./schema/backup";
import { type ClusterSettings, hasEtcdPods } from "./settings";
import { omit } from "./values/objects";
import { isUnknown } from "./values/unknown";

export const DEFAULT_DIRECTORY = "/var/backups/kubernetes";
export const DEFAULT_KEEP = 7;

/**
 * `backup` as state has it. The default schedule is stored apart from a named one, since what an adopted machine keeps
 * comes between the two. A state with neither has daily backups, and one with no `backup` has none.
 */
export type StoredBackup = false | (Backup & { defaultSchedule?: string });

export function storedBackup(settings: ClusterSettings): StoredBackup | undefined {
  const { backup, etcd } = settings;
  if (backup === false || isUnknown(backup) || backup?.schedule) return backup;
  return backup || isUnknown(etcd) || hasEtcdPods(settings) ? { ...backup, defaultSchedule: "hourly" } : undefined;
}

/** What the program itself says. Undefined if it has no `backup`, or an empty one. */
export function namedBackup(stored: StoredBackup | undefined): false | Backup | undefined {
  const named = stored && omit(stored, ["defaultSchedule"]);
  return named && Object.keys(named).length === 0 ? undefined : named;
}

/** An external etcd may be shared, or refuse snapshots, so `backup: false` spares it the backup before an upgrade or a rotation too. */
export const backsUpFirst = ({ etcd, backup }: Pick<ClusterSettings, "etcd"> & { backup?: StoredBackup }): boolean =>
  !etcd.external || backup !== false;

export type ScheduledBackup = Backup & { directory: string; schedule: string };
