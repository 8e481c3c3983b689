// A Pulumi project in a temporary folder, on a local backend, driven through the real CLI.
import { type ChildProcess, spawn } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathWithPulumi, pulumiSdk } from "../lab/engine";
import { attempt, exec, type Finished } from "../lab/exec";
import { CHECKOUT } from "../lab/settings";

const IMPORTS = `const pulumi = require("@pulumi/pulumi");
const { Cluster, ControlPlaneNode, WorkerNode, NodePool, CniConfig, ClusterReady, ClusterUser, Addon, loadClusterClass } = require("pulumi-kubeadm");
`;

export interface Step {
  op: string;
  kind: string;
  name: string;
  /** The plan on its row, in words. */
  plan: string[];
}

export interface StoredResource {
  urn: string;
  type: string;
  id: string;
  protect?: boolean;
  retainOnDelete?: boolean;
  inputs: Record<string, unknown>;
  outputs: Record<string, unknown>;
}

export interface Running {
  child: ChildProcess;
  finished: Promise<Finished>;
  /** Resolves when the output so far matches, and fails if the run ends first. */
  printed(pattern: RegExp): Promise<void>;
  /** Kills the CLI and its plugins, and waits until they are gone. */
  kill(): Promise<void>;
  /** Stops them all, or lets them go on. */
  signal(name: "STOP" | "CONT"): Promise<unknown>;
}

export async function pulumiEnvironment(dir: string): Promise<NodeJS.ProcessEnv> {
  mkdirSync(join(dir, "state"), { recursive: true });
  return {
    ...process.env,
    PATH: await pathWithPulumi(),
    PULUMI_HOME: join(dir, "home"),
    PULUMI_BACKEND_URL: `file://${join(dir, "state")}`,
    PULUMI_CONFIG_PASSPHRASE: "lab",
    PULUMI_SKIP_UPDATE_CHECK: "true",
    // For --event-log.
    PULUMI_DEBUG_COMMANDS: "true",
    SSH_AUTH_SOCK: undefined,
    NODE_OPTIONS: undefined,
  };
}

/** The checkout's build is copied, since through a link it would load the checkout's Pulumi SDK beside the program's. */
async function installCheckout(dir: string): Promise<void> {
  const [own, installed] = [join(CHECKOUT, "node_modules"), join(dir, "node_modules")];
  for (const part of ["dist", "package.json"])
    cpSync(join(CHECKOUT, part), join(installed, "pulumi-kubeadm", part), { recursive: true });
  mkdirSync(join(installed, "@pulumi"));
  symlinkSync(await pulumiSdk(), join(installed, "@pulumi/pulumi"));
  const providers = readdirSync(join(own, "@pulumi")).filter((name) => name !== "pulumi");
  const others = readdirSync(own).filter((name) => !/^(@pulumi$|\.)/.test(name));
  for (const name of [...others, ...providers.map((one) => `@pulumi/${one}`)])
    symlinkSync(join(own, name), join(installed, name));
}

export class Stack {
  private constructor(
    readonly dir: string,
    readonly env: NodeJS.ProcessEnv,
  ) {}

  static async create(name = "test", install = installCheckout): Promise<Stack> {
    const dir = mkdtempSync(join(tmpdir(), "pulumi-kubeadm-"));
    writeFileSync(
      join(dir, "Pulumi.yaml"),
      "name: test\nmain: index.js\nruntime:\n  name: nodejs\n  options:\n    typescript: false\n",
    );
    writeFileSync(join(dir, "package.json"), "{}");
    await install(dir);
    const stack = new Stack(dir, await pulumiEnvironment(dir));
    await stack.run("stack", "init", name);
    return stack;
  }

  /** JavaScript that may use `pulumi` and what the package exports. */
  write(program: string): this {
    writeFileSync(join(this.dir, "index.js"), IMPORTS + program);
    return this;
  }

  /** As a session leader: each plugin gets a process group of its own, so only the session id names them all. */
  start(...args: string[]): Running {
    const child = spawn("pulumi", ["--non-interactive", "--color=never", ...args], {
      cwd: this.dir,
      env: this.env,
      detached: true,
      stdio: ["ignore", "pipe", "pipe"],
    });
    let [stdout, output] = ["", ""];
    const collect = (chunk: Buffer) => {
      output += chunk.toString();
      if (process.env.LAB_VERBOSE && ["up", "destroy", "refresh"].includes(args[0]!)) process.stderr.write(chunk);
    };
    child.stdout.on("data", collect).on("data", (chunk: Buffer) => (stdout += chunk.toString()));
    child.stderr.on("data", collect);
    const finished = new Promise<Finished>((resolve, reject) =>
      child.on("error", reject).on("close", (code) => resolve({ code, stdout, output })),
    );
    const printed = (pattern: RegExp) =>
      new Promise<void>((resolve, reject) => {
        const look = () => pattern.test(output) && resolve();
        child.stdout.on("data", look);
        look();
        void finished.then(() => reject(new Error(`The run ended before it printed ${pattern}:\n${output}`)));
      });
    const kill = async () => {
      await exec(["pkill", "-KILL", "--session", String(child.pid)]);
      await finished;
    };
    const signal = (name: string) => exec(["pkill", `-${name}`, "--session", String(child.pid)]);
    return { child, finished, printed, kill, signal };
  }

  async run(...args: string[]): Promise<Finished> {
    const result = await this.start(...args).finished;
    if (result.code !== 0)
      throw new Error(`pulumi ${args.join(" ")} failed:\n${result.output.split("Diagnostics:").at(-1)}`);
    return result;
  }

  /** The output of a command that must fail. */
  async failure(...args: string[]): Promise<string> {
    const { code, output } = await this.start(...args).finished;
    if (code === 0) throw new Error(`pulumi ${args.join(" ")} should have failed:\n${output}`);
    return output;
  }

  async up(...args: string[]): Promise<string> {
    return (await this.run(...UP, ...args)).output;
  }

  failedUp(...args: string[]): Promise<string> {
    return this.failure(...UP, ...args);
  }

  async destroy(...args: string[]): Promise<string> {
    return (await this.run(...DESTROY, ...args)).output;
  }

  /** The steps of a preview that would change something. */
  async preview(...args: string[]): Promise<Step[]> {
    const log = join(this.dir, "events.json");
    const { stdout } = await this.run("preview", "--json", "--event-log", log, ...args);
    const { steps = [] } = JSON.parse(stdout) as { steps?: { op: string; urn: string }[] };
    const plans = new Map(
      readFileSync(log, "utf8")
        .trim()
        .split("\n")
        .flatMap(
          (line) => (JSON.parse(line) as { diagnosticEvent?: { urn: string; message: string } }).diagnosticEvent ?? [],
        )
        .flatMap(({ urn, message }) => {
          const plan = /^plan for .+?: (.*)/.exec(message)?.[1];
          return plan ? [[urn, plan.split(" | ")] as const] : [];
        }),
    );
    return steps
      .filter(({ op, urn }) => !["same", "refresh"].includes(op) && urn.includes("kubeadm:"))
      .map(({ op, urn }) => ({
        op,
        kind: /(\w+)::[^:]+$/.exec(urn)![1]!,
        name: urn.split("::").at(-1)!,
        plan: plans.get(urn) ?? [],
      }));
  }

  /** The lines of each cluster's summary in a plain preview. */
  async summary(...args: string[]): Promise<string[]> {
    const { output } = await this.run("preview", ...args);
    const [, below = ""] = output.split("Diagnostics:");
    return (below.match(/Cluster "[^"]*"(: only settings| will change).*(\n {6}.*)*/g) ?? []).flatMap((text) =>
      text.replaceAll(/\n {8,}/g, " ").split(/\n */),
    );
  }

  /** Such as "update WorkerNode w-1", sorted. */
  async changes(...args: string[]): Promise<string[]> {
    return (await this.preview(...args)).map(({ op, kind, name }) => `${op} ${kind} ${name}`).sort();
  }

  async outputs<T = Record<string, string>>(): Promise<T> {
    return JSON.parse((await this.run("stack", "output", "--json", "--show-secrets")).stdout) as T;
  }

  async exported(): Promise<string> {
    return (await this.run("stack", "export")).stdout;
  }

  async resources(): Promise<StoredResource[]> {
    const { deployment } = JSON.parse(await this.exported()) as { deployment: { resources?: StoredResource[] } };
    return (deployment.resources ?? []).filter(({ type }) => type.includes("kubeadm:"));
  }

  async urnOf(kind: string, name: string): Promise<string> {
    return (await this.resources()).find(({ urn }) => urn.endsWith(`:${kind}::${name}`))!.urn;
  }

  /** Puts back a state that `exported` gave. */
  async import(state: string): Promise<void> {
    writeFileSync(join(this.dir, "import.json"), state);
    await this.run("stack", "import", "--force", "--file", "import.json");
  }

  /** Frees the lock of a killed run. */
  async cancel(): Promise<void> {
    await attempt(["pulumi", "cancel", "--yes"], { cwd: this.dir, env: this.env });
  }

  read(file: string): string {
    return readFileSync(join(this.dir, file), "utf8");
  }

  remove(): void {
    rmSync(this.dir, { recursive: true, force: true });
  }
}

export const UP = ["up", "--yes", "--skip-preview"];
export const DESTROY = ["destroy", "--yes", "--skip-preview"];
