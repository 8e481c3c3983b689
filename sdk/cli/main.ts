#!/usr/bin/env node
import { setTimeout } from "node:timers/promises";
import { messageOf } from "../../provider/errors";
import { Secrets } from "../../provider/redaction";
import { SshTransport } from "../../provider/ssh/ssh-transport";
import { backup, drill } from "./backup";
import { check } from "./check";
import { type Command, type Context, EXIT, ExitError, presentable, table } from "./command";
import { discover } from "./discover";
import { status } from "./status";
import { support } from "./support";
import { tunnel } from "./tunnel";
import { packageVersion } from "./version";

const COMMANDS = new Map<string, Command>(Object.entries({ status, check, backup, drill, tunnel, support, discover }));

const HELP = `Usage: pulumi-kubeadm COMMAND [options]

${table([...COMMANDS].map(([name, { purpose }]) => [`  ${name}`, purpose])).join("\n")}

No command changes a cluster. Each has --help, which lists its options and exit codes. --version prints the version.`;

/** How long the connections get to close. One to a machine that hangs would keep the process alive. */
const CLOSING_MS = 300;

async function dispatch(args: string[], context: Context): Promise<number> {
  const own = args.slice(0, args.includes("--") ? args.indexOf("--") : undefined);
  // Options may come before the command's name.
  const index = own.findIndex(
    (word, at) =>
      COMMANDS.has(word) && !/^(-[ipJFnso]|--(name|stack|cluster|output|identity))$/.test(own[at - 1] ?? ""),
  );
  const command = COMMANDS.get(own[index] ?? "");
  if (!command && own.includes("--version")) console.log(packageVersion());
  else if (own[0] === "help" || own.includes("--help") || own.includes("-h")) console.log(command?.help ?? HELP);
  else if (command) return command.run(args.toSpliced(index, 1), context);
  else
    throw new ExitError(
      `${own[0] ? `There is no command "${own[0]}". ` : ""}Give one of: ${[...COMMANDS.keys()].join(", ")}.`,
      EXIT.usage,
    );
  return EXIT.ok;
}

async function main(): Promise<void> {
  const secrets = new Secrets();
  const transport = new SshTransport(secrets);
  // A reader such as `head` may go away early.
  process.stdout.on("error", () => undefined);
  const code = await dispatch(process.argv.slice(2), { secrets, transport }).catch((error: unknown) => {
    const failure = error instanceof ExitError ? error.code : EXIT.failed;
    console.error(
      presentable(secrets, messageOf(error)) + (failure === EXIT.usage ? "\nSee `pulumi-kubeadm --help`." : ""),
    );
    return failure;
  });
  await Promise.race([transport.close(), setTimeout(CLOSING_MS)]);
  process.stdout.write("", () => process.exit(code));
}

void main();
