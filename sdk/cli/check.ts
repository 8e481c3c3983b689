import { parseCluster } from "../../provider/config/settings";
import { NEWEST_TESTED } from "../../provider/config/values/versions";
import { type CheckedMachine, checkMachines } from "../../provider/operations/check-machines";
import { endOfLifeWarnings } from "../../provider/plan/runtime-support";
import { Remote } from "../../provider/runtime/remote";
import { loadClusterClass } from "../class-file";
import { toWire } from "../wire";
import { asUsage, type Command, EXIT, ExitError, parseOptions, presentable, table, taskOf } from "./command";
import { LOGIN_HELP, LOGIN_NOTES, LOGIN_OPTIONS, LOGIN_TIMEOUTS, targetOf } from "./login";

const OPTIONS = {
  ...LOGIN_OPTIONS,
  kubernetes: { type: "string" },
  class: { type: "string" },
  "control-plane": { type: "boolean" },
} as const;

function rowOf({ address, facts, problems, controlPlaneProblems }: CheckedMachine): string[] {
  const verdict = problems.length > 0 ? "nothing yet" : controlPlaneProblems.length > 0 ? "a worker" : "any node";
  const seen = facts
    ? [
        facts.nodeName,
        facts.nodeIp ?? "?",
        facts.arch,
        String(facts.cpus),
        `${(facts.memoryMiB / 1024).toFixed(1)} GiB`,
      ]
    : Array<string>(5).fill("?");
  return [address, ...seen, verdict];
}

export const check: Command = {
  purpose: "See whether machines can become nodes, before any program exists",
  help: `Usage: pulumi-kubeadm check [options] [USER@]HOST[:PORT]...

Logs in to each machine, and makes the checks that \`pulumi up\` makes before it changes one.
Ports between the machines and downloads are not tried.

Options:
${LOGIN_HELP}
      --kubernetes V     The release to check for; the class's, or else ${NEWEST_TESTED}
      --class FILE       A class file with the cluster's settings, such as networking
      --control-plane    Fail unless each machine can be a control plane

${LOGIN_NOTES}
It exits with 0 if every machine can become a node, 1 if not, and 2 on wrong usage.`,

  async run(args, context) {
    const { values, positionals } = parseOptions({ args, options: OPTIONS, allowPositionals: true });
    if (positionals.length === 0) throw new ExitError("Give at least one host.", EXIT.usage);
    const cluster = asUsage(() => {
      const clusterClass = [{ version: NEWEST_TESTED }, ...(values.class ? [loadClusterClass(values.class)] : [])];
      return parseCluster("check", toWire({ clusterClass, version: values.kubernetes }));
    });
    const task = taskOf(context, LOGIN_TIMEOUTS);
    const machines = [...new Set(positionals)].map((login) => {
      const target = targetOf(login, values);
      return { address: target.address, remote: new Remote(task, "The host", target) };
    });
    const checked = await checkMachines(machines, cluster);
    const notes = checked.flatMap(({ address, problems, controlPlaneProblems, warnings = [] }) => [
      ...problems.map((problem) => `${address}: ${problem}`),
      ...controlPlaneProblems.map((problem) => `${address}, as a control plane: ${problem}`),
      ...warnings.map((warning) => `${address}, a warning: ${warning}`),
    ]);
    const rows = table([["HOST", "NAME", "NODE IP", "ARCH", "CPUS", "MEMORY", "CAN BE"], ...checked.map(rowOf)]);
    const { version } = cluster.settings;
    const release = [`Checked for Kubernetes ${version}.`, ...endOfLifeWarnings(version, task.run.now())].join(" ");
    console.log(presentable(context.secrets, [...rows, "", ...notes, release].join("\n")));
    const isUnfit = (one: CheckedMachine): boolean =>
      one.problems.length > 0 || (!!values["control-plane"] && one.controlPlaneProblems.length > 0);
    return checked.some(isUnfit) ? EXIT.failed : EXIT.ok;
  },
};
