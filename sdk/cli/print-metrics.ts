// A status in Prometheus' text format.
import type { Report } from "./status";

type Labels = Record<string, string>;
/** A value that could not be read is left out. */
type Sample = [labels: Labels, value: number | boolean | undefined];

const secondsOf = (time: string | undefined): number | undefined =>
  time ? Math.floor(Date.parse(time) / 1000) : undefined;

const perNode =
  (valueOf: (node: Report["nodes"][number]) => Sample[1]) =>
  ({ nodes }: Report): Sample[] =>
    nodes.map((node) => [{ node: node.name, role: node.role }, valueOf(node)]);

const GAUGES: [name: string, help: string, samples: (report: Report) => Sample[]][] = [
  ["problems", "How many problems `status` names.", ({ problems }) => [[{}, problems.length]]],
  ["api_up", "Whether the API answers.", ({ isApiUp }) => [[{}, isApiUp]]],
  [
    "unfinished_procedures",
    "How many procedures have begun and not ended.",
    ({ unfinished }) => [[{}, unfinished.length]],
  ],
  [
    "drift",
    "How many things differ from the last `pulumi up`.",
    ({ drift, nodes }) => [
      [{}, [...drift.flatMap(({ differences }) => differences), ...nodes.flatMap((node) => node.drift ?? [])].length],
    ],
  ],
  [
    "expiry_timestamp_seconds",
    "When a certificate ends.",
    ({ expiries }) => expiries.map(({ what, at }) => [{ what }, secondsOf(at)]),
  ],
  ["backups_scheduled", "Whether the program has backups on.", ({ hasBackupSchedule }) => [[{}, hasBackupSchedule]]],
  ["node_reachable", "Whether the machine answers over SSH.", perNode(({ machine }) => !!machine)],
  ["node_ready", "Whether its Node is Ready.", perNode(({ node }) => node && node.readiness === "Ready")],
  ["etcd_quorum", "Whether its etcd member has quorum.", perNode(({ machine }) => machine?.hasEtcdQuorum)],
  ["etcd_size_bytes", "The size of its etcd database.", perNode(({ machine }) => machine?.space?.size)],
  [
    "etcd_quota_bytes",
    "The size at which its etcd takes no more writes.",
    perNode(({ machine }) => machine?.space?.quota),
  ],
  [
    "last_backup_timestamp_seconds",
    "When its newest backup was taken.",
    perNode(({ machine }) => secondsOf(machine?.lastBackup?.takenAt)),
  ],
];

const quoted = (value: string): string => `"${value.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;

function gauge(name: string, help: string, samples: Sample[]): string[] {
  const lines = samples.flatMap(([labels, value]) => {
    const pairs = Object.entries(labels).map(([key, text]) => `${key}=${quoted(text)}`);
    return value === undefined ? [] : `pulumi_kubeadm_${name}{${pairs.join(",")}} ${Number(value)}`;
  });
  return [`# HELP pulumi_kubeadm_${name} ${help}`, `# TYPE pulumi_kubeadm_${name} gauge`, ...lines];
}

export const printMetrics = (reports: Report[], now: number): string =>
  [
    ...gauge(
      "status_timestamp_seconds",
      "When this was read.",
      reports.map(({ name }) => [{ cluster: name }, Math.floor(now / 1000)]),
    ),
    ...GAUGES.flatMap(([name, help, samplesOf]) =>
      gauge(
        name,
        help,
        reports.flatMap((report) =>
          samplesOf(report).map(([labels, value]): Sample => [{ cluster: report.name, ...labels }, value]),
        ),
      ),
    ),
  ].join("\n");
