// Judges a cluster's status. Each problem has a next action that is safe to follow, and the worst comes first.
import { unique } from "../config/values/objects";
import type { Explanation } from "../errors";
import { hasExpired } from "./certificates";
import { describeSpace, spaceProblems } from "./etcd-quota";
import { FROM_SURVIVOR } from "./quorum";
import { type ClusterStatus, etcdSpacesOf, type NodeStatus, type Problem } from "./status";
import { someOf } from "./summary";

const FIX_DRIFT = "Read `pulumi preview --refresh`, and run `pulumi up --refresh`.";
const FINISH = "If no run is under way, run `pulumi up --refresh`, which finishes it.";

/** For what a run does not renew unasked. */
const RENEWALS = {
  "rotate.ca": "Give rotate.ca a new value, and run `pulumi up`.",
  "etcd.external": "Give etcd.external a new clientCert and clientKey, and run `pulumi up`.",
};

const labelOf = ({ name, address }: NodeStatus): string => `${name} (${address})`;
const controlPlanesOf = ({ nodes }: ClusterStatus): NodeStatus[] => nodes.filter(({ role }) => role === "controlPlane");

/** With no control plane in reach, nothing is known of etcd. */
export const hasLostQuorum = (status: ClusterStatus): boolean =>
  !!status.etcd &&
  controlPlanesOf(status).some(({ machine }) => machine) &&
  !status.nodes.some(({ machine }) => machine?.hasEtcdQuorum);

function outage(status: ClusterStatus): Explanation | undefined {
  const controlPlanes = controlPlanesOf(status);
  const unreached = controlPlanes.filter(({ machine }) => !machine);
  if (!status.id || controlPlanes.length === 0) return { problem: "it has not been created", next: "Run `pulumi up`." };
  if (unreached.length === controlPlanes.length)
    return {
      problem: "none of its control planes can be reached",
      next: "Check the way to them from this machine, and start any that is off. Only if all are lost, follow docs/restore.md.",
    };
  if (status.isApiUp) return undefined;
  if (!hasLostQuorum(status))
    return {
      problem: "no API server is ready",
      next: "Read their logs in /var/log/pods. `pulumi up --refresh` starts what is down.",
    };
  const down = controlPlanes.filter(({ machine }) => !machine?.space).map(({ name }) => name);
  return {
    problem: "etcd has no quorum, so the API is down",
    because: down.length > 0 ? `etcd does not answer on ${someOf(down)}` : "its members do not reach each other",
    next: `Bring those members back, and remove none. Only if most are lost for good, ${FROM_SURVIVOR}, and run \`pulumi up\`.`,
  };
}

function etcdProblems(status: ClusterStatus): Explanation[] {
  const [largest] = etcdSpacesOf(status);
  const members = status.etcd?.members ?? [];
  const down = members.filter(({ isHealthy }) => !isHealthy).map(({ name }) => name);
  const spare = members.length - down.length - (Math.floor(members.length / 2) + 1);
  return [
    down.length > 0 && {
      problem: `etcd is down on ${someOf(down)}${spare > 0 ? "" : ", and would lose quorum with one more member"}`,
      next: "Bring that control plane back or replace it, before you restart any other.",
    },
    !!largest?.alarms.includes("NOSPACE") && {
      problem: "etcd has raised its NOSPACE alarm, and takes no writes",
      because: `its database has ${describeSpace(largest)}`,
      next: "Run `pulumi up --refresh`, which compacts it.",
    },
    ...(largest ? spaceProblems(largest.name, largest) : []),
  ].filter((one) => one !== false);
}

function silence({ node, failure }: NodeStatus, isApiUp: boolean): Explanation | undefined {
  if (!failure?.isSilent) return failure;
  const { because } = failure;
  if (node?.readiness === "Ready")
    return {
      problem: "does not answer SSH",
      because,
      next: "Its Node is Ready for now. Check the machine, its sshd and the way to it.",
    };
  const replace = " If it is lost, give the node another host or remove it, and run `pulumi up`.";
  return { problem: "is down", because, next: `Start the machine.${isApiUp ? replace : ""}` };
}

function nodeProblems(one: NodeStatus, isApiUp: boolean): (Explanation | false | undefined)[] {
  const { machine, node, drift = [], isPaused } = one;
  if (!machine) return [silence(one, isApiUp)];
  const fix = isPaused ? `Unpause it. ${FIX_DRIFT}` : FIX_DRIFT;
  if (machine.whyNoMember) return [{ problem: machine.whyNoMember, next: fix }];
  const isStopped = machine.stoppedUnits.length > 0;
  // A job may have stopped a unit on purpose, and starting it by hand would spoil its work.
  const finish = machine.jobs.length > 0 ? `Wait: the job ${someOf(machine.jobs)} still runs there.` : FINISH;
  const isInTheMiddle = machine.jobs.length > 0 || machine.halfDone.length > 0;
  return [
    ...machine.stoppedUnits.map((unit) => ({
      problem: `${unit} is stopped`,
      next: isInTheMiddle
        ? finish
        : `\`journalctl -u ${unit}\` there says why, and \`systemctl start ${unit}\` starts it.`,
    })),
    // Without quorum every component fails, and the outage says why.
    isApiUp &&
      machine.downComponents.length > 0 && {
        problem: `${someOf(machine.downComponents)} ${machine.downComponents.length > 1 ? "are" : "is"} down`,
        next: "Read the log in /var/log/pods there. `pulumi up --refresh` starts what is down.",
      },
    !isStopped &&
      node?.readiness === "NotReady" && {
        problem: "its Node is not Ready",
        because: node.reason,
        next: `See \`kubectl describe node ${one.nodeName}\`, and \`journalctl -u kubelet\` there.`,
      },
    !!node?.pressures?.length && {
      problem: `its Node has ${someOf(node.pressures)}, and evicts pods`,
      next: `See \`kubectl describe node ${one.nodeName}\`, and free what it lacks.`,
    },
    node?.readiness === "missing" && { problem: "its Node is gone", next: fix },
    machine.backupProblem,
    ...machine.halfDone.map((problem) => ({ problem, next: finish })),
    drift.length > 0 && { problem: "differs from the program", because: drift.join("; "), next: fix },
  ];
}

export function problemsOf(status: ClusterStatus, now = Date.now()): Problem[] {
  const at = (where: string, found: (Explanation | false | undefined)[]): Problem[] =>
    found.flatMap((one) => (one ? { where, problem: one.problem, because: one.because, next: one.next } : []));
  const cluster = `Cluster "${status.name}"`;
  const expiring = status.expiries
    .filter(({ isDue }) => isDue)
    .map(({ what, at: date, argument }) => ({
      problem: `${what} ${hasExpired(date, now) ? "expired" : "will expire"} on ${date.slice(0, 10)}`,
      next: argument ? RENEWALS[argument] : "Run `pulumi up --refresh`.",
    }));
  return [
    ...at(cluster, [...status.unfinished, outage(status), ...etcdProblems(status), ...expiring]),
    ...status.nodes.flatMap((node) => at(labelOf(node), nodeProblems(node, status.isApiUp))),
    ...at(cluster, [
      status.halfDone.length > 0 && {
        problem: "a run is half done",
        because: someOf(unique(status.halfDone)),
        next: `${FINISH} \`pulumi refresh --clear-pending-creates\` then ends Pulumi's record of it.`,
      },
      status.isRotationHeld && {
        problem: "keepOldCa holds a rotation, so the old credentials still work",
        next: "Once everyone has the new ones, take keepOldCa out, and run `pulumi up`.",
      },
    ]),
    ...status.workloads,
    ...status.drift.flatMap(({ where, differences }) =>
      at(where, [{ problem: "differs from the program", because: differences.join("; "), next: FIX_DRIFT }]),
    ),
    ...status.failures,
  ];
}

/** What is worth knowing of a cluster that works. */
export function warningsOf(status: ClusterStatus): Problem[] {
  const zones = controlPlanesOf(status).map(({ node }) => node?.zone);
  const countOf = (zone: string | undefined): number => zones.filter((one) => one === zone).length;
  const crowded = !!status.etcd && zones.length > 1 && zones.find((zone) => zone && countOf(zone) > zones.length / 2);
  return [
    !!crowded && {
      problem: `the zone ${crowded} holds ${countOf(crowded)} of etcd's ${zones.length} members, so the API goes down with it`,
      next: "Spread the control planes over three zones.",
    },
    status.waiting.length > 0 && {
      problem: `changes to ${someOf(status.waiting)} wait for the window`,
      next: "Run `pulumi up` while it is open.",
    },
  ].flatMap((warning) => (warning ? { where: `Cluster "${status.name}"`, ...warning } : []));
}
