// etcd's quota. A member whose database reaches it raises the NOSPACE alarm, and the cluster takes no more writes.
import { flagValueIn } from "../config/render/static-pod";
import { type Explanation, RERUN } from "../errors";
import type { StaticPod } from "../stored/static-pod";

const DEFAULT_QUOTA = 2 * 2 ** 30;
/** A database that is closer to its quota than this would raise the alarm again at once. */
const HEADROOM = 1.05;

/** In bytes. */
export function quotaOf(etcd: StaticPod | undefined): number {
  const given = Number((etcd && flagValueIn(etcd, "quota-backend-bytes")) ?? 0);
  return given < 0 ? Infinity : given || DEFAULT_QUOTA;
}

export const hasRoom = (size: number, quota: number): boolean => size * HEADROOM < quota;

const inMiB = (bytes: number): string => `${Number((bytes / 2 ** 20).toFixed(1))} MiB`;
const MAKE_ROOM = `Raise --quota-backend-bytes in etcd.extraArgs, or make room with \`etcdctl compact\` and \`etcdctl defrag\``;

export const tooSmallQuota = (size: number, quota: number): Explanation => ({
  problem: `cannot give etcd a quota of ${inMiB(quota)}`,
  because: `its database has ${inMiB(size)}, so it would raise its NOSPACE alarm and take no more writes`,
  next: `etcd was left as it is. ${MAKE_ROOM}, ${RERUN}`,
});

export const spaceAlarm = (size: number, quota: number): Explanation => ({
  problem: "etcd has raised its NOSPACE alarm, and takes no writes",
  because: `its database has ${inMiB(size)} of the ${inMiB(quota)} that its quota allows`,
  next: `${MAKE_ROOM}. Then \`pulumi up --refresh\` clears the alarm.`,
});
