import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { create } from "tar";
import type { StoredCluster } from "../../provider/config/stored-cluster";
import { omit, unique } from "../../provider/config/values/objects";
import { type Files, supportFiles } from "../../provider/operations/support";
import type { Problem } from "../../provider/plan/status";
import { type Command, type Context, EXIT, ExitError, parseOptions } from "./command";
import { printStatus } from "./print-status";
import { onlookerTask, readClusters, STACK_HELP, STACK_NOTES, STACK_OPTIONS } from "./stack";
import { reportOn } from "./status";
import { packageVersion } from "./version";

const MOST_WORKERS = 10;
const TOP_FOLDER = "pulumi-kubeadm-support";

const OPTIONS = {
  ...STACK_OPTIONS,
  output: { type: "string", short: "o" },
  node: { type: "string", multiple: true },
} as const;

/** Every control plane, and some workers, of which those with a problem come first. */
function machinesToRead({ hosts }: StoredCluster, problems: Problem[]): string[] {
  const namesOf = (role: string): string[] =>
    hosts.filter(({ outputs }) => outputs.role === role).map(({ outputs }) => outputs.name);
  const troubled = namesOf("worker").filter((name) => problems.some(({ where }) => where.startsWith(`${name} (`)));
  return [...namesOf("controlPlane"), ...unique([...troubled, ...namesOf("worker")]).slice(0, MOST_WORKERS)];
}

async function filesOf(context: Context, stored: StoredCluster, named: string[]): Promise<Files> {
  const task = onlookerTask(context, stored);
  // The archive may be for the very bug that ends this.
  const report = await reportOn(task, stored).catch((error: Error) => error);
  // A backup's failure quotes the user's upload command.
  const problems =
    report instanceof Error
      ? []
      : report.problems.map((one) => (one.problem.includes("backup") ? omit(one, ["because"]) : one));
  return supportFiles(task, stored, [...machinesToRead(stored, problems), ...named], {
    "status.txt": `${report instanceof Error ? report.stack : printStatus(report, problems)}\n`,
    "versions.txt": `pulumi-kubeadm ${packageVersion()}\nNode.js ${process.version} on ${process.platform} ${process.arch}\n`,
  });
}

export const support: Command = {
  purpose: "Write one archive of logs, manifests and state for a bug report",
  help: `Usage: pulumi-kubeadm support [options]

Writes a .tar.gz with the status, the state, and the logs and manifests of the control planes and of up to ${MOST_WORKERS} workers.
It reads no key, kubeconfig or Secret. It masks the stack's secrets of six characters or more, and leaves out your files,
manifests, scripts and their logs. Names and addresses stay, so look through it before you send it.

Options:
${STACK_HELP}
  -o, --output FILE    By default, ${TOP_FOLDER}-TIME.tar.gz. A file that exists is refused
      --node NAME      Also read this node. May be repeated

${STACK_NOTES}
It exits with 0 once the archive is written, even if machines are down, 1 if it cannot be written, 2 on wrong usage,
and 3 if it cannot read the stack.`,

  async run(args, context) {
    const { values } = parseOptions({ args, options: OPTIONS });
    const file = values.output ?? `${TOP_FOLDER}-${new Date().toISOString().replace(/[-:]|\.\d+/g, "")}.tar.gz`;
    if (existsSync(file)) throw new ExitError(`${file} exists. Choose another --output.`, EXIT.usage);
    if (!existsSync(dirname(file)))
      throw new ExitError(`There is no folder ${dirname(file)}. Choose another --output.`, EXIT.usage);
    const clusters = await readClusters(values, context);
    const stranger = values.node?.find(
      (name) => !clusters.some(({ hosts }) => hosts.some(({ outputs }) => outputs.name === name)),
    );
    if (stranger)
      throw new ExitError(`The stack has no node "${stranger}". \`pulumi-kubeadm status\` lists them.`, EXIT.usage);
    const dir = mkdtempSync(join(tmpdir(), `${TOP_FOLDER}-`));
    try {
      for (const cluster of clusters)
        for (const [name, text] of Object.entries(await filesOf(context, cluster, values.node ?? []))) {
          const path = join(dir, TOP_FOLDER, encodeURIComponent(cluster.name), name);
          mkdirSync(dirname(path), { recursive: true });
          writeFileSync(path, text);
        }
      await create({ file, cwd: dir, gzip: true, portable: true, mode: 0o600 }, [TOP_FOLDER]);
    } finally {
      rmSync(dir, { recursive: true });
    }
    console.log(file);
    return EXIT.ok;
  },
};
