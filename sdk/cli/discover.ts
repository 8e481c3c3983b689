import { discover as discoverCluster } from "../../provider/operations/discover";
import { Remote } from "../../provider/runtime/remote";
import { type Command, EXIT, ExitError, parseOptions, taskOf } from "./command";
import { LOGIN_HELP, LOGIN_NOTES, LOGIN_OPTIONS, LOGIN_TIMEOUTS, targetOf } from "./login";
import { printProgram } from "./print-program";

export const discover: Command = {
  purpose: "Print a program that adopts a running cluster",
  help: `Usage: pulumi-kubeadm discover [options] [USER@]HOST[:PORT]

Reads a kubeadm cluster through one of its control planes, and prints a Pulumi program that adopts it.

Options:
${LOGIN_HELP}
  -n, --name NAME        The Cluster's name in the program; "main" by default

${LOGIN_NOTES}
It exits with 0 after printing the program, 1 if the cluster cannot be read, and 2 on wrong usage.`,

  async run(args, context) {
    const options = { ...LOGIN_OPTIONS, name: { type: "string", short: "n", default: "main" } } as const;
    const { values, positionals } = parseOptions({ args, options, allowPositionals: true });
    const [login, ...rest] = positionals;
    if (!login || rest.length > 0) throw new ExitError("Give one host.", EXIT.usage);
    const target = targetOf(login, values);
    const found = await discoverCluster(new Remote(taskOf(context, LOGIN_TIMEOUTS), "The host", target));
    process.stdout.write(printProgram(values.name, found, target.address, target.ssh));
    return EXIT.ok;
  },
};
