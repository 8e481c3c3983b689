import { createWriteStream, existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Restore } from "../../provider/config/schema/backup";
import type { StoredCluster } from "../../provider/config/stored-cluster";
import { backUpNow, drill as holdDrill } from "../../provider/operations/backup";
import { describeTime } from "../../provider/plan/archives";
import type { Task } from "../../provider/runtime/task";
import { asUsage, type Command, type Context, EXIT, ExitError, parseOptions, taskOf } from "./command";
import { readClusters, slownessFor, STACK_HELP, STACK_NOTES, STACK_OPTIONS } from "./stack";

const EXIT_CODES = "1 if it fails, 2 on wrong usage, and 3 if it cannot read the stack.";

/** Its Task takes a machine's lock, and so waits for a run that is changing that machine. */
async function oneCluster(
  values: { stack?: string; cluster?: string },
  context: Context,
): Promise<[Task, StoredCluster]> {
  const [stored, ...others] = await readClusters(values, context);
  if (others.length > 0) throw new ExitError("The stack has several clusters. Choose one with --cluster.", EXIT.usage);
  const command = stored!.cluster?.outputs.timeouts.command ?? "15m";
  return [taskOf(context, { connect: "10s", retry: "30s", command }, slownessFor(stored!)), stored!];
}

/** A file or a scratch etcd with the cluster's keys must not outlast Ctrl-C. */
function onInterrupt(cleanUp: () => unknown): void {
  const end = async (): Promise<void> => {
    await Promise.allSettled([cleanUp()]);
    process.exit(EXIT.failed);
  };
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void end());
}

function checkIsFree(file: string): void {
  if (existsSync(file)) throw new ExitError(`${file} exists. Choose another --output.`, EXIT.usage);
  if (!existsSync(dirname(file)))
    throw new ExitError(`There is no folder ${dirname(file)}. Choose another --output.`, EXIT.usage);
}

const ARCHIVE_DIR = "cluster-backups";

/** The command runs in the project's folder, where `git add .` would take the cluster's keys along. */
function ignoredFolder(): string {
  mkdirSync(ARCHIVE_DIR, { recursive: true, mode: 0o700 });
  writeFileSync(join(ARCHIVE_DIR, ".gitignore"), "*\n");
  return ARCHIVE_DIR;
}

export const backup: Command = {
  purpose: "Take a backup now, and fetch it",
  help: `Usage: pulumi-kubeadm backup [options]

Has a control plane take a backup, as its timer would, and writes a copy here. The copy holds the cluster's keys.
It is encrypted if the cluster has backup.encryptTo, and only you can read it.

Options:
${STACK_HELP}
  -o, --output FILE    By default, in the folder ${ARCHIVE_DIR}, which Git ignores. A file that exists is refused

${STACK_NOTES}
It exits with 0 once the file is written, ${EXIT_CODES}`,

  async run(args, context) {
    const { values } = parseOptions({ args, options: { ...STACK_OPTIONS, output: { type: "string", short: "o" } } });
    if (values.output) checkIsFree(values.output);
    const { name, pieces } = await backUpNow(...(await oneCluster(values, context)));
    const file = values.output ?? join(ignoredFolder(), name);
    const draft = `${file}.${process.pid}.partial`;
    onInterrupt(() => rmSync(draft, { force: true }));
    try {
      await pipeline(pieces, createWriteStream(draft, { mode: 0o600, flags: "wx", flush: true }));
      checkIsFree(file);
      renameSync(draft, file);
    } finally {
      rmSync(draft, { force: true });
    }
    console.log(file);
    return EXIT.ok;
  },
};

function sourceOf(archive: string): Restore["from"] {
  if (archive.startsWith("s3:")) return { s3: archive.slice("s3:".length) };
  return archive.startsWith("/") && !existsSync(archive) ? { hostPath: archive } : { localPath: archive };
}

/** The provider's errors name the arguments of a restore. */
function inDrillsWords(error: Error): never {
  error.message = error.message
    .replaceAll("restore.from", "ARCHIVE")
    .replaceAll("restore.identity the text of", "--identity")
    .replaceAll("restore.identity", "--identity");
  throw error;
}

export const drill: Command = {
  purpose: "Prove that an archive restores, without touching the cluster",
  help: `Usage: pulumi-kubeadm drill [ARCHIVE] [options]

Restores an archive on a control plane, into an etcd that nothing can reach. An API server with only the archive's keys then
reads every Secret. Both end with the drill, and their data is deleted. \`status\` shows the last drill that passed.

ARCHIVE is a file here, a path on a control plane, s3:NAME or s3:latest. By default, it is the newest on the control planes.

Options:
${STACK_HELP}
  -i, --identity FILE  The age key that opens the archive. It stays on this machine

${STACK_NOTES}
It exits with 0 if the archive restores, ${EXIT_CODES}`,

  async run(args, context) {
    const options = { ...STACK_OPTIONS, identity: { type: "string", short: "i" } } as const;
    const { values, positionals } = parseOptions({ args, options, allowPositionals: true });
    if (positionals.length > 1) throw new ExitError("Give one archive.", EXIT.usage);
    const identity = values.identity && asUsage(() => readFileSync(values.identity!, "utf8"));
    const given = { from: positionals[0] ? sourceOf(positionals[0]) : undefined, identity };
    const found = await holdDrill(...(await oneCluster(values, context)), given, onInterrupt).catch(inDrillsWords);
    console.log(`${found.archive} restores.
It is of ${describeTime(found.takenAt)} and Kubernetes ${found.kubernetesVersion}, and has ${found.objects} objects. Its keys open all ${found.secrets} of its Secrets.`);
    return EXIT.ok;
  },
};
