import * as pulumi from "@pulumi/pulumi";
import { emulatedRelease, isEmulating, unknownPatchRefusal } from "../provider/config/emulation";
import { type PoolArguments, poolSettings, WORKER_ONLY } from "../provider/config/node-settings";
import { oneOf } from "../provider/config/schema/builders";
import { InvalidInput, parse } from "../provider/config/schema/parse";
import { integer } from "../provider/config/schema/values";
import { type ParsedCluster, parsePartOfCluster, type Role } from "../provider/config/settings";
import { MOST_NODES } from "../provider/config/values/limits";
import { type Bag, isBag, omit, pick } from "../provider/config/values/objects";
import { hasUnknown, isUnknown, UNKNOWN } from "../provider/config/values/unknown";
import type { ObservedBy } from "../provider/stored/state";
import type { MachinePool, NamedPool, NodePoolArgs, PoolNode } from "./args/pool";
import { machineSpecOf } from "./machine-spec";
import { ControlPlaneNode, poolOf, WorkerNode } from "./node";
import { type NodeRegistry, registryOf } from "./node-registry";
import { programError } from "./program-error";
import { programGuard, waitsForever } from "./program-guard";
import { Internal, ownRetention } from "./resource";
import { isLater, validate } from "./wire";

/** Only the provider knows which patch release a cluster runs. */
function kubeletVersion(cluster: ParsedCluster, pool: PoolArguments): string {
  const { settings } = cluster;
  if (!isEmulating(settings)) return poolSettings(cluster, pool).version;
  const stays = hasUnknown([settings.version, settings.emulate]) ? UNKNOWN : emulatedRelease(settings, []);
  const { version } = poolSettings({ ...cluster, settings: { ...settings, version: stays ?? "" } }, pool);
  if (version) return version;
  throw new InvalidInput([
    `NodePool "${pool.name}": its machine function reads version, so ${unknownPatchRefusal(settings.emulate!)}`,
  ]);
}

/** The pool's kubelet version: a plain string, unless it comes from an Output. */
function versionOf(registry: NodeRegistry, role: Role, own: PoolArguments): pulumi.Input<string> {
  // A control plane's kubelet follows the cluster, whatever nodeDefaults says.
  const pool = role === "worker" ? own : { ...own, version: null };
  const version = validate(pool, (known) => kubeletVersion(registry.known, known));
  if (!isUnknown(version)) return version;
  const given = {
    cluster: registry.clusterArguments("NodePool"),
    pool: pick(pool, ["name", "poolClass", "version"]),
  };
  return pulumi
    .output(given)
    .apply((resolved) =>
      validate(resolved, ({ cluster, pool: own }) =>
        kubeletVersion(parsePartOfCluster(registry.name, omit(cluster, ["name"])), own),
      ),
    );
}

/** Each node's name and arguments. */
function slotsOf(
  registry: NodeRegistry,
  role: Role,
  pool: PoolArguments,
  { nodes, replicas, machine, zones }: Partial<NamedPool & MachinePool>,
): [string, PoolNode][] {
  const owner = `NodePool "${pool.name}"`;
  validate(pool, (known) => poolSettings(registry.known, known));
  if (zones !== undefined && (nodes || !Array.isArray(zones) || zones.length === 0 || zones.some(isLater)))
    throw programError(
      `${owner}: zones must be a plain list of names, beside replicas. In nodes, give each its own zone.`,
    );
  if (isLater(nodes) || isLater(replicas))
    throw programError(
      `${owner}: ${nodes ? "nodes" : "replicas"} must be a plain value, not an Output, since it decides which resources exist.`,
    );
  if (isBag(nodes)) registry.checkRoomFor(Object.keys(nodes).length);
  if (isBag(nodes) && replicas === undefined && machine === undefined)
    return Object.entries(nodes).map(([key, node]) => [`${pool.name}-${key}`, node]);
  if (nodes !== undefined || replicas === undefined || typeof machine !== "function")
    throw programError(`${owner} needs either nodes, as a map by name, or replicas with a machine function.`);
  const length = validate(replicas, (known) => parse(integer(0, MOST_NODES), known, `${owner}: replicas`));
  registry.checkRoomFor(length);
  return Array.from({ length }, (_, index) => {
    const name = `${pool.name}-${index}`;
    const zone = zones?.[index % zones.length];
    const node = machine({
      name,
      index,
      zone,
      get version(): pulumi.Input<string> {
        return versionOf(registry, role, pool);
      },
      spec: machineSpecOf(registry.args, pool),
    });
    return [name, zone && isBag(node) && !isLater(node) ? { zone, ...node } : node];
  });
}

/**
 * Workers or control planes that share their settings. Workers also share a disruption budget. Its outputs are what the cluster reports.
 *
 * @example
 * ```ts
 * new NodePool("web", { cluster, maxUnavailable: 2, nodes: { a: { host: "192.0.2.21" }, b: { host: "192.0.2.22" } } });
 * ```
 */
export class NodePool<Spec extends object = Record<string, unknown>> extends pulumi.ComponentResource {
  /** Its nodes, by name: `<pool>-<key>` or `<pool>-<index>`. */
  readonly nodes: Record<string, WorkerNode | ControlPlaneNode>;
  /** How many of the pool's Nodes exist in the cluster. */
  readonly replicas: pulumi.Output<number>;
  /** How many of the pool's Nodes are Ready. */
  readonly readyReplicas: pulumi.Output<number>;
  /** Whether every node that the pool declares is Ready. */
  readonly ready: pulumi.Output<boolean>;
  /** The `spec.providerID` of each Node that has one, sorted. */
  readonly providerIds: pulumi.Output<string[]>;

  constructor(name: string, args: NodePoolArgs<Spec>, opts: pulumi.ComponentResourceOptions = {}) {
    super("kubeadm:index:NodePool", name, {}, opts);
    const owner = `NodePool "${name}"`;
    const registry = registryOf(args?.cluster, owner);
    const { cluster, after = [] } = args;
    const role = validate(args.role ?? "worker", (known) =>
      parse(oneOf(["worker", "controlPlane"]), known, `${owner}: role`),
    );
    const pool = {
      ...omit<Bag, string>({ ...args }, ["cluster", "after", "role", "nodes", "replicas", "machine", "zones"]),
      name,
    };
    if (registry.pools.some((other) => other.name === name))
      throw programError(`${owner} has the name of another pool of "${registry.name}". Rename one.`);
    if (!Array.isArray(after) || !after.every((other) => other instanceof NodePool))
      throw programError(`${owner}: after must be a list of NodePool objects.`);
    const misplaced = role === "controlPlane" && WORKER_ONLY.find((key) => args[key] != null);
    if (misplaced)
      throw programError(
        `${owner}: control planes follow the cluster, one at a time, and take no ${misplaced}. Remove it.`,
      );
    if (role === "controlPlane" && after.length > 0)
      throw programError(`${owner}: control planes come first, in the order of the program. Remove after.`);
    registry.pools.push(pool);

    const options = pulumi.mergeOptions(pick(opts, ["dependsOn", "retainOnDelete"]), {
      ...ownRetention(cluster, opts),
      parent: this,
      dependsOn: after.flatMap(({ nodes }) => Object.values(nodes)),
    });
    const declare = ([nodeName, node]: [string, PoolNode]): [string, WorkerNode | ControlPlaneNode] => {
      if (!isBag(node) || isLater(node))
        throw programError(`${owner}: "${nodeName}" must be an object such as { host }. Its values may be Outputs.`);
      const nodeArgs = { ...node, cluster };
      poolOf.set(nodeArgs, pool);
      return [nodeName, new (role === "worker" ? WorkerNode : ControlPlaneNode)(nodeName, nodeArgs, options)];
    };
    // `Spec` is the user's own claim about `machineSpec`, which nothing here can check.
    this.nodes = Object.fromEntries(
      slotsOf(registry, role, pool, args as Partial<NamedPool & MachinePool>).map(declare),
    );

    const members = registry.members
      .filter((member) => member.pool === name)
      .map(({ machine, outputs }) => ({ nodeName: machine.identity.nodeName, settledAt: outputs.settledAt }));
    const outputs = { replicas: undefined, readyReplicas: undefined, ready: undefined, providerIds: undefined };
    // The PoolStatus waits for the network, so its parent is the cluster. As a child of the pool, it would form a cycle
    // with a network that depends on the pool.
    const status = new Internal<ObservedBy<"PoolStatus">>(
      "PoolStatus",
      name,
      { cluster: registry.clusterArguments("PoolStatus") },
      {
        clusterId: cluster.id,
        controlPlanes: registry.controlPlaneMachines(),
        networkId: registry.afterThisTurn(() => (registry.readiness ?? registry.network)?.id ?? ""),
        members,
        ...outputs,
      },
      { parent: cluster, protect: false },
    );
    programGuard.mustRegister(status, () => (registry.controlPlanes.length > 0 ? waitsForever(owner) : ""));
    this.replicas = status.output("replicas");
    this.readyReplicas = status.output("readyReplicas");
    this.ready = status.output("ready");
    this.providerIds = status.output("providerIds");
    this.registerOutputs();
  }
}
