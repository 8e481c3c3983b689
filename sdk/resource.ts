import * as pulumi from "@pulumi/pulumi";
import { type Bag, isBag, mapValues, omit, pick } from "../provider/config/values/objects";
import { PACKED } from "../provider/pulumi/packing";
import { IS_PREVIEW } from "../provider/pulumi/preview";
import { type Kind, providerStub, typeToken } from "../provider/stored/state";
import { laterValuesIn, secretPathsOf, toWire } from "./wire";

interface Wired {
  wire: unknown;
  secretPaths: Promise<string[][]>;
}

/** By the result of `clusterArguments`, which all nodes of a cluster share. */
const wiredClusters = new WeakMap<Bag, Wired>();

function wiredCluster(cluster: Bag): Wired {
  const known = wiredClusters.get(cluster);
  if (known) return known;
  const wire = mapValues(cluster, toWire);
  const later = Object.keys(wire).filter((key) => laterValuesIn(wire[key]).length > 0);
  const wired = {
    wire: { ...pick(wire, later), [PACKED]: JSON.stringify(omit(wire, later)) },
    secretPaths: secretPathsOf(wire, ["cluster"]),
  };
  wiredClusters.set(cluster, wired);
  return wired;
}

/**
 * `args` are the user's own. In `wiring`, an Output comes from another resource, a string is a constant, and `undefined`
 * declares an output.
 */
export function propertiesOf(
  kind: Kind,
  name: string,
  args: Bag,
  wiring: Bag,
  { parent }: pulumi.ResourceOptions,
): Bag {
  // The URN is passed through a promise, because an Output would add a dependency.
  const urn = new Promise((resolve) => pulumi.createUrn(name, typeToken(kind), parent).apply(resolve));
  const own = mapValues(omit(args, ["cluster"]), toWire);
  const cluster = isBag(args.cluster) ? wiredCluster(args.cluster) : undefined;
  const constants = Object.keys(wiring).filter((key) => typeof wiring[key] === "string");
  const packed = Promise.all([urn, secretPathsOf(own), cluster?.secretPaths ?? []]).then(([resourceUrn, ...paths]) =>
    JSON.stringify({
      ...pick(wiring, constants),
      name,
      resourceUrn,
      secretPaths: paths.flat().sort(),
      [IS_PREVIEW]: pulumi.runtime.isDryRun(),
    }),
  );
  return {
    ...own,
    ...(cluster && { cluster: cluster.wire }),
    ...omit(wiring, constants),
    [PACKED]: packed,
    __provider: providerStub(kind),
  };
}

/**
 * Pulumi's constructor formats four stack traces for each property, to debug leaked promises, which is half of a large
 * program's time. Call the result to switch traces on again.
 */
export function suspendStackTraces(): () => void {
  const before = pick(Error, ["stackTraceLimit", "prepareStackTrace"]);
  // One more trace, for the resource's place in the source, ignores the limit.
  Object.assign(Error, { stackTraceLimit: 0, prepareStackTrace: () => "" });
  return () => void Object.assign(Error, { prepareStackTrace: undefined }, before);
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

/**
 * Newer engines pass `retainOnDelete` from a parent to its children. On a Cluster it only says to let a destroyed cluster
 * go, and must not keep a child that leaves the program from being removed.
 */
export const ownRetention = (cluster: pulumi.Resource, opts: pulumi.ResourceOptions): pulumi.ResourceOptions =>
  opts.parent === cluster && opts.retainOnDelete === undefined ? { retainOnDelete: false } : {};
