import type { StoredCluster } from "../../provider/config/stored-cluster";
import { clusterStatus } from "../../provider/operations/status";
import type { ClusterStatus, Problem } from "../../provider/plan/status";
import { problemsOf, warningsOf } from "../../provider/plan/status-problems";
import { driftOfResource } from "../../provider/resources/stored-clusters";
import type { Task } from "../../provider/runtime/task";
import { asPresentableJson, type Command, EXIT, ExitError, parseOptions, presentable } from "./command";
import { printMetrics } from "./print-metrics";
import { printStatus } from "./print-status";
import { onlookerTask, readClusters, STACK_HELP, STACK_NOTES, STACK_OPTIONS } from "./stack";
import { upgradeStatus } from "./upgrade-status";

export type Report = ClusterStatus & { problems: Problem[]; warnings: Problem[] };

export async function reportOn(task: Task, stored: StoredCluster): Promise<Report> {
  const found = await clusterStatus(task, stored, driftOfResource);
  return { ...found, problems: problemsOf(found), warnings: warningsOf(found) };
}

export const status: Command = {
  purpose: "Show a cluster's health, and what to do about each problem",
  help: `Usage: pulumi-kubeadm status [options]

Shows the nodes, etcd, certificates, last backup and drill, and half-done operations of each cluster in a stack.
Drift is measured against the last \`pulumi up\`, and leaves out Flannel's and Calico's objects.
A question mark stands for what could not be read.

Options:
${STACK_HELP}
      --json           Print { "healthy", "clusters": [{ "name", "nodes", "problems", ... }] }
      --upgrade V      Show instead the risks that would stop an upgrade to that release, and exit with 1 if there are any.
                       With --json, print { "ready", "clusters": [{ "name", "from", "to", "risks": [{ "id", ... }] }] }
      --prometheus     Print metrics in Prometheus' text format, and exit with 0 even if something is wrong

${STACK_NOTES}
It exits with 0 if all is well, 1 if something is wrong, 2 on wrong usage, and 3 if it cannot read the stack.`,

  async run(args, context) {
    const { values } = parseOptions({
      args,
      options: {
        ...STACK_OPTIONS,
        json: { type: "boolean" },
        prometheus: { type: "boolean" },
        upgrade: { type: "string" },
      },
    });
    if (values.json && values.prometheus) throw new ExitError("Give --json or --prometheus, and not both.", EXIT.usage);
    if (values.upgrade !== undefined && values.prometheus)
      throw new ExitError("Give --upgrade or --prometheus, and not both.", EXIT.usage);
    if (values.upgrade !== undefined) return upgradeStatus({ ...values, upgrade: values.upgrade }, context);
    const stored = await readClusters(values, context);
    const clusters = await Promise.all(stored.map((one) => reportOn(onlookerTask(context, one), one)));
    const healthy = clusters.every(({ problems }) => problems.length === 0);
    const shown = (text: string): string => presentable(context.secrets, text);
    if (values.prometheus) {
      console.log(shown(printMetrics(clusters, Date.now())));
      return EXIT.ok;
    }
    console.log(
      values.json
        ? asPresentableJson(context.secrets, { healthy, clusters })
        : shown(clusters.map((one) => printStatus(one, one.problems, one.warnings)).join("\n\n")),
    );
    return healthy ? EXIT.ok : EXIT.failed;
  },
};
