import semverMinor from "semver/functions/minor";

export const OLDEST_MINOR = 31;
export const NEWEST_MINOR = 37;

export const minorOf = (version: string): number => semverMinor(version);

/** From this release the kubelet refuses cgroup v1, unless `failCgroupV1` is false. */
export const refusesCgroupV1 = (version: string): boolean => minorOf(version) >= 35;
