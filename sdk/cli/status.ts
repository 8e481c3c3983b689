import type { StoredCluster } from "../../provider/config/stored-cluster";
import { clusterStatus } from "../../provider/operations/status";
import type { ClusterStatus, Problem } from "../../provider/plan/status";
import { problemsOf } from "../../provider/plan/status-problems";
import { driftOfResource } from "../../provider/resources/stored-clusters";
import type { Task } from "../../provider/runtime/task";
import { type Command, EXIT, parseOptions, presentable, ExitError } from "./command";
import { printMetrics } from "./print-metrics";
import { printStatus } from "./print-status";
import { onlookerTask, readClusters, STACK_HELP, STACK_NOTES, STACK_OPTIONS } from "./stack";

export type Report = ClusterStatus & { problems: Problem[] };

export async function reportOn(task: Task, stored: StoredCluster): Promise<Report> {
  const found = await clusterStatus(task, stored, driftOfResource);
  return { ...found, problems: problemsOf(found) };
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
      --prometheus     Print metrics in Prometheus' text format, and exit with 0 even if something is wrong

${STACK_NOTES}
It exits with 0 if all is well, 1 if something is wrong, 2 on wrong usage, and 3 if it cannot read the stack.`,

  async run(args, context) {
    const { values } = parseOptions({
      args,
      options: { ...STACK_OPTIONS, json: { type: "boolean" }, prometheus: { type: "boolean" } },
    });
    if (values.json && values.prometheus) throw new ExitError("Give --json or --prometheus, and not both.", EXIT.usage);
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
        ? JSON.stringify(
            { healthy, clusters },
            (_key, value: unknown) => (typeof value === "string" ? shown(value) : value),
            2,
          )
        : shown(clusters.map((one) => printStatus(one, one.problems)).join("\n\n")),
    );
    return healthy ? EXIT.ok : EXIT.failed;
  },
};
