// etcd's quota. A member whose database reaches it raises the NOSPACE alarm, and the cluster takes no more writes.
import { flagValueIn } from "../config/render/static-pod";
import { type Explanation, RERUN } from "../errors";
import type { StaticPod } from "../stored/static-pod";

const DEFAULT_QUOTA = 2 * 2 ** 30;
/** A database that is closer to its quota than this would raise the alarm again at once. */
const HEADROOM = 1.05;

/** In bytes, from the value of --quota-backend-bytes. */
export const quotaFrom = (value: string | undefined): number =>
  Number(value) < 0 ? Infinity : Number(value) || DEFAULT_QUOTA;

export const quotaOf = (etcd: StaticPod | undefined): number =>
  quotaFrom(etcd && flagValueIn(etcd, "quota-backend-bytes"));

export const hasRoom = (size: number, quota: number): boolean => size * HEADROOM < quota;

export const inMiB = (bytes: number): string => `${Number((bytes / 2 ** 20).toFixed(1))} MiB`;
export const MAKE_ROOM = "Raise --quota-backend-bytes in etcd.extraArgs";

export const tooSmallQuota = (size: number, quota: number): Explanation => ({
  problem: `cannot give etcd a quota of ${inMiB(quota)}`,
  because: `its database has ${inMiB(size)}, so it would raise its NOSPACE alarm and take no more writes`,
  next: `etcd was left as it is. ${MAKE_ROOM}, ${RERUN}`,
});

export const spaceAlarm = (size: number, quota: number): Explanation => ({
  problem: "etcd has raised its NOSPACE alarm, and takes no writes",
  because: `its database has ${inMiB(size)} of the ${inMiB(quota)} that its quota allows`,
  next: `${MAKE_ROOM}, or delete objects with \`etcdctl del\`. Then \`pulumi up --refresh\` compacts it, and clears the alarm.`,
});

/** One member's database. Sizes are in bytes. */
export interface Space {
  size: number;
  /** What a defragmentation would leave. */
  inUse: number;
  quota: number;
  /** Those of all members, such as "NOSPACE". */
  alarms: string[];
  isLeader: boolean;
}

const NEARLY_FULL = 0.8;
const WORTH_A_PAUSE = 100 * 2 ** 20;

/** A member answers nothing while it is defragmented, so the gain must be large, or needed. */
export function isFragmented({ size, inUse, quota }: Space): boolean {
  const free = size - inUse;
  return (free >= WORTH_A_PAUSE && free >= size / 2) || (size >= quota * NEARLY_FULL && free >= quota / 10);
}

export const describeSpace = ({ size, inUse, quota }: Space): string =>
  `${inMiB(size)} of ${quota === Infinity ? "no quota" : inMiB(quota)}, ${Math.round(100 - (100 * inUse) / size)}% unused`;

/** What `pulumi up` mends. The words have no figures, which would differ at each refresh. */
export const spaceDrift = (name: string, space: Space): string[] =>
  [
    space.alarms.includes("NOSPACE") && "etcd has raised its NOSPACE alarm, so it is compacted and defragmented",
    isFragmented(space) && `etcd on ${name} is fragmented`,
  ].filter((line) => line !== false);

export const isNearlyFull = ({ inUse, quota }: Space): boolean => inUse >= quota * NEARLY_FULL;

export const CORRUPT_ALARM: Explanation = {
  problem: "etcd has raised its CORRUPT alarm",
  next: "`etcdctl alarm list` names the member: replace that control plane, or restore a backup.",
};

/** What `pulumi up` cannot mend. */
export const spaceProblems = (name: string, space: Space): Explanation[] =>
  [
    space.alarms.includes("CORRUPT") && CORRUPT_ALARM,
    isNearlyFull(space) &&
      !space.alarms.includes("NOSPACE") && {
        problem: `etcd on ${name} has ${describeSpace(space)}, and takes no writes once it is full`,
        next: `${MAKE_ROOM}, or delete objects.`,
      },
  ].filter((one) => one !== false);
