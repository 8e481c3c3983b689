import * as pulumi from "@pulumi/pulumi";
import { cniSettings } from "../provider/config/cni-settings";
import { type Bag, omit } from "../provider/config/values/objects";
import { typeToken } from "../provider/stored/state";
import type { ClusterReadyArgs, CniConfigArgs, CustomNetwork } from "./args/cni";
import { type DeclaredNode, networkMember, registryOf } from "./node-registry";
import { programError } from "./program-error";
import { programGuard, waitsForever } from "./program-guard";
import { ownRetention, propertiesOf } from "./resource";
import { validate, compressedManifests } from "./wire";

/** The CNI file goes to the provider as text, since the engine would sort an object's keys and drop its nulls. */
function cniFileOf(config: CustomNetwork["config"], { machine, outputs }: DeclaredNode): pulumi.Output<string> {
  return pulumi
    .all([machine.identity.nodeName, outputs.ranges])
    .apply(([name, podCidrs]) =>
      podCidrs.length === 0
        ? pulumi.output("")
        : pulumi.output(config({ name, podCidrs })).apply((file) => `${JSON.stringify(file ?? null, null, 2)}\n`),
    );
}

/**
 * The pod network. Creating it finishes when every node is Ready and cluster DNS runs, and it is updated as nodes are
 * added and removed. Leave it out to install a network yourself, through the cluster's kubeconfig.
 *
 * @example
 * ```ts
 * new CniConfig("pods", { cluster, plugin: "bridge" });
 * ```
 */
export class CniConfig extends pulumi.CustomResource {
  constructor(name: string, args: CniConfigArgs, opts: pulumi.CustomResourceOptions = {}) {
    const owner = `CniConfig "${name}"`;
    const registry = registryOf(args?.cluster, owner);
    const config = args.plugin === "custom" ? args.config : undefined;
    const own = omit<Bag, string>({ ...args }, args.plugin === "custom" ? ["cluster", "config"] : ["cluster"]);
    if (typeof args.plugin === "object") throw programError(`${owner}: plugin must be a plain string, not an Output.`);
    const { plugin } = validate(own, (known) => cniSettings(name, known, registry.known.settings));
    if (plugin === "custom" && typeof config !== "function")
      throw programError(`${owner}: config must be a function that returns each node's CNI configuration.`);
    if (registry.network)
      throw programError(`${owner} is the second for "${registry.name}". A cluster has one pod network: remove one.`);
    // The nodes are an input so that adding or removing a node updates this resource. dependsOn would only order it.
    const nodes = registry
      .allMembers("CniConfig")
      .then((members) =>
        members.map((member) => ({ ...networkMember(member), config: config && cniFileOf(config, member) })),
      );
    super(
      typeToken("CniConfig"),
      name,
      propertiesOf(
        "CniConfig",
        name,
        {
          ...own,
          ...(args.plugin === "manifest" && { manifests: compressedManifests(args.manifests) }),
          cluster: registry.clusterArguments("CniConfig"),
        },
        { clusterId: args.cluster.id, nodes, hasOwnRanges: registry.after(() => registry.hasOwnRanges) },
        opts,
      ),
      pulumi.mergeOptions(opts, { ...ownRetention(args.cluster, opts), deletedWith: args.cluster }),
    );
    registry.network = this;
    registry.noteDependencies(opts);
    registry.dependents.push({ kind: "CniConfig", name, isRetained: !!opts.retainOnDelete });
    programGuard.mustRegister(this, () => (registry.controlPlanes.length > 0 ? waitsForever(owner) : ""));
  }
}

/**
 * Waits until every node is Ready and cluster DNS runs, and later waits for each new node. Make it depend on the
 * network that you install through the kubeconfig, and make your workloads depend on it.
 */
export class ClusterReady extends pulumi.CustomResource {
  constructor(name: string, args: ClusterReadyArgs, opts: pulumi.CustomResourceOptions = {}) {
    const owner = `ClusterReady "${name}"`;
    const registry = registryOf(args?.cluster, owner);
    const stray = Object.keys(args).find((key) => key !== "cluster");
    if (stray)
      throw programError(
        `${owner} has an unknown key "${stray}". It takes only cluster; dependsOn goes in its options.`,
      );
    const nodes = registry.allMembers("ClusterReady").then((members) => members.map(networkMember));
    super(
      typeToken("ClusterReady"),
      name,
      propertiesOf(
        "ClusterReady",
        name,
        { cluster: registry.clusterArguments("ClusterReady") },
        { clusterId: args.cluster.id, nodes },
        opts,
      ),
      pulumi.mergeOptions(opts, {
        dependsOn: registry.afterThisTurn(() => (registry.network ? [registry.network] : [])),
      }),
    );
    registry.readiness ??= this;
    programGuard.mustRegister(this, () => (registry.controlPlanes.length > 0 ? waitsForever(owner) : ""));
  }
}
