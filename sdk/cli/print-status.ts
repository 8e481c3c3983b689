// A cluster's status, for a person.
import { unique } from "../../provider/config/values/objects";
import { describeTime } from "../../provider/plan/archives";
import { describeSpace } from "../../provider/plan/etcd-quota";
import { type ClusterStatus, etcdSpacesOf, type NodeStatus, type Problem } from "../../provider/plan/status";
import { hasLostQuorum } from "../../provider/plan/status-problems";
import { table } from "./command";

const UNKNOWN = "?";

function nodeRow({ name, role, address, machine, node, drift, isPaused }: NodeStatus): string[] {
  const state = [
    node?.readiness ?? (machine && UNKNOWN),
    node?.isCordoned && "cordoned",
    isPaused && "paused",
    !machine && "no SSH",
  ];
  return [
    name,
    role === "worker" ? role : "control plane",
    address,
    machine?.kubeletVersion ?? node?.kubeletVersion ?? UNKNOWN,
    machine?.containerdVersion ? `containerd ${machine.containerdVersion}` : UNKNOWN,
    state.filter(Boolean).join(", "),
    drift ? String(drift.length || "none") : UNKNOWN,
  ];
}

function etcdLine(status: ClusterStatus): string {
  if (!status.etcd) return "external";
  const spaces = etcdSpacesOf(status);
  const { members } = status.etcd;
  const names = members
    ?.map(({ name, isHealthy, isLearner }) => name + (isHealthy ? (isLearner ? " (learner)" : "") : " (down)"))
    .sort();
  const leader = members && spaces.find(({ isLeader }) => isLeader)?.name;
  const alarms = unique(spaces.flatMap((space) => space.alarms));
  return [
    names ? `members ${names.join(", ")}` : hasLostQuorum(status) ? "NO QUORUM" : UNKNOWN,
    leader && `leader on ${leader}`,
    spaces[0] && `${describeSpace(spaces[0])}; ${alarms.join(" and ") || "no"} alarm`,
  ]
    .filter(Boolean)
    .join("; ");
}

function backupLine({ nodes, hasBackupSchedule }: ClusterStatus): string {
  const backups = nodes.flatMap(({ name, machine }) => (machine?.lastBackup ? [{ name, ...machine.lastBackup }] : []));
  const [last] = backups.sort((a, b) => b.takenAt.localeCompare(a.takenAt));
  if (last) return `${describeTime(last.takenAt)}, on ${last.name}: ${last.path}`;
  return hasBackupSchedule ? "none yet on the control planes that answer" : "none; backups are off";
}

function drillLine({ nodes }: ClusterStatus): string {
  const [last] = nodes
    .flatMap(({ machine }) => machine?.lastDrill ?? [])
    .sort((a, b) => b.passedAt.localeCompare(a.passedAt));
  return last ? `${describeTime(last.passedAt)}, with the archive of ${describeTime(last.takenAt)}` : "none";
}

const problemLines = ({ where, problem, because, next }: Problem): string =>
  `- ${where}: ${problem}${because ? `: ${because.trim()}` : ""}`
    .replace(/\.?$/, `.\n${next}`)
    .replaceAll("\n", "\n  ");

export function printStatus(status: ClusterStatus, problems: Problem[], warnings: Problem[] = []): string {
  const verdict = problems.length === 0 ? "healthy" : `${problems.length} problem${problems.length > 1 ? "s" : ""}`;
  const emulation = status.binaryVersion ? `, emulated by ${status.binaryVersion}` : "";
  const running = status.nodes.flatMap(({ name, machine }) => machine?.jobs.map((job) => `${job} on ${name}`) ?? []);
  return [
    `Cluster "${status.name}"${status.version ? `, Kubernetes ${status.version}` : ""}${emulation}: ${verdict}`,
    "",
    ...table([["NODE", "ROLE", "HOST", "VERSION", "RUNTIME", "STATUS", "DRIFT"], ...status.nodes.map(nodeRow)]),
    "",
    ...table([
      ["API", status.isApiUp ? "up" : "NOT REACHED"],
      ["etcd", etcdLine(status)],
      ...status.expiries.map(({ what, at }, index) => [index === 0 ? "Expiry" : "", `${at.slice(0, 10)}: ${what}`]),
      ["Last backup", backupLine(status)],
      ["Last drill", drillLine(status)],
      ...(running.length > 0 ? [["Running", running.join(", ")]] : []),
    ]),
    ...(problems.length > 0 ? ["", ...problems.map(problemLines)] : []),
    ...(warnings.length > 0 ? ["", "Warnings:", ...warnings.map(problemLines)] : []),
  ].join("\n");
}
