import * as pulumi from "@pulumi/pulumi";
import { omit } from "../provider/config/objects";
import { cniSettings } from "../provider/config/settings";
import type { CniConfigArgs } from "./args/cni";
import { programError } from "./program-error";
import { mustRegister, propertiesOf, typeToken, waitsForever } from "./resource";
import { rosterOf } from "./roster";
import { validate } from "./wire";

/**
 * The pod network. It is done when every node is Ready and DNS runs, and it follows nodes as they come and go.
 * Leave it out to install a network yourself, through the cluster's kubeconfig.
 */
export class CniConfig extends pulumi.CustomResource {
  constructor(name: string, args: CniConfigArgs, opts: pulumi.CustomResourceOptions = {}) {
    const owner = `CniConfig "${name}"`;
    const roster = rosterOf(args?.cluster, owner);
    const own = omit(args, ["cluster"]);
    validate(own, (known) => cniSettings(name, known));
    if (roster.network)
      throw programError(`${owner} is the second for "${roster.name}". A cluster has one pod network: remove one.`);
    // The nodes are an input, since dependsOn alone would order this resource but never call it.
    const nodes = roster
      .allMembers()
      .then((members) =>
        members.map(({ machine, uid, role }) => ({ ...machine, uid, isControlPlane: role === "controlPlane" })),
      );
    super(
      typeToken("CniConfig"),
      name,
      propertiesOf(
        "CniConfig",
        name,
        { ...own, cluster: roster.clusterArguments("networking", "kubeProxy") },
        { clusterId: args.cluster.id, nodes },
        opts,
      ),
      pulumi.mergeOptions(opts, { deletedWith: args.cluster }),
    );
    roster.network = this;
    mustRegister(this, () => (roster.controlPlanes.length > 0 ? waitsForever(owner) : ""));
  }
}
