import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";
import { ControlPlanes } from "../../provider/clients/control-planes";
import { renderKubeconfig } from "../../provider/config/render/kubeconfig";
import { messageOf } from "../../provider/errors";
import { LOOPBACK, openTunnel } from "../../provider/operations/tunnel";
import { sh } from "../../provider/scripts/script";
import { type Command, EXIT, ExitError, parseOptions, presentable, taskOf } from "./command";
import { readClusters, slownessFor, STACK_HELP, STACK_NOTES, STACK_OPTIONS } from "./stack";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;
/** As a shell has them. */
const [NOT_FOUND, KILLED] = [127, 128];
/** Every API server's certificate has this name, and few have the loopback's. */
const SERVER_NAME = "kubernetes";

async function runWith(kubeconfig: string, program: string, args: string[]): Promise<number> {
  const child = spawn(program, args, { stdio: "inherit", env: { ...process.env, KUBECONFIG: kubeconfig } });
  // A terminal sends Ctrl-C to the command too.
  for (const signal of SIGNALS)
    process.on(signal, () => (signal === "SIGINT" && process.stdin.isTTY) || child.kill(signal));
  const [code, signal] = (await once(child, "exit").catch((error: unknown) => {
    throw new ExitError(`Cannot run ${program}: ${messageOf(error)}. Check that it is on PATH.`, NOT_FOUND);
  })) as [number | null, NodeJS.Signals];
  return code ?? KILLED + constants.signals[signal];
}

async function serveUntilSignal(kubeconfig: string, server: string): Promise<number> {
  const ended = Promise.race(SIGNALS.map((signal) => once(process, signal)));
  console.error(`The API is at ${server} until you press Ctrl-C. In another terminal:`);
  console.log(`export KUBECONFIG=${sh`${kubeconfig}`.text}`);
  await ended;
  return EXIT.ok;
}

export const tunnel: Command = {
  purpose: "Reach the API over the cluster's SSH path",
  help: `Usage: pulumi-kubeadm tunnel [options] [-- COMMAND...]

Serves the API on ${LOOPBACK}, through SSH to a control plane that is ready, and through its bastions.
It runs COMMAND with KUBECONFIG set to the administrator's, as in: pulumi-kubeadm tunnel -- kubectl get nodes
With no command, it prints that setting, and serves until Ctrl-C. The kubeconfig is deleted when it ends.

Options:
${STACK_HELP}
      --port PORT      By default, a free one

${STACK_NOTES}
It exits with the command's code. Before that: 1 if it cannot reach the API, 2 on wrong usage, and 3 if it cannot read the stack.`,

  async run(args, context) {
    const end = args.includes("--") ? args.indexOf("--") : args.length;
    const { values, positionals } = parseOptions({
      args: args.slice(0, end),
      options: { ...STACK_OPTIONS, port: { type: "string", default: "0" } },
      allowPositionals: true,
    });
    if (positionals.length > 0)
      throw new ExitError(`Put -- before the command: tunnel -- ${positionals.join(" ")}`, EXIT.usage);
    if (!/^\d+$/.test(values.port) || Number(values.port) > 65535)
      throw new ExitError("--port takes a number up to 65535.", EXIT.usage);
    const clusters = await readClusters(values, context);
    const [stored] = clusters;
    if (!stored || clusters.length > 1)
      throw new ExitError(
        `Choose a cluster with --cluster: ${clusters.map(({ name }) => name).join(", ")}.`,
        EXIT.usage,
      );
    if (!stored.cluster || !stored.kubeconfig)
      throw new Error(`Cluster "${stored.name}" has no kubeconfig yet. Run \`pulumi up\` until it succeeds.`);
    const { ssh, controlPlanes } = stored.cluster.outputs;
    const task = taskOf(context, { connect: "5s", retry: "5s", command: "1m" }, slownessFor(stored));
    task.warn = (text) => Promise.resolve(console.error(presentable(context.secrets, text)));
    const opened = await openTunnel(new ControlPlanes({ task, ssh }, stored.name, controlPlanes), Number(values.port));
    const dir = mkdtempSync(join(tmpdir(), "pulumi-kubeadm-tunnel-"));
    try {
      const [file, server] = [join(dir, "kubeconfig"), `https://${LOOPBACK}:${opened.port}`];
      writeFileSync(
        file,
        renderKubeconfig(stored.name, server, undefined, stored.kubeconfig.credential, undefined, SERVER_NAME),
        { mode: 0o600 },
      );
      const [program, ...rest] = args.slice(end + 1);
      return await (program ? runWith(file, program, rest) : serveUntilSignal(file, server));
    } finally {
      opened.close();
      rmSync(dir, { recursive: true, force: true });
    }
  },
};
