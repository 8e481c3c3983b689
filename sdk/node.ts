import * as pulumi from "@pulumi/pulumi";
import { type ClusterReader, HOST_ARGUMENTS, nodeArgumentsSentTo } from "../provider/config/arguments";
import { mergeLayers } from "../provider/config/layers";
import type { Machine } from "../provider/config/machine";
import { nodeSettings, type PoolArguments } from "../provider/config/node-settings";
import type { Ssh } from "../provider/config/schema/ssh";
import { NODE_CLASS, type Role } from "../provider/config/settings";
import { type Bag, omit, pick } from "../provider/config/values/objects";
import { hasUnknown, isUnknown } from "../provider/config/values/unknown";
import { checkSkew } from "../provider/plan/upgrade";
import type { Identity } from "../provider/stored/machine-record";
import { typeToken } from "../provider/stored/state";
import type { NodeArgs, WorkerNodeArgs } from "./args/node";
import { type DeclaredNode, type NodeOutputs, type NodeRegistry, registryOf, nextTurn } from "./node-registry";
import { programGuard, waitsForever } from "./program-guard";
import { Internal, outputsOf, ownRetention, propertiesOf, suspendStackTraces } from "./resource";
import { validate } from "./wire";

type Host = Internal<{ host: string; ssh: object; paused: boolean; identity: Identity }>;

const HOST_SETTINGS = nodeArgumentsSentTo("Host");

/** The pool of each node that a NodePool is declaring, by the node's arguments. */
export const poolOf = new WeakMap<object, PoolArguments>();

/** The Cluster waits for its Hosts, so a Host can neither be its child nor depend on it or its nodes. */
function hostOptions(
  cluster: pulumi.Resource,
  registry: NodeRegistry,
  opts: pulumi.CustomResourceOptions,
): pulumi.CustomResourceOptions {
  const outsideCluster = <P>(parent: P): P | pulumi.Resource | undefined =>
    parent === cluster ? registry.opts.parent : parent;
  const isOutside = (resource: pulumi.Resource): boolean =>
    resource !== cluster &&
    resource !== registry.network &&
    resource !== registry.readiness &&
    !registry.addons.has(resource) &&
    !registry.members.some((member) => member.resource === resource);
  const aliasOf = (alias: pulumi.Alias): pulumi.Alias => ({
    ...omit(alias, ["type"]),
    ...("parent" in alias && { parent: outsideCluster(alias.parent) }),
  });
  const isPlain = (alias: unknown): alias is pulumi.Alias =>
    typeof alias === "object" && !pulumi.Output.isInstance(alias) && !(alias instanceof Promise);
  const keepOutside = (given: pulumi.Resource | pulumi.Resource[]): pulumi.Resource[] =>
    [given].flat().filter(isOutside);
  return {
    parent: outsideCluster(opts.parent),
    protect: opts.protect ?? (opts.parent === cluster ? registry.opts.protect : undefined),
    retainOnDelete: opts.retainOnDelete ?? registry.opts.retainOnDelete,
    // An alias given as a URN names only the node, so the Host cannot use it. Without an alias, Pulumi creates a new
    // Host, which takes the machine over without changing it.
    aliases: opts.aliases?.filter(isPlain).map(aliasOf),
    ignoreChanges: opts.ignoreChanges?.filter((path) => HOST_ARGUMENTS.some((key) => path.split(/[.[]/)[0] === key)),
    dependsOn: opts.dependsOn && pulumi.output(opts.dependsOn).apply(keepOutside),
  };
}

function declareHost(
  role: Role,
  name: string,
  args: WorkerNodeArgs,
  registry: NodeRegistry,
  opts: pulumi.CustomResourceOptions,
): Host {
  const pool = poolOf.get(args);
  const readers: ClusterReader[] = [role === "worker" ? "worker's Host" : "control plane's Host"];
  if (registry.known.settings.adopt) readers.push("adopting Host");
  const own = {
    ...pick<Bag, string>({ ...args }, HOST_SETTINGS),
    ...(pool && { poolArguments: pick(pool, ["name", ...HOST_SETTINGS]) }),
    cluster: registry.clusterArguments(...readers),
  };
  const stack = `${pulumi.getOrganization()}/${pulumi.getProject()}/${pulumi.getStack()}`;
  const outputs = { ssh: undefined, paused: undefined };
  // Pulumi works on only some Hosts at a time. With the control planes' first, `kubeadm init` runs beside the others.
  const turn = role === "worker" ? { dependsOn: nextTurn().then(() => []) } : {};
  return new Internal(
    "Host",
    name,
    { ...outputs, ...own },
    { role, stack, identity: undefined },
    pulumi.mergeOptions(hostOptions(args.cluster, registry, opts), turn),
  );
}

interface Declaration {
  properties: Bag;
  options: pulumi.CustomResourceOptions;
  /** Adds the constructed resource to the registry. The returned identity stays known while the node is updated. */
  enlist(resource: pulumi.CustomResource): pulumi.Output<Identity>;
}

/**
 * A key that tells machines apart before any is contacted. The key includes the bastion, since networks behind two
 * bastions may use the same addresses. With a proxy command or a configuration file, only the machines can tell.
 */
function loginOf(address: string, layers: (Ssh | undefined)[]): string | undefined {
  if (layers.some(isUnknown)) return undefined;
  const { port = 22, bastion, proxyCommand, configFile } = mergeLayers<Ssh>(...layers);
  if (proxyCommand || configFile) return undefined;
  if (isUnknown(bastion) || hasUnknown([address, port, bastion?.host])) return undefined;
  return `${address}${port === 22 ? "" : `:${port}`}${bastion ? ` behind ${bastion.host}` : ""}`;
}

function declare(role: Role, name: string, args: WorkerNodeArgs, opts: pulumi.CustomResourceOptions): Declaration {
  const kind = NODE_CLASS[role];
  const registry = registryOf(args?.cluster, `${kind} "${name}"`);
  const own: Bag = omit(args, ["cluster"]);
  const pool = poolOf.get(args);
  const {
    host: address,
    ssh,
    paused,
    hooks,
    firewall,
  } = validate({ own, pool }, (given) => {
    const settings = nodeSettings(role, name, given.own, { cluster: registry.known, pool: given.pool });
    checkSkew(name, settings.version, registry.known.settings.version);
    return settings;
  });
  registry.hasPausedNode ||= paused === true;
  registry.opensFirewalls ||= firewall !== undefined && firewall !== "check";
  registry.hasJoinHook ||= role === "controlPlane" && (isUnknown(hooks) || hooks.afterJoin !== undefined);
  registry.admit(role, name, loginOf(address, [registry.known.settings.ssh, ssh]), args.podCidrs != null);

  registry.noteDependencies(opts);
  const host = declareHost(role, name, args, registry, opts);
  const machine: DeclaredNode["machine"] = {
    name,
    hostId: host.id,
    address: host.output("host"),
    ssh: host.output("ssh"),
    identity: host.output("identity"),
  };
  const isControlPlane = role === "controlPlane";
  const cluster = isControlPlane ? { ...registry.args, name: registry.name } : registry.clusterArguments("WorkerNode");
  const wiring = {
    machine,
    clusterId: args.cluster.id,
    controlPlanes: registry.controlPlaneMachines(),
    ...(isControlPlane && {
      hasWorkers: registry.after(() => registry.workers.length > 0),
      certificatesExpireAt: undefined,
    }),
    uid: undefined,
    ranges: undefined,
    settledAt: undefined,
    isChecked: undefined,
  };
  return {
    properties: propertiesOf(
      kind,
      name,
      { ...omit(own, [...HOST_ARGUMENTS]), cluster, ...(pool && { poolArguments: pool }) },
      wiring,
      opts,
    ),
    options: pulumi.mergeOptions(opts, {
      ...ownRetention(args.cluster, opts),
      deletedWith: args.cluster,
      dependsOn: registry.predecessorsOf(role, args.cluster),
    }),
    enlist(resource) {
      const outputs = outputsOf<NodeOutputs & { machine: Machine }>(resource);
      registry.add({
        name,
        role,
        resource,
        args: own,
        machine,
        pool: pool?.name,
        poolArguments: pool,
        isPaused: host.output("paused"),
        isRetained: opts.retainOnDelete === true,
        outputs,
      });
      programGuard.mustRegister(resource, () =>
        registry.controlPlanes.length > 0 ? waitsForever(`${kind} "${name}"`) : "",
      );
      return outputs.machine.identity;
    },
  };
}

/**
 * A machine that runs the API server, the controllers and, unless `etcd.external` is set, an etcd member.
 *
 * @example
 * ```ts
 * new ControlPlaneNode("cp-1", { cluster, host: "192.0.2.11" });
 * ```
 */
export class ControlPlaneNode extends pulumi.CustomResource {
  /** The name of the Node in Kubernetes. */
  readonly nodeName: pulumi.Output<string>;
  /** The address at which other nodes reach this node. */
  readonly nodeIp: pulumi.Output<string>;
  /** When the first of the node's certificates expires, as an ISO date. `pulumi up` renews them before then. */
  declare readonly certificatesExpireAt: pulumi.Output<string>;

  constructor(name: string, args: NodeArgs, opts: pulumi.CustomResourceOptions = {}) {
    const declaration = declare("controlPlane", name, args, opts);
    super(typeToken("ControlPlaneNode"), name, declaration.properties, declaration.options);
    ({ nodeName: this.nodeName, nodeIp: this.nodeIp } = declaration.enlist(this));
  }
}

/**
 * A machine that runs workloads. Taking it out of the program drains and resets it.
 *
 * @example
 * ```ts
 * new WorkerNode("w-1", { cluster, host: "192.0.2.21", labels: { disk: "ssd" } });
 * ```
 */
export class WorkerNode extends pulumi.CustomResource {
  /** The name of the Node in Kubernetes. */
  readonly nodeName: pulumi.Output<string>;
  /** The address at which other nodes reach this node. */
  readonly nodeIp: pulumi.Output<string>;

  constructor(name: string, args: WorkerNodeArgs, opts: pulumi.CustomResourceOptions = {}) {
    const declaration = declare("worker", name, args, opts);
    const resume = suspendStackTraces();
    try {
      super(typeToken("WorkerNode"), name, declaration.properties, declaration.options);
    } finally {
      resume();
    }
    ({ nodeName: this.nodeName, nodeIp: this.nodeIp } = declaration.enlist(this));
  }
}
