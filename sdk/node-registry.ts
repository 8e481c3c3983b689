// Tracks the nodes that a program declares for a cluster. The dependencies between resources are built from them.
import * as pulumi from "@pulumi/pulumi";
import { clusterArgumentsSentTo, type ClusterReader } from "../provider/config/arguments";
import type { PoolArguments } from "../provider/config/node-settings";
import { NODE_CLASS, type ParsedCluster, type Role } from "../provider/config/settings";
import { MOST_NODES } from "../provider/config/values/limits";
import type { KubeObject } from "../provider/config/values/manifests";
import { type Bag, entryOf, isBag, pick } from "../provider/config/values/objects";
import type { Dependent } from "../provider/runtime/declarations";
import type { Identity } from "../provider/stored/machine-record";
import { programError } from "./program-error";
import { programGuard } from "./program-guard";
import { type OutputsOf, outputsOf } from "./resource";

export interface NodeOutputs {
  uid: string;
  ranges: string[];
  settledAt: string;
  isChecked: boolean;
}

export interface DeclaredNode {
  name: string;
  role: Role;
  resource: pulumi.Resource;
  args: Bag;
  /** The node's Host, in the form that other resources take as an input. */
  machine: Bag & { address: pulumi.Output<string>; hostId: pulumi.Output<string>; identity: pulumi.Output<Identity> };
  pool?: string;
  poolArguments?: PoolArguments;
  isPaused: pulumi.Output<boolean>;
  isRetained: boolean;
  outputs: OutputsOf<NodeOutputs>;
}

/** Resolves once the running code has yielded. Never resolves if the program has thrown. */
export const nextTurn = (): Promise<void> =>
  new Promise((resolve) => setImmediate(() => programGuard.hasThrown || resolve()));

/** The SDK's types leave this out. An `apply` cannot tell, since it is never called with an unknown value. */
const isKnown = (output: pulumi.Output<unknown>): Promise<boolean> =>
  (output as unknown as { isKnown: Promise<boolean> }).isKnown;

/** Two nodes may not share a machine, even in different clusters. Keyed by stack, since one process may run several. */
const hostsInUse = new WeakMap<object, Map<string, string>>();

export class NodeRegistry {
  readonly controlPlanes: DeclaredNode[] = [];
  readonly workers: DeclaredNode[] = [];
  readonly pools: PoolArguments[] = [];
  network: pulumi.CustomResource | undefined;
  /** The ClusterReady, which stands for a network that the user installs. */
  readiness: pulumi.CustomResource | undefined;
  /** Each Addon, with what it names in `dependsOn`. */
  readonly addons = new Map<unknown, unknown[]>();
  /** The names of those whose manifests are Outputs. */
  readonly unseenAddons: string[] = [];
  /** Each Addon's name, with the objects in those of its manifests that are plain text. */
  readonly addonObjects: [string, KubeObject[]][] = [];
  /** What a node or the network names in `dependsOn`. An Addon among these must not wait for them in turn. */
  private readonly awaitedByNodes = new Set<unknown>();
  /** The names of the Kubernetes providers that take a kubeconfig of the cluster, and have no `clusterIdentifier`. */
  readonly unpinnedProviders: string[] = [];
  readonly dependents: Dependent[] = [];
  /** The Addons, and each ClusterUser's Kubeconfig. */
  readonly afterNodes: pulumi.Resource[] = [];
  /** Whether a node is known to be paused. A `paused` that is an Output does not count. */
  hasPausedNode = false;
  /** Whether a control plane may have an afterJoin hook, which the nodes after it may count on. */
  hasJoinHook = false;
  /** Whether a node may have `firewall: "open"`. */
  opensFirewalls = false;
  hasFleet = false;
  /** Settles once the code that declared the first control plane has yielded. */
  readonly closed: Promise<void>;
  private readonly declaredAt = new Date().toISOString();
  private close!: () => void;
  private readonly names = new Set<string>();
  private readonly argumentsByReaders = new Map<string, Bag>();
  private isClosed = false;
  /** The kind of resource that has read the list of all nodes. No node can be added after that. */
  private closedBy: string | undefined;

  constructor(
    readonly name: string,
    readonly args: Bag,
    readonly opts: pulumi.CustomResourceOptions,
    /** The cluster's parsed arguments, with each Output treated as unknown. */
    readonly known: ParsedCluster,
  ) {
    this.closed = new Promise((resolve) => (this.close = resolve));
  }

  get members(): DeclaredNode[] {
    return [...this.controlPlanes, ...this.workers];
  }

  /** The resources after which the cluster can be used, as far as they have been declared. */
  get nodesAndNetwork(): pulumi.Resource[] {
    return [...this.members.map(({ resource }) => resource), ...(this.network ? [this.network] : [])];
  }

  noteDependencies({ dependsOn }: pulumi.ResourceOptions): void {
    for (const resource of [dependsOn].flat()) this.awaitedByNodes.add(resource);
    // A Set's loop also visits what is added meanwhile.
    if (dependsOn)
      for (const resource of this.awaitedByNodes)
        this.addons.get(resource)?.forEach((one) => this.awaitedByNodes.add(one));
  }

  isAwaitedByNodes(addon: pulumi.Resource): boolean {
    return this.awaitedByNodes.has(addon);
  }

  get hasOwnRanges(): boolean {
    return (this.controlPlanes[0] ?? this.workers[0])?.args.podCidrs != null;
  }

  /** Call this only after `closed` has settled, when there is at least one control plane. */
  controlPlaneAt(index: number): DeclaredNode {
    const node = this.controlPlanes.at(index);
    if (!node) throw new TypeError(`Cluster "${this.name}" has no control plane yet.`);
    return node;
  }

  controlPlaneMachines(): Promise<Bag[]> {
    return this.after(() => this.controlPlanes.map(({ machine }) => machine));
  }

  /** Like `after`, but also waits for the running code to yield. */
  async afterThisTurn<T>(pick: () => T): Promise<T> {
    await Promise.all([this.closed, nextTurn()]);
    return pick();
  }

  after<T>(pick: () => T | Promise<T>): Promise<T> {
    return this.closed.then(pick);
  }

  /**
   * The nodes that a node waits for, which must be asked before it is added. Each control plane follows the one before,
   * so that they change one at a time, and workers follow the last. The run that creates the cluster needs less order.
   */
  predecessorsOf(role: Role, cluster: pulumi.CustomResource): pulumi.Input<pulumi.Resource[]> {
    const previous = this.controlPlanes.slice(-1).map(({ resource }) => resource);
    const usual = (): pulumi.Resource[] => (role === "worker" ? [this.controlPlaneAt(-1).resource] : previous);
    const whenFounded = (startTogether: boolean): pulumi.Resource[] => {
      if (role !== "worker") return startTogether && !this.hasJoinHook ? [] : usual();
      // With the default endpoint, a worker that is removed next needs one of these control planes to outlast it.
      const needsFirst = this.hasJoinHook || this.known.settings.endpoint === undefined;
      return needsFirst ? [this.controlPlaneAt(0).resource] : [];
    };
    // A saved plan holds the run to the preview's dependencies, so the preview has those that the run is likely to have.
    if (pulumi.runtime.isDryRun()) {
      const { adopt, restore } = this.known.settings;
      return this.after(async () => ((await isKnown(cluster.id)) || adopt || restore ? usual() : whenFounded(true)));
    }
    const { foundedAt, members } = outputsOf<{ foundedAt: string | undefined; members: unknown[] | undefined }>(
      cluster,
    );
    return pulumi.all([foundedAt, members]).apply(([time = "", started = []]) => {
      if (time <= this.declaredAt || time > new Date().toISOString()) return usual();
      return whenFounded(started.length === this.controlPlanes.length);
    });
  }

  /** The cluster's name, with those of its arguments that the argument table sends to any of `readers`. */
  clusterArguments(...readers: ClusterReader[]): Bag {
    return entryOf(this.argumentsByReaders, readers.join(), () => ({
      ...pick(this.args, clusterArgumentsSentTo(...readers)),
      name: this.name,
    }));
  }

  checkRoomFor(nodes: number): void {
    if (this.names.size + nodes > MOST_NODES)
      programGuard.failAtOnce(
        `Cluster "${this.name}" has over ${MOST_NODES} nodes, which is Kubernetes' limit. Split it.`,
      );
  }

  /** Throws unless a node may be added now. `login` is its address and port, where they are known. */
  admit(role: Role, name: string, login: string | undefined, hasOwnRanges: boolean): void {
    const owner = `${NODE_CLASS[role]} "${name}"`;
    if (role === "controlPlane" && this.isClosed) {
      throw programError(
        `${owner} comes too late. Declare all control planes of "${this.name}" with no await or apply between them.`,
      );
    }
    if (this.closedBy) {
      throw programError(
        `${owner} comes too late for the ${this.closedBy} of "${this.name}". Declare the ${this.closedBy} after the last node.`,
      );
    }
    const first = this.controlPlanes[0] ?? this.workers[0];
    if (first && hasOwnRanges !== this.hasOwnRanges)
      throw programError(
        `Of ${owner} and "${first.name}", only one has podCidrs. Give them to every node, or to none.`,
      );
    this.checkRoomFor(1);
    if (this.names.has(name))
      throw programError(`${owner} has the name of another node of "${this.name}". Rename one.`);
    if (role === "worker" && this.isClosed && this.workers.length === 0) {
      void pulumi.log.warn(
        `${owner} was declared after an await, so the control planes of "${this.name}" still take workloads. Give them taints.`,
      );
    }
    if (login === undefined) return;
    const stack = pulumi.runtime.getStackResource() ?? pulumi.runtime;
    const hosts = hostsInUse.get(stack) ?? new Map<string, string>();
    if (hosts.has(login))
      throw programError(
        `${owner} and ${hosts.get(login)} have the same host, ${login}. Give each node a machine of its own.`,
      );
    hostsInUse.set(stack, hosts.set(login, owner));
  }

  add(member: DeclaredNode): void {
    this.names.add(member.name);
    if (member.role === "worker") this.workers.push(member);
    else if (this.controlPlanes.push(member) === 1) void nextTurn().then(() => this.closeControlPlanes());
  }

  /** Every node, for a resource that must see them all. Declaring another node afterwards is an error. */
  allMembers(taker: string): Promise<DeclaredNode[]> {
    return this.afterThisTurn(() => {
      this.closedBy = taker;
      return this.members;
    });
  }

  private closeControlPlanes(): void {
    this.isClosed = true;
    this.close();
    const count = this.controlPlanes.length;
    if (count % 2 === 1 || this.known.settings.etcd.external) return;
    void pulumi.log.warn(
      `Cluster "${this.name}" has ${count} control planes, which survive no more failures than ${count - 1}. Use an odd number.`,
    );
  }
}

const registries = new WeakMap<object, NodeRegistry>();

export const attachRegistry = (cluster: pulumi.Resource, registry: NodeRegistry): void =>
  void registries.set(cluster, registry);

export function registryOf(cluster: unknown, owner: string): NodeRegistry {
  const registry = isBag(cluster) && registries.get(cluster);
  if (!registry) throw programError(`${owner}: cluster must be the Cluster object itself.`);
  return registry;
}

/** A node, in the form that CniConfig and ClusterReady take as an input. */
export const networkMember = ({ machine, outputs, role, isPaused }: DeclaredNode): Bag => ({
  ...machine,
  uid: outputs.uid,
  isControlPlane: role === "controlPlane",
  isPaused,
});
