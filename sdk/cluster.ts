import * as pulumi from "@pulumi/pulumi";
import { nodeArgumentsSentTo } from "../provider/config/arguments";
import { metricsAddonName, metricsManifest } from "../provider/config/metrics";
import { internalEndpoint, parseCluster } from "../provider/config/settings";
import { type Bag, isBag, omit, pick } from "../provider/config/values/objects";
import { hasUnknown, isUnknown } from "../provider/config/values/unknown";
import { typeToken } from "../provider/stored/state";
import { Addon } from "./addon";
import type { ClusterArgs } from "./args/cluster";
import { declareKubeconfig, settingsOf } from "./kubeconfig";
import { attachRegistry, type DeclaredNode, NodeRegistry } from "./node-registry";
import { programGuard, waitsForever } from "./program-guard";
import { Internal, propertiesOf } from "./resource";
import { isProtected, registeredResources } from "./resource-tree";
import { isLater, laterValuesIn, validate } from "./wire";

/** The Outputs that the Cluster would wait for only because of this control plane. It waits for every Host anyway. */
function addedDependencies({ args, poolArguments = { name: "" } }: DeclaredNode): unknown[] {
  return [args, poolArguments].flatMap((layer) => {
    const { hooks, ...others }: Bag = omit(pick(layer, nodeArgumentsSentTo("init")), nodeArgumentsSentTo("Host"));
    return laterValuesIn([others, isLater(hooks) ? hooks : beforeJoinOnly(hooks)]);
  });
}

const forInit = (layer: Bag): Bag => ({
  ...pick(layer, nodeArgumentsSentTo("init")),
  hooks: beforeJoinOnly(layer.hooks),
});

const initArguments = ({ name, args, poolArguments: pool }: DeclaredNode): Bag => ({
  ...forInit(args),
  ...(pool && { poolArguments: { ...forInit(pool), ...pick(pool, ["name", "poolClass"]) } }),
  name,
});

/** A later control plane's own Output may come from the Cluster, which would be a cycle. Such a node joins later instead. */
function firstControlPlaneOf(registry: NodeRegistry): Bag {
  const first = registry.controlPlaneAt(0);
  const awaited = addedDependencies(first);
  const peers = registry.controlPlanes
    .slice(1)
    .filter((node) => addedDependencies(node).every((value) => awaited.includes(value)));
  return {
    ...initArguments(first),
    hasWorkers: registry.workers.length > 0,
    peers: Object.fromEntries(peers.map(initArguments).entries()),
  };
}

/** The Cluster gets only `beforeJoin`. The other hooks may use the Cluster's own outputs, which would be a cycle. */
function beforeJoinOnly(hooks: unknown): unknown {
  const select = (all: unknown): Bag => (isBag(all) ? pick(all, ["beforeJoin"]) : {});
  return pulumi.Output.isInstance(hooks) || hooks instanceof Promise
    ? pulumi.output(hooks).apply(select)
    : select(hooks);
}

class Fleet extends Internal<object> {}

/**
 * A destroy that meets a protected resource spares only what that depends on. So while a node is paused, the Fleet depends
 * on all that may be built on the cluster. Other Fleets are left out, since two would wait for each other. In a protected
 * cluster, it depends on the Addons and users.
 */
function sparedByDestroy(
  cluster: Cluster,
  registry: NodeRegistry,
  kubeconfig: pulumi.Resource,
): pulumi.Output<pulumi.Resource[]> {
  if (registry.hasPausedNode) return registeredResources((one) => !(one instanceof Fleet));
  return pulumi.output<pulumi.Resource[]>([kubeconfig, ...(isProtected(cluster) ? registry.afterNodes : [])]);
}

/** Called once the Kubeconfig is registered, so that the Fleet also sees nodes that were declared after an `await`. */
function declareFleet(cluster: Cluster, registry: NodeRegistry, dependsOn: pulumi.Resource[]): void {
  const members = registry.members.map(({ name, machine, role, pool, isPaused, outputs }) => ({
    ...{ name, role, pool, isPaused },
    hostId: machine.hostId,
    nodeName: machine.identity.nodeName,
    isChecked: outputs.isChecked,
  }));
  const fleet = new Fleet(
    "Fleet",
    registry.name,
    { cluster: registry.clusterArguments("Fleet") },
    {
      clusterId: cluster.id,
      controlPlanes: registry.controlPlaneMachines(),
      members,
      tokens: registry.members.map(({ machine }) => machine.identity.token),
      hasNetwork: !!registry.network,
      ...(registry.opensFirewalls && {
        firewalls: registry.members.map(({ machine }) => machine),
      }),
      addresses: Object.fromEntries(registry.members.map(({ name, machine }) => [name, machine.address])),
      retained: registry.members.filter(({ isRetained }) => isRetained).map(({ name }) => name),
      dependents: registry.dependents.toSorted((a, b) => a.name.localeCompare(b.name, "en")),
      pools: registry.pools.map((pool) => pick(pool, ["name", "poolClass", "paused"])),
    },
    // Only `protect` fails a destroy's preview.
    { parent: cluster, protect: registry.hasPausedNode || isProtected(cluster), retainOnDelete: false, dependsOn },
  );
  registry.hasFleet = true;
  programGuard.mustRegister(fleet, () => "");
}

function declareMetricsServer(cluster: Cluster, registry: NodeRegistry): void {
  const { settings } = registry.known;
  const { install, rotate } = settings;
  const manifest =
    isUnknown(install) || hasUnknown([install.imageRepository, rotate])
      ? settingsOf(registry, ["clusterClass", "install", "rotate"]).apply(metricsManifest)
      : metricsManifest(settings);
  new Addon(metricsAddonName(registry.name), { cluster, manifests: [manifest] }, { parent: cluster, protect: false });
}

/**
 * A Kubernetes cluster. It needs at least one {@link ControlPlaneNode}. Its `id` is the hash of its first CA, and it is
 * never replaced: a change that would need that fails the preview.
 *
 * @example
 * ```ts
 * new Cluster("prod", { version: "1.37.2", ssh, endpoint: { virtualIp: "192.0.2.10" }, profile: "cis" });
 * ```
 */
export class Cluster extends pulumi.CustomResource {
  /** An administrator's kubeconfig, as secret YAML. It is ready once the nodes and the {@link CniConfig} are. */
  readonly kubeconfig: pulumi.Output<string>;
  /**
   * For `new kubernetes.Provider(name, cluster.providerArgs)`. With the kubeconfig alone, that provider takes a new CA or
   * endpoint for a new cluster, and deletes all its resources.
   */
  readonly providerArgs: { kubeconfig: pulumi.Output<string>; clusterIdentifier: pulumi.Output<string> };
  /** The address at which nodes reach the API. A network plugin that replaces kube-proxy needs it. */
  readonly internalEndpoint: pulumi.Output<{ host: string; port: number }>;
  /** When the cluster's CA expires, as an ISO date. */
  declare readonly caExpiresAt: pulumi.Output<string>;
  /** When the kubeconfig's certificate expires, as an ISO date. `pulumi up` renews it before then. */
  readonly kubeconfigExpiresAt: pulumi.Output<string>;

  constructor(name: string, args: ClusterArgs, opts: pulumi.CustomResourceOptions = {}) {
    const registry = new NodeRegistry(
      name,
      { ...args },
      opts,
      validate(args, (known) => parseCluster(name, known)),
    );
    const controlPlanes = registry.controlPlaneMachines();
    const pausedNodes = registry.after(() =>
      Object.fromEntries(registry.controlPlanes.map((one) => [one.name, one.isPaused])),
    );
    const workerNames = registry.after(() => registry.workers.map((worker) => worker.name));
    const hasInlineFailed = programGuard.watchInlineProgram();
    const ofOthers = {
      hasProgramThrown: registry.after(() => hasInlineFailed() || undefined),
      addonObjects: registry.after(() => JSON.stringify(registry.addonObjects)),
      unseenAddons: registry.after(() => registry.unseenAddons),
      unpinnedProviders: registry.after(() => registry.unpinnedProviders),
    };
    super(
      typeToken("Cluster"),
      name,
      propertiesOf(
        "Cluster",
        name,
        { ...args, founder: registry.after(() => firstControlPlaneOf(registry)) },
        {
          controlPlanes,
          pausedNodes,
          workerNames,
          ...ofOthers,
          caExpiresAt: undefined,
          foundedAt: undefined,
          members: undefined,
        },
        opts,
      ),
      opts,
    );
    attachRegistry(this, registry);
    programGuard.mustRegister(this, () =>
      registry.controlPlanes.length > 0
        ? waitsForever(`Cluster "${name}"`)
        : `Cluster "${name}" has no control plane. Add a ControlPlaneNode.`,
    );

    const { resource, kubeconfig, expiresAt } = declareKubeconfig(this, registry);
    // The Fleet sums up a preview and looks for stray users, and so must come after the Addons and users.
    resource.urn
      .apply(() => pulumi.all(registry.afterNodes.map(({ urn }) => urn)))
      .apply(() => sparedByDestroy(this, registry, resource))
      .apply((dependsOn) => programGuard.hasThrown || hasInlineFailed() || declareFleet(this, registry, dependsOn));
    [this.kubeconfig, this.kubeconfigExpiresAt] = [kubeconfig, expiresAt];
    this.providerArgs = { kubeconfig, clusterIdentifier: this.id };
    if (registry.known.settings.metrics === true) declareMetricsServer(this, registry);
    this.internalEndpoint = settingsOf(registry, ["endpoint", "apiPort"]).apply(({ endpoint }) =>
      internalEndpoint(endpoint),
    );
  }
}
