import { spawn, type SpawnOptions } from "node:child_process";

export interface Finished {
  code: number | null;
  stdout: string;
  /** Both streams, in the order they came. */
  output: string;
}
export type ExecOptions = SpawnOptions & { input?: string };

export function attempt(argv: string[], { input, ...options }: ExecOptions = {}): Promise<Finished> {
  return new Promise((resolve, reject) => {
    const child = spawn(argv[0]!, argv.slice(1), options);
    let stdout = "";
    let output = "";
    child.stdout?.on("data", (chunk: Buffer) => {
      stdout += chunk.toString();
      output += chunk.toString();
    });
    child.stderr?.on("data", (chunk: Buffer) => (output += chunk.toString()));
    child.stdin?.on("error", () => undefined).end(input);
    child.on("error", reject).on("close", (code) => resolve({ code, stdout, output }));
  });
}

export async function exec(argv: string[], options?: ExecOptions): Promise<string> {
  const { code, stdout, output } = await attempt(argv, options);
  if (code !== 0) throw new Error(`${argv.join(" ")} ended with ${code}:\n${options?.input ?? ""}\n${output}`);
  return stdout;
}

/** Runs a Bash script that stops at the first failure; `args` are its $1, $2 and so on. */
export const bash = (script: string, ...args: string[]): Promise<string> =>
  exec(["bash", "-euo", "pipefail", "-c", script, "bash", ...args]);

export const isOnPath = async (program: string): Promise<boolean> =>
  (await attempt(["sh", "-c", 'command -v "$0"', program])).code === 0;
