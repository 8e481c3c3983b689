// Reads a stack's clusters through the Pulumi CLI, which knows its backend and decrypts its secrets.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { slownessOf } from "../../provider/config/settings";
import type { StoredCluster } from "../../provider/config/stored-cluster";
import { messageOf } from "../../provider/errors";
import { exportSchema, storedClusters } from "../../provider/resources/stored-clusters";
import type { Task } from "../../provider/runtime/task";
import { OnlookerTransport } from "../../provider/ssh/onlooker";
import { parseJson } from "../../provider/stored/json";
import { type Context, EXIT, ExitError, taskOf } from "./command";

export const STACK_OPTIONS = { stack: { type: "string", short: "s" }, cluster: { type: "string" } } as const;

export const STACK_HELP = `  -s, --stack NAME     By default, the stack that is selected
      --cluster NAME   One Cluster of the stack`;

export const STACK_NOTES = "Run it in the Pulumi project's folder, with the environment that `pulumi up` needs.";

const EXPORT_MS = 120_000;
const MOST_BYTES = 500 * 2 ** 20;

async function exported(stack: string | undefined): Promise<string> {
  const args = ["stack", "export", "--show-secrets", "--non-interactive", ...(stack ? [`--stack=${stack}`] : [])];
  const env = { ...process.env, PULUMI_SKIP_UPDATE_CHECK: "true" };
  try {
    return (await promisify(execFile)("pulumi", args, { env, maxBuffer: MOST_BYTES, timeout: EXPORT_MS })).stdout;
  } catch (error) {
    const { code, killed, stderr } = error as { code?: unknown; killed?: boolean; stderr?: string };
    const late = killed ? `Pulumi did not answer within ${EXPORT_MS / 1000} s. Check its backend.` : undefined;
    const cause =
      code === "ENOENT" ? "`pulumi` is not on PATH. Install it." : (late ?? stderr?.trim() ?? messageOf(error));
    throw new ExitError(`Cannot read the stack: ${cause}\n${STACK_NOTES}`, EXIT.noStack);
  }
}

/** At least one. */
export async function readClusters(
  { stack, cluster }: { stack?: string; cluster?: string },
  { secrets }: Context,
): Promise<StoredCluster[]> {
  const state = parseJson(exportSchema, await exported(stack));
  if (!state)
    throw new ExitError("Cannot understand what `pulumi stack export` prints. Upgrade pulumi-kubeadm.", EXIT.noStack);
  const all = storedClusters(state, secrets);
  const chosen = all.filter(({ name }) => cluster === undefined || name === cluster);
  if (chosen.length > 0) return chosen;
  if (all.length === 0)
    throw new ExitError("The stack has no cluster. Run `pulumi up`, or choose another with --stack.", EXIT.noStack);
  throw new ExitError(
    `The stack has no cluster "${cluster}". Choose one of: ${all.map(({ name }) => name).join(", ")}.`,
    EXIT.usage,
  );
}

export const slownessFor = ({ cluster }: StoredCluster): number => (cluster ? slownessOf(cluster.outputs.timeouts) : 1);

/** A Task that tries each machine once, and takes no lock. */
export const onlookerTask = (context: Context, stored: StoredCluster): Task =>
  taskOf(
    { ...context, transport: new OnlookerTransport(context.transport) },
    { connect: "1s", retry: "1s", command: "1m" },
    slownessFor(stored),
  );
