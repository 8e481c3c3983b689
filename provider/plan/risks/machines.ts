// Machines, and an etcd, that will not do for a release.
import coerce from "semver/functions/coerce";
import lt from "semver/functions/lt";
import { isMinorBefore, minorOf, releaseOf } from "../../config/values/versions";
import { CORRUPT_ALARM, isNearlyFull, MAKE_ROOM, type Space } from "../etcd-quota";
import { containerdProblem } from "../runtime-support";
import { onNodes, type Risk } from "./risk";

export interface MachineFacts {
  name: string;
  /** The release that its kubelet has, and the one that it gets. */
  kubelet: { running?: string; target: string };
  /** As it will be after the run. Unset if that is not known. */
  containerd?: string;
  kernel: string;
  isCgroupV1: boolean;
  allowsCgroupV1: boolean;
  /** By folder. */
  freeMiB: Record<string, number>;
}

/** For the new release's programs and images, which lie beside the old ones. */
export const UPGRADE_ROOM: Record<string, number> = { "/opt": 400, "/var/lib/containerd": 1024 };

/** A patch release asks nothing new of a machine, and its fixes must not be held up. */
function releaseRisks({ kubelet, containerd, kernel, isCgroupV1, allowsCgroupV1 }: MachineFacts): (Risk | false)[] {
  const { running, target } = kubelet;
  if (running && !isMinorBefore(running, target)) return [];
  const { oldestKernel, refusesCgroupV1 } = releaseOf(target);
  const series = coerce(/^\d+\.\d+/.exec(kernel)?.[0]);
  const unsupported = containerd && containerdProblem(containerd, target);
  return [
    !!unsupported && {
      id: `containerd/${containerd}`,
      problem: unsupported,
      next: "Raise install.containerdVersion, or update the machines' own.",
    },
    !!series &&
      lt(series, coerce(oldestKernel)!) && {
        id: `kernel/${series.major}.${series.minor}`,
        problem: `Linux ${series.major}.${series.minor} is older than ${oldestKernel}, which Kubernetes 1.${minorOf(target)} asks for`,
        next: "Update the kernel with a maintenance first.",
      },
    isCgroupV1 &&
      refusesCgroupV1 &&
      !allowsCgroupV1 && {
        id: "cgroup/v1",
        problem: `the kubelet of ${target} refuses cgroup v1`,
        next: "Boot with cgroup v2, or set kubelet.failCgroupV1 to false.",
      },
  ];
}

const diskRisks = ({ name, freeMiB }: MachineFacts): Risk[] =>
  Object.entries(UPGRADE_ROOM)
    .filter(([folder, needed]) => (freeMiB[folder] ?? Infinity) < needed)
    .map(([folder, needed]) => ({
      id: `disk/${name}${folder}`,
      problem: `${folder} has ${freeMiB[folder]} MiB free`,
      next: `Make room for ${needed} MiB.`,
    }));

export const machineRisks = (machines: MachineFacts[]): Risk[] =>
  onNodes(
    machines.flatMap((machine) =>
      [...releaseRisks(machine), ...diskRisks(machine)].flatMap((risk) =>
        risk ? { ...risk, node: machine.name } : [],
      ),
    ),
  );

export interface EtcdFacts {
  name: string;
  /** Unset if its member does not answer. */
  space?: Space;
  /** Why etcd cannot follow the upgrade. */
  refusal?: string;
}

function memberRisks({ space, refusal }: EtcdFacts): (Risk | false)[] {
  return [
    !space && { id: "etcd/down", problem: "etcd does not answer", next: "Repair or remove that control plane first." },
    !!space?.alarms.includes("CORRUPT") && { id: "etcd/corrupt", ...CORRUPT_ALARM },
    !!space &&
      (space.alarms.includes("NOSPACE") || isNearlyFull(space)) && {
        id: "etcd/space",
        problem: "etcd is at or near its quota",
        next: `${MAKE_ROOM} in a run of its own, or delete objects.`,
      },
    !!refusal && { id: "etcd/version", problem: "etcd cannot follow", next: refusal },
  ];
}

export const etcdRisks = (members: EtcdFacts[]): Risk[] =>
  onNodes(
    members.flatMap((member) => memberRisks(member).flatMap((risk) => (risk ? { ...risk, node: member.name } : []))),
  );
