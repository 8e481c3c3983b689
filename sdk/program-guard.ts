// Fails a program that ends before all its resources are registered, which Pulumi would treat as a success. The guard
// listens to process events, so there is one guard per process.
import { writeSync } from "node:fs";
import * as pulumi from "@pulumi/pulumi";
import * as sdkState from "@pulumi/pulumi/runtime/state";
import { programError } from "./program-error";

/**
 * After a failure or Ctrl-C, the engine turns registrations away, and the SDK leaves those resources waiting. The SDK's types
 * leave out the store in which it notes that.
 */
const hasEngineStopped = (): boolean =>
  (sdkState as { getStore?: () => { terminated?: boolean } }).getStore?.().terminated === true;

class ProgramGuard {
  /** Pulumi still deploys what a program declared before it threw, so the nodes it never reached would look removed. */
  hasThrown = false;
  private readonly unregistered = new Map<pulumi.Resource, () => string>();

  constructor() {
    // Listen only under Pulumi's own runner, which reports these errors itself. Elsewhere, a listener would swallow
    // them.
    if (process.env.PULUMI_NODEJS_MONITOR)
      for (const event of ["uncaughtException", "unhandledRejection"]) process.on(event, () => (this.hasThrown = true));
    // If a program ends while a resource is still waiting to register, Pulumi reports success and deletes that
    // resource.
    process.prependListener("beforeExit", (code) => {
      const reasons = new Set([...this.unregistered.values()].map((explain) => explain()).filter(Boolean));
      this.unregistered.clear();
      if (reasons.size > 0 && !code && !this.hasThrown && !hasEngineStopped())
        throw programError([...reasons].join("\n"));
    });
  }

  /**
   * Tells whether the running program has thrown, if it is an inline one of the Automation API. Its process goes on, and would wait
   * forever for a resource that is held back. The SDK's types leave out the stack's outputs, which fail with the program.
   */
  watchInlineProgram(): () => boolean {
    let hasFailed = false;
    const stack = pulumi.runtime.getStackResource() as { outputs?: { promise(): Promise<unknown> } } | undefined;
    if (!process.env.PULUMI_NODEJS_MONITOR) void stack?.outputs?.promise().catch(() => (hasFailed = true));
    return () => hasFailed;
  }

  /** After an error, Pulumi would first prepare every resource that has been declared, which takes long with thousands. */
  failAtOnce(message: string): never {
    if (!process.env.PULUMI_NODEJS_MONITOR) throw programError(message);
    writeSync(process.stderr.fd, `error: ${message}\n`);
    process.exit(1);
  }

  /** Fails the program, with what `explain` then says, if it ends before the resource has been registered. */
  mustRegister(resource: pulumi.Resource, explain: () => string): void {
    this.unregistered.set(resource, explain);
    resource.urn.apply(() => this.unregistered.delete(resource));
  }
}

export const programGuard = new ProgramGuard();

export const waitsForever = (label: string): string =>
  `${label} waits for something that waits for it. Look for a cycle through its arguments, parent and dependsOn.`;
