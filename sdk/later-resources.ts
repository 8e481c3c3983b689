// A destroy deletes what depends on a protected resource before it gets there, and newer engines then go on with the rest.
// They spare only what the protected resource depends on. So while a node is paused, the Fleet depends on all that may be
// built on the cluster.
import * as pulumi from "@pulumi/pulumi";
import { typeToken } from "../provider/stored/state";
import { nextTurn } from "./node-registry";

/** The resources that the program declares from now on. */
export class LaterResources {
  readonly all: pulumi.Resource[] = [];

  constructor() {
    if (!pulumi.runtime.getStackResource()) return;
    pulumi.runtime.registerStackTransformation(({ type, resource }) => {
      // Two clusters' Fleets would wait for each other.
      if (type !== typeToken("Fleet")) this.all.push(resource);
      return undefined;
    });
  }

  /** Settles once all are registered, with those that an `apply` on their outputs declares. */
  registered(): pulumi.Output<void> {
    const count = this.all.length;
    return pulumi
      .all(this.all.map(({ urn }) => urn))
      .apply(nextTurn)
      .apply(() => (this.all.length > count ? this.registered() : pulumi.output(undefined)));
  }
}
