import * as pulumi from "@pulumi/pulumi";
import { type Bag, mapValues } from "../provider/config/values/objects";
import { type Kind, providerStub, typeToken } from "../provider/stored/state";
import { secretPathsOf, toWire } from "./wire";

/** `args` are the user's own. `wiring` comes from other resources, and `undefined` in it declares an output. */
export function propertiesOf(
  kind: Kind,
  name: string,
  args: Bag,
  wiring: Bag,
  { parent }: pulumi.ResourceOptions,
): Bag {
  // The URN is passed as a promise, because an Output would add a dependency.
  const resourceUrn = new Promise((resolve) => pulumi.createUrn(name, typeToken(kind), parent).apply(resolve));
  const wire = mapValues(args, toWire);
  return { ...wire, ...wiring, name, resourceUrn, secretPaths: secretPathsOf(wire), __provider: providerStub(kind) };
}

/**
 * Pulumi's constructor formats four stack traces for each property, to debug leaked promises, which is half of a large
 * program's time. Call the result to switch traces on again.
 */
export function suspendStackTraces(): () => void {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 0;
  return () => void (Error.stackTraceLimit = limit);
}

export type OutputsOf<Values> = { [Key in keyof Values]: pulumi.Output<Values[Key]> };

/** Pulumi's constructor adds an Output to the resource for each of its properties, which the compiler cannot see. */
export const outputsOf = <Values>(resource: pulumi.Resource): OutputsOf<Values> =>
  resource as pulumi.Resource & OutputsOf<Values>;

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
    return outputsOf<Outputs>(this)[key];
  }
}
