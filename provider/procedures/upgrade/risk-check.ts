// Refuses an upgrade that has risks. The first Host to be updated asks for all, so that no machine gets anything before the verdict.
import gt from "semver/functions/gt";
import { Api } from "../../clients/kubernetes";
import type { Machine } from "../../config/machine";
import { entryOf } from "../../config/values/objects";
import { HostError, listed, RERUN } from "../../errors";
import { isNodeOf } from "../../plan/objects";
import { describeRisk, isAccepted } from "../../plan/risks/risk";
import { type Access, remoteOf } from "../../runtime/access";
import { oneAtATime, together } from "../../runtime/concurrency";
import type { DeclaredHost } from "../../runtime/declarations";
import { perRun } from "../../runtime/run";
import { readUntil } from "../../runtime/waiting";
import { closedWindow } from "../../runtime/window";
import { awaitsRestore, type ObservedControlPlane } from "../under-way";
import { clusterRisks, nodeRisks, type SurveyedNode } from "./survey";

/** How long to wait for Pulumi to check one more Host. With `--parallel 1` none comes, and each later Host asks for itself. */
const QUIET_MS = 3000;

interface Progress {
  /** The tokens of the machines that have been surveyed. */
  surveyed: Set<string>;
  isRefused?: boolean;
}

/** By the cluster's name. */
const progresses = perRun(() => new Map<string, Progress>());

type Asked = DeclaredHost["asked"];

/** An upgrade that has begun must be able to end, and a restore is never held up. */
function isBeginning(controlPlanes: ObservedControlPlane[], { version, binaryVersion, restore }: Asked): boolean {
  const isBehind = (one: ObservedControlPlane): boolean =>
    !!one.version && gt(binaryVersion ?? version, binaryVersion ? one.binaryVersion! : one.version);
  return controlPlanes.length > 0 && controlPlanes.every(isBehind) && !awaitsRestore(controlPlanes, { restore });
}

/** The declared nodes that have joined. */
async function declaredNodes(api: Api, version: string): Promise<SurveyedNode[]> {
  const { task, controlPlanes } = api;
  const nodes = new Map((await api.nodes()).map((node) => [node.metadata.name, node]));
  // A dead node's replacement may have its name.
  const hasJoined = ({ identity }: Machine): boolean =>
    nodes.has(identity.nodeName) && isNodeOf(nodes.get(identity.nodeName)!, identity);
  const joined = (): SurveyedNode[] =>
    [...task.run.declared.hostsOf(controlPlanes.clusterName).values()].flatMap(
      ({ machine, ssh, ownVersion, ...host }) =>
        machine && hasJoined(machine)
          ? { ...host, machine, remote: remoteOf({ task, ssh }, machine), kubeletVersion: ownVersion ?? version }
          : [],
    );
  let count = 0;
  const isComplete = ({ length }: SurveyedNode[]): boolean | "progress" => {
    const hasGrown = length > count;
    count = length;
    return length >= nodes.size || (hasGrown && "progress");
  };
  return readUntil(task, QUIET_MS * task.slowness, () => Promise.resolve(joined()), isComplete, 200);
}

/** `observed` are the control planes, as far as the run knows them. */
export async function checkRisks(
  access: Access,
  clusterName: string,
  observed: ObservedControlPlane[],
  asked: Asked,
): Promise<void> {
  if (!isBeginning(observed, asked)) return;
  const { task } = access;
  const target = { ...asked, version: asked.binaryVersion ?? asked.version };
  const [label, problem] = [`Cluster "${clusterName}"`, `was not upgraded to ${target.version}`];
  const progress = entryOf(progresses(task.run), clusterName, (): Progress => ({ surveyed: new Set() }));
  const isSurveyed = ({ machine }: { machine?: Machine }): boolean =>
    !machine || progress.surveyed.has(machine.identity.token);
  await oneAtATime(task.run, progress, async () => {
    if (progress.isRefused) throw new HostError(label, { problem, next: "See the error that lists its risks." });
    const hosts = (): DeclaredHost[] => [...task.run.declared.hostsOf(clusterName).values()];
    const api = Api.through(
      access,
      clusterName,
      observed.map(({ machine }) => machine),
    );
    // With the API down, the upgrade's own checks say what is wrong.
    if (hosts().every(isSurveyed) || !(await api.isUp())) return;
    await task.report(`${label}: look for the risks of ${target.version}`);
    const survey = { api, target, nodes: (await declaredNodes(api, target.version)).filter((one) => !isSurveyed(one)) };
    const seen = hosts().flatMap(({ machine }) => machine?.identity.token ?? []);
    const found = await together(clusterRisks(survey), nodeRisks(survey));
    for (const token of seen) progress.surveyed.add(token);
    const risks = found.flat().filter((risk) => !isAccepted(risk, asked.acceptRisks));
    if (risks.length === 0) return;
    const because = listed(risks.map(describeRisk));
    // Nothing is upgraded in this run, and a failure would keep its repairs from running.
    if (closedWindow(task.run, clusterName))
      return task.warn(
        `${label} will not be upgraded in its window, unless these are mended or in acceptRisks:\n${because}`,
      );
    progress.isRefused = true;
    throw new HostError(label, {
      problem,
      because,
      next: `Nothing was restarted. Mend these, or list the ids of those that you accept in acceptRisks, ${RERUN}`,
    });
  });
}
