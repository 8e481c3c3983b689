// The entry point of the provider's process, which serves all resources of one run.
import type { dynamic } from "@pulumi/pulumi";
import { GrpcEngine } from "./pulumi/engine";
import { Secrets } from "./redaction";
import { providersOf } from "./resources/providers";
import { Run, SYSTEM_CLOCK } from "./runtime/run";
import { SshTransport } from "./ssh/ssh-transport";
import type { Kind } from "./stored/state";

/** How long the connections get to close, which frees the hosts' locks at once. */
const CLOSING_MS = 500;

const secrets = new Secrets();
const cancellation = new AbortController();
const run = new Run({
  transport: new SshTransport(secrets),
  secrets,
  clock: SYSTEM_CLOCK,
  signal: cancellation.signal,
});

/** Killing the Pulumi CLI leaves this process running. Stop, so that it cannot change hosts while the next run does. */
function stop(): void {
  cancellation.abort();
  void run.transport.close();
  setTimeout(() => process.exit(1), CLOSING_MS);
}

const providers = providersOf(run, new GrpcEngine(process.argv.at(-1) ?? "", stop));

/** The provider stub in every stack's state calls this function, so its name and the kinds can never change. */
export const providerFor = (kind: Kind): dynamic.ResourceProvider => providers[kind];
