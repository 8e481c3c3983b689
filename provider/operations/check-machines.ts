// The checks that a Host makes before it changes a machine, for machines that no program lists yet.
import { hostSettings, type HostSettings } from "../config/host";
import { nodeSettings } from "../config/node-settings";
import type { ParsedCluster } from "../config/settings";
import { familyOf } from "../config/values/addresses";
import { HostError } from "../errors";
import { gatherFacts } from "../os/facts";
import { ARCHITECTURES, chooseNodeIp, preflightProblems } from "../plan/preflight";
import { ownContainerdWarnings } from "../plan/runtime-support";
import { readMachine } from "../runtime/machine-record";
import { look } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { sh } from "../scripts/script";

/** From here a join warns. */
const CLOCK_SKEW_MS = 60_000;

export interface CheckedMachine {
  address: string;
  /** Unset if the login failed. */
  facts?: { nodeName: string; nodeIp?: string; arch: string; cpus: number; memoryMiB: number; clockOffsetMs: number };
  /** Why it can be no node. */
  problems: string[];
  /** Why it can be a worker only. */
  controlPlaneProblems: string[];
  warnings?: string[];
}

async function checkMachine(remote: Remote, address: string, cluster: ParsedCluster): Promise<CheckedMachine> {
  const [asControlPlane, asWorker] = (["controlPlane", "worker"] as const).map((role) =>
    hostSettings(role, cluster.settings, nodeSettings(role, address, { host: address }, { cluster })),
  ) as [HostSettings, HostSettings];
  await remote.connect();
  const [facts, { record }] = await Promise.all([gatherFacts(remote, asControlPlane), readMachine(remote)]);
  const clockOffsetMs = Number(await look(remote, sh`date +%s`)) * 1000 - remote.task.run.now();
  const [nodeName, nodeIp] = [facts.hostname, chooseNodeIp(facts, familyOf(cluster.settings.networking.podSubnet[0]!))];
  const judge = (host: HostSettings): string[] =>
    record && !record.isVacated
      ? [`It belongs to the cluster "${record.cluster}" of the stack ${record.stack}. Remove its node there first.`]
      : preflightProblems(facts, host, { isClaimed: false, hasStarted: false, nodeName, nodeIp });
  const problems = judge(asWorker);
  return {
    address,
    facts: {
      nodeName,
      nodeIp,
      arch: ARCHITECTURES[facts.machine] ?? facts.machine,
      cpus: facts.cpus,
      memoryMiB: facts.memoryMiB,
      clockOffsetMs,
    },
    problems,
    controlPlaneProblems: judge(asControlPlane).filter((problem) => !problems.includes(problem)),
    warnings: ownContainerdWarnings(facts.versions.containerd, asWorker),
  };
}

/** What stands in the way of `one` being in a cluster with the machines before it. */
function clashes({ facts }: CheckedMachine, earlier: CheckedMachine[]): string[] {
  if (!facts) return [];
  const namesake = earlier.find((other) => other.facts?.nodeName === facts.nodeName);
  const first = earlier.find((other) => other.facts);
  const skewMs = Math.abs(facts.clockOffsetMs - (first?.facts ?? facts).clockOffsetMs);
  return [
    !!namesake && `It has the same name as ${namesake.address}, ${facts.nodeName}. Rename one, or give it a nodeName.`,
    skewMs > CLOCK_SKEW_MS &&
      `Its clock is ${Math.round(skewMs / 1000)} s from that of ${first?.address}. Turn on time synchronization.`,
  ].filter((problem) => problem !== false);
}

export async function checkMachines(
  machines: { remote: Remote; address: string }[],
  cluster: ParsedCluster,
): Promise<CheckedMachine[]> {
  const checked = await Promise.all(
    machines.map(({ remote, address }) =>
      checkMachine(remote, address, cluster).catch((error: unknown): CheckedMachine => {
        if (!(error instanceof HostError)) throw error;
        return {
          address,
          problems: [error.message.slice(error.where.length + 2).replaceAll("\n", " ")],
          controlPlaneProblems: [],
        };
      }),
    ),
  );
  return checked.map((one, index) => ({
    ...one,
    problems: [...one.problems, ...clashes(one, checked.slice(0, index))],
  }));
}
