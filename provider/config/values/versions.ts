import semverMinor from "semver/functions/minor";

/** How a Kubernetes minor release differs from others. Images and flags come from the release's own kubeadm. */
export interface Release {
  /** The day on which upstream's fixes end. */
  endOfLife: string;
  /** The etcd minor version that this release's kubeadm installs. */
  etcd: string;
  /** kubeadm writes etcd's flags in their 3.6 form, whatever the image. */
  refusesEtcd35?: boolean;
  /** The oldest Linux that its kubeadm's own checks take. */
  oldestKernel: string;
  /** The kubelet refuses cgroup v1, unless `failCgroupV1` is false. */
  refusesCgroupV1: boolean;
  /** `kubeadm upgrade apply` can skip phases. */
  hasApplyPhases: boolean;
  /** Flags that an older kubeadm wrote, and with which this release's kubelet does not start. */
  removedKubeletFlags: string[];
}

const INFRA_IMAGE = ["pod-infra-container-image"];
const RELEASES: Record<number, Release> = {
  31: {
    endOfLife: "2025-11-11",
    oldestKernel: "3.10",
    etcd: "3.5",
    refusesCgroupV1: false,
    hasApplyPhases: false,
    removedKubeletFlags: [],
  },
  32: {
    endOfLife: "2026-02-28",
    oldestKernel: "4.19",
    etcd: "3.5",
    refusesCgroupV1: false,
    hasApplyPhases: true,
    removedKubeletFlags: [],
  },
  33: {
    endOfLife: "2026-06-28",
    oldestKernel: "4.19",
    etcd: "3.5",
    refusesCgroupV1: false,
    hasApplyPhases: true,
    removedKubeletFlags: [],
  },
  34: {
    endOfLife: "2026-10-27",
    oldestKernel: "5.4",
    etcd: "3.6",
    refusesCgroupV1: false,
    hasApplyPhases: true,
    removedKubeletFlags: [],
  },
  35: {
    endOfLife: "2027-02-28",
    oldestKernel: "5.4",
    etcd: "3.6",
    refusesCgroupV1: true,
    hasApplyPhases: true,
    removedKubeletFlags: INFRA_IMAGE,
  },
  36: {
    endOfLife: "2027-06-28",
    oldestKernel: "5.4",
    etcd: "3.6",
    refusesCgroupV1: true,
    hasApplyPhases: true,
    removedKubeletFlags: INFRA_IMAGE,
    refusesEtcd35: true,
  },
  37: {
    endOfLife: "2027-10-28",
    oldestKernel: "5.4",
    etcd: "3.7",
    refusesCgroupV1: true,
    hasApplyPhases: true,
    removedKubeletFlags: INFRA_IMAGE,
    refusesEtcd35: true,
  },
};

export const OLDEST_MINOR = Math.min(...Object.keys(RELEASES).map(Number));
export const NEWEST_MINOR = Math.max(...Object.keys(RELEASES).map(Number));
/** The newest release that the tests run. */
export const NEWEST_TESTED = "1.37.2";
/** How many minor releases a kubelet may be behind the API servers. */
export const KUBELET_SKEW = 3;

export const minorOf = (version: string): number => semverMinor(version);
export const isMinorBefore = (version: string, other: string): boolean => minorOf(version) < minorOf(other);
export const releaseOf = (version: string): Release => RELEASES[minorOf(version)]!;

export const versionIn = (printed: string): string | undefined =>
  /\sv?(\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?)/.exec(` ${printed}`)?.[1];
