// Fails a program that Pulumi would take for finished although it has left resources out.
// The guard listens to the process, so there is one for the process.
import type * as pulumi from "@pulumi/pulumi";
import { programError } from "./program-error";

class ProgramGuard {
  /** Pulumi goes on with what a program declared before it threw, so the nodes that it never got to would look removed. */
  hasThrown = false;
  private readonly unregistered = new Map<pulumi.Resource, () => string>();

  constructor() {
    // Only under Pulumi's own runner, which reports these itself. In another process, a listener would swallow them.
    if (process.env.PULUMI_NODEJS_MONITOR)
      for (const event of ["uncaughtException", "unhandledRejection"]) process.on(event, () => (this.hasThrown = true));
    // To Pulumi, a program that ends while a resource still waits has succeeded, and no longer wants that resource.
    process.prependListener("beforeExit", (code) => {
      const reasons = new Set([...this.unregistered.values()].map((explain) => explain()).filter(Boolean));
      this.unregistered.clear();
      if (reasons.size > 0 && !code && !this.hasThrown) throw programError([...reasons].join("\n"));
    });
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
