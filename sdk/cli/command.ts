// What the commands share: their shape, their exit codes, and the Task that they run in.
import { parseArgs, type ParseArgsConfig } from "node:util";
import { messageOf, RERUN } from "../../provider/errors";
import type { Secrets } from "../../provider/redaction";
import { Run, SYSTEM_CLOCK } from "../../provider/runtime/run";
import type { Task } from "../../provider/runtime/task";
import type { Transport } from "../../provider/ssh/transport";

export const EXIT = { ok: 0, failed: 1, usage: 2, noStack: 3 } as const;

/** Ends the command with a message, and with an exit code other than `failed`. */
export class ExitError extends Error {
  constructor(
    message: string,
    readonly code: number,
  ) {
    super(message);
  }
}

export interface Context {
  secrets: Secrets;
  /** Closed when the command ends. */
  transport: Transport;
}

export interface Command {
  /** For the list of commands. */
  purpose: string;
  help: string;
  /** Returns the exit code. */
  run(args: string[], context: Context): Promise<number>;
}

/** Whatever `read` throws is the user's wrong usage. */
export function asUsage<T>(read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw new ExitError(messageOf(error), EXIT.usage);
  }
}

export const parseOptions = <Config extends ParseArgsConfig>(config: Config): ReturnType<typeof parseArgs<Config>> =>
  asUsage(() => parseArgs(config));

/** Masks secrets. The provider's errors end by asking for another `pulumi up`, which is not what failed here. */
export const presentable = (secrets: Secrets, text: string): string =>
  secrets.redact(text).replaceAll(RERUN, "then try again.");

export function taskOf({ secrets, transport }: Context, timeouts: Task["timeouts"], slowness = 1): Task {
  const run = new Run({ transport, secrets, clock: SYSTEM_CLOCK, signal: new AbortController().signal });
  const silently = (): Promise<void> => Promise.resolve();
  return { run, timeouts, slowness, hasChanged: false, report: silently, reportStep: silently, warn: silently };
}

/** Columns as wide as their widest cell. */
export function table(rows: string[][]): string[] {
  const widths = (rows[0] ?? []).map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0)));
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column]!))
      .join("  ")
      .trimEnd(),
  );
}

export const asPresentableJson = (secrets: Secrets, report: object): string =>
  JSON.stringify(
    report,
    (_key, value: unknown) => (typeof value === "string" ? presentable(secrets, value) : value),
    2,
  );
