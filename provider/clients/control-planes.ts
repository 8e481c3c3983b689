// Reaches a cluster through whichever of its control planes answers.
import { distinctMachines, isSameMachine, type Machine } from "../config/machine";
import { certificatesIn } from "../config/values/credentials";
import { milliseconds } from "../config/values/duration";
import { causeOf, HostError, RERUN, TransientError } from "../errors";
import { clusterIdOf } from "../plan/cluster-id";
import { FROM_SURVIVOR } from "../plan/quorum";
import { type Access, type NodeHost, remoteOf } from "../runtime/access";
import { perRun } from "../runtime/run";
import { retrying } from "../runtime/waiting";
import { type Script, sh } from "../scripts/script";
import { type Forwarded, type HttpRequest, type HttpsServer, type Result } from "../ssh/transport";
import { CA_FILE, INCOMPLETE_MARKER, RECORD_FILE } from "../stored/paths";

const NOT_A_MEMBER = 97;
const CLIENT_FOLLOWS = "The client follows.";
/**
 * When each machine last failed, by token. Failed machines are asked last, so a dead one costs one wait per run, not
 * one per request.
 */
const lastFailures = perRun(() => new Map<string, number>());

/** Tokens of machines that this run has seen to be in the cluster that they joined. */
const confirmedMembers = perRun(() => new Set<string>());

async function attemptAsMember({ machine, remote }: NodeHost, script: Script): Promise<Result> {
  const result = await remote.attemptOnce(sh`
    grep -qsF ${machine.identity.token} ${RECORD_FILE} && [ ! -e ${INCOMPLETE_MARKER} ] && [ -e /etc/kubernetes/admin.conf ] || exit ${NOT_A_MEMBER}
    ${script}`);
  if (result.code === NOT_A_MEMBER) throw remote.error("is not a member of the cluster");
  return result;
}

/**
 * Runs `script` once, and only on the intended machine: another may have taken its address, or it may be in another
 * cluster by now.
 */
export async function attemptOnMember(controlPlane: NodeHost, script: Script): Promise<Result> {
  const { token } = controlPlane.machine.identity;
  const confirmed = confirmedMembers(controlPlane.remote.task.run);
  if (!confirmed.has(token)) {
    const { stdout } = await attemptAsMember(controlPlane, sh`grep '^  "clusterId"' ${RECORD_FILE} && cat ${CA_FILE}`);
    const [ca] = certificatesIn(stdout);
    if (ca && !stdout.includes(clusterIdOf(ca))) throw controlPlane.remote.error("is a member of another cluster");
    confirmed.add(token);
  }
  return attemptAsMember(controlPlane, script);
}

/** The API server or etcd. The scripts print PEM on a control plane. */
export interface Service {
  port: number;
  printCa: Script;
  printClient: Script;
}

/**
 * Sends a request from a control plane to the server at `ip`, over a connection that stays open. The credential is read
 * through `attemptOnMember` whenever no connection is left, and TLS lets them lead only to this cluster's servers.
 */
export function requestFrom(
  controlPlane: NodeHost,
  ip: string,
  { port, printCa, printClient }: Service,
  request: HttpRequest,
): Promise<Forwarded> {
  const readCredential: HttpsServer["readCredential"] = async () => {
    const { code, stdout } = await attemptOnMember(
      controlPlane,
      sh`${printCa}; echo ${CLIENT_FOLLOWS}; ${printClient}`,
    );
    const [ca, client] = stdout.split(CLIENT_FOLLOWS);
    return code === 0 && ca && client ? { ca, client } : undefined;
  };
  const owner = controlPlane.machine.identity.token;
  return controlPlane.remote.request({ host: ip, port, owner, readCredential }, request);
}

/** The machines through which a cluster can be reached. */
export class ControlPlanes {
  readonly machines: Machine[];

  constructor(
    readonly access: Access,
    readonly clusterName: string,
    machines: Machine[],
    /** Includes control planes that must not be asked, such as one that is leaving. */
    readonly known = machines,
  ) {
    this.machines = distinctMachines(machines);
  }

  get label(): string {
    return `Cluster "${this.clusterName}"`;
  }

  without(machine: Machine): ControlPlanes {
    const others = this.machines.filter((other) => !isSameMachine(other, machine));
    return new ControlPlanes(this.access, this.clusterName, others, this.known);
  }

  /** Runs `action` on each control plane in turn until it succeeds, and starts over while any failure is transient. */
  any<T>(purpose: string, action: (controlPlane: NodeHost) => Promise<T>): Promise<T> {
    const { task } = this.access;
    return retrying(
      task,
      milliseconds(task.timeouts.retry),
      () => this.round(purpose, action),
      () => task.report(`${this.label}: waiting to ${purpose}`),
    );
  }

  /** Like `any`, but tries each control plane only once. */
  async round<T>(purpose: string, action: (controlPlane: NodeHost) => Promise<T>): Promise<T> {
    const { run } = this.access.task;
    const lastFailure = lastFailures(run);
    const failedAt = ({ identity }: Machine): number => lastFailure.get(identity.token) ?? 0;
    const failures: HostError[] = [];
    for (const machine of [...this.machines].sort((a, b) => failedAt(a) - failedAt(b))) {
      try {
        return await action({ machine, remote: remoteOf(this.access, machine) });
      } catch (error) {
        if (!(error instanceof HostError)) throw error;
        lastFailure.set(machine.identity.token, run.now());
        failures.push(error);
      }
    }
    const passing = failures.filter((error) => error instanceof TransientError);
    if (failures[0] && failures.length === 1 && passing.length === 0) throw failures[0];
    const explanation = {
      problem: `cannot ${purpose} through any control plane`,
      because: failures.map((error) => `  - ${error.where}: ${causeOf(error)}\n`).join("") || "there is no other",
      next: `Bring the control planes back, ${RERUN}${passing.length > 0 ? ` If they run etcd and most are lost for good, ${FROM_SURVIVOR}.` : ""}`,
    };
    if (passing.length === 0) throw new HostError(this.label, explanation);
    throw new TransientError(this.label, explanation, Math.max(...passing.map(({ retryAfterMs }) => retryAfterMs)));
  }
}
