import * as pulumi from "@pulumi/pulumi";
import type { Kind } from "../provider";
import type { Bag } from "../provider/config/values/objects";
import { programError } from "./program-error";
import { secretPathsOf, toWire } from "./wire";

/** Stored in every stack's state in place of serialized code, so that old state runs the newest release. It can never change. */
const providerStub = (kind: Kind): string =>
  `exports.handler = () => require("node:module").createRequire(process.cwd() + "/")` +
  `("pulumi-kubeadm/provider").providerFor(${JSON.stringify(kind)});`;

export const typeToken = (kind: Kind): string => `pulumi-nodejs:dynamic/kubeadm:${kind}`;

/** `args` are the user's own. `wiring` comes from other resources, and `undefined` in it declares an output. */
export function propertiesOf(
  kind: Kind,
  name: string,
  args: Bag,
  wiring: Bag,
  { parent }: pulumi.ResourceOptions,
): Bag {
  // As a promise, it brings no dependency with it.
  const resourceUrn = new Promise((resolve) => pulumi.createUrn(name, typeToken(kind), parent).apply(resolve));
  const wire = toWire(args) as Bag;
  return { ...wire, ...wiring, name, resourceUrn, secretPaths: secretPathsOf(wire), __provider: providerStub(kind) };
}

let hasThrown = false;
// Only under Pulumi's own runner, which reports these itself. In another process, a listener would swallow them.
if (process.env.PULUMI_NODEJS_MONITOR)
  for (const event of ["uncaughtException", "unhandledRejection"]) process.on(event, () => (hasThrown = true));

/** Pulumi goes on with what a program declared before it threw, so the nodes that it never got to would look removed. */
export const hasProgramThrown = (): boolean => hasThrown;

const unregistered = new Map<pulumi.Resource, () => string>();

// To Pulumi, a program that ends while a resource still waits has succeeded, and no longer wants that resource.
process.prependListener("beforeExit", (code) => {
  const reasons = new Set([...unregistered.values()].map((explain) => explain()).filter(Boolean));
  unregistered.clear();
  if (reasons.size > 0 && !code && !hasThrown) throw programError([...reasons].join("\n"));
});

/** Fails the program if it ends before the resource has been registered. */
export function mustRegister(resource: pulumi.Resource, explain: () => string): void {
  unregistered.set(resource, explain);
  resource.urn.apply(() => unregistered.delete(resource));
}

export const waitsForever = (label: string): string =>
  `${label} waits for something that waits for it. Look for a cycle through its arguments, parent and dependsOn.`;

/**
 * Pulumi's constructor formats four stack traces for each property, to debug leaked promises, which is half of a large
 * program's time. Call the result to switch traces on again.
 */
export function suspendStackTraces(): () => void {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 0;
  return () => void (Error.stackTraceLimit = limit);
}

/** A resource that users do not declare. */
export class Internal<Outputs> extends pulumi.CustomResource {
  constructor(kind: Kind, name: string, args: Bag, wiring: Bag, opts: pulumi.CustomResourceOptions) {
    const resume = suspendStackTraces();
    try {
      super(typeToken(kind), name, propertiesOf(kind, name, args, wiring, opts), opts);
    } finally {
      resume();
    }
  }

  output<K extends keyof Outputs & string>(key: K): pulumi.Output<Outputs[K]> {
    return (this as unknown as Record<K, pulumi.Output<Outputs[K]>>)[key];
  }
}
