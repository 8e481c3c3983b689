// What the program declares, as the resources of one run report it from their check and diff. Deletes come last, so a
// resource that is deleted can learn here what the program says now, where its own state is out of date.
// A destroy or a run with `--target` reports little or nothing, so an absence here never proves a removal.
import type { RuntimeReleases } from "../config/container-runtime";
import type { Machine } from "../config/machine";
import type { ClusterForControlPlane, MemberSettings } from "../config/resource-inputs";
import type { Ssh } from "../config/schema/ssh";
import type { ClusterSettings, Role } from "../config/settings";
import { type KubeObject, objectKey } from "../config/values/manifests";
import { entryOf } from "../config/values/objects";
import type { NodePorts } from "../plan/firewall";
import type { KubeNode } from "../plan/objects";
import type { Listing } from "../plan/reset";
import type { RotationKind } from "../plan/rotation";
import type { Task } from "./task";

export interface DeclaredCluster {
  inputs: ClusterForControlPlane & { paused: boolean; adopt?: boolean };
  /** The control planes that the program lists. */
  declared: Machine[];
  /** The control planes that are members, including those that are about to leave. */
  members: Machine[];
}

export interface DeclaredHost {
  role: Role;
  address: string;
  routeSuffix: string;
  ssh: Ssh;
  isPaused: boolean;
  budget: Pick<MemberSettings, "pool" | "maxUnavailable" | "rollout">;
  zone?: string;
  drain: MemberSettings["drain"];
  runtime: RuntimeReleases | undefined;
  kubeletVersion: string;
  /** A worker's own `version`, which holds it back. */
  ownVersion?: string;
  allowsCgroupV1: boolean;
  /** Set only with `firewall: "open"`. */
  ports?: NodePorts;
  hasCoreDns: boolean;
  /** What the program asks of the cluster's procedures, as far as a Host is told. */
  asked: Pick<
    ClusterSettings,
    "version" | "binaryVersion" | "upgradeVia" | "acceptRisks" | "restore" | "rotate" | "etcd"
  >;
  /** "queued": Pulumi has yet to create or update it, or to ask whether it must. */
  progress: "queued" | "working" | "done" | "failed";
  /** Unset until a new Host has claimed its machine. */
  machine?: Machine;
  /** The machine that it had until this edit, and whether that was under another name of the cluster. */
  former?: { machine: Machine; isRenamed: boolean };
  /** Why its `nodeName` or `nodeIp` cannot be as the program says, if its node has joined. */
  identityChange?: string;
}

/** What a real run has seen of a cluster before changing it, for the resources that come after the Cluster. */
export interface ClusterLook {
  /** By name. Unset if the API was down. */
  nodes?: Map<string, KubeNode>;
  /** The names of the users whose access has been ended. */
  revoked: string[];
  /** A restore waits for the Fleet to end it. */
  isRestoring: boolean;
}

/** A resource that puts something into the cluster. */
export interface Dependent {
  kind: "CniConfig" | "Addon" | "ClusterUser";
  name: string;
  isRetained: boolean;
}

/** Those of `former` that an edit deletes. A CniConfig under a new name takes the network over. */
export const leavingAmong = (former: Dependent[], declared: Dependent[]): Dependent[] =>
  former.filter(
    ({ kind, name, isRetained }) =>
      !isRetained && !declared.some((other) => other.kind === kind && (other.name === name || kind === "CniConfig")),
  );

/** A ClusterUser or an Addon that the program has, with its id. */
export interface DeclaredDependent {
  kind: "ClusterUser" | "Addon";
  name: string;
  id: string;
  /** This run has created it. */
  isNew?: boolean;
}

export class Declarations {
  isPreview = false;
  /** By cluster id. */
  readonly looks = new Map<string, ClusterLook>();
  readonly clusterNames = new Set<string>();
  /** By cluster id. */
  readonly clusters = new Map<string, DeclaredCluster>();
  /** The ids of the Clusters that this run has created. Its preview did not know them, and so named no node's update. */
  readonly createdClusters = new Set<string>();
  /** The ids of the clusters for which this run has run `kubeadm init`. */
  readonly foundedClusters = new Set<string>();
  /** By cluster id: what a kubeconfig must have, and the rotations that are still to come in this run. */
  readonly credentials = new Map<string, { caHash?: string; adminUser?: string; due: RotationKind[] }>();
  /** By cluster id: a function that brings the declared pod network up to date. */
  readonly networks = new Map<string, (task: Task) => Promise<unknown>>();
  /** By cluster id: a function that closes the nodes' firewalls to a machine that has been removed. */
  readonly firewalls = new Map<string, (task: Task, removed: Machine) => Promise<unknown>>();
  /** By cluster id: the Fleet's lists. `leaving` are the dependents that this edit takes out. */
  readonly fleets = new Map<
    string,
    { tokens: Set<string>; hasNetwork: boolean; dependents: Dependent[]; leaving: Dependent[] }
  >();
  /** By the machine's token, and by "cluster/nodeName". */
  readonly nodes = new Map<string, { urn: string; machine: Machine }>();
  /** By "cluster/pool". */
  readonly poolBudgets = new Map<string, Pick<MemberSettings, "maxUnavailable" | "rollout">>();
  /** By the cluster's name: the names of its control planes that are paused. */
  readonly pausedControlPlanes = new Map<string, string[]>();
  /** By the cluster's name: the names of its workers. */
  readonly workerNames = new Map<string, string[]>();
  /** By the cluster's name: the Kubernetes providers that take its kubeconfig, and have no `clusterIdentifier`. */
  readonly unpinnedProviders = new Map<string, string[]>();
  /** By the cluster's name: the Addons whose manifests are Outputs, and that have not been checked yet. */
  readonly unseenAddons = new Map<string, Set<string>>();
  /** The URNs of the Addons that have `retainOnDelete`. */
  readonly retainedAddons = new Set<string>();
  /** The ids of the Addons that this run has applied. */
  readonly addonIds = new Set<string>();
  /** A Host or Cluster could not be created. With `--continue-on-error`, deletes follow all the same. */
  hasFailedCreate = false;
  private readonly addonObjects = new Map<string, Map<string, Map<string, KubeObject>>>();
  private readonly hosts = new Map<string, Map<string, DeclaredHost>>();
  private readonly dependents = new Map<string, DeclaredDependent[]>();
  private readonly hostTokens = new Set<string>();

  /** By the Host's name. A Cluster depends only on the Hosts of its control planes, and learns of the others here. */
  hostsOf(clusterName: string): Map<string, DeclaredHost> {
    return entryOf(this.hosts, clusterName, () => new Map<string, DeclaredHost>());
  }

  dependentsOf(clusterId: string): DeclaredDependent[] {
    return entryOf(this.dependents, clusterId, () => []);
  }

  /** The machines of the control planes whose Hosts have been seen so far. */
  controlPlanesOf(clusterName: string): Machine[] {
    return [...this.hostsOf(clusterName).values()].flatMap(
      ({ role, machine }) => (role === "controlPlane" && machine) || [],
    );
  }

  /** By the Addon's name, and then by `objectKey`: the objects in its manifests. They may have no more than their names. */
  addonObjectsOf(clusterName: string): Map<string, Map<string, KubeObject>> {
    return entryOf(this.addonObjects, clusterName, () => new Map<string, Map<string, KubeObject>>());
  }

  declareAddonObjects(clusterName: string, addonName: string, objects: KubeObject[]): void {
    const declared = entryOf(this.addonObjectsOf(clusterName), addonName, () => new Map<string, KubeObject>());
    for (const object of objects) declared.set(objectKey(object), object);
  }

  /** Whether the program shows that the Addon no longer lists the object, or has left without being retained. */
  hasDropped(
    clusterName: string,
    { addonName, isRetained }: { addonName: string; isRetained?: boolean },
    object: KubeObject,
  ): boolean {
    const [unseen, objects] = [this.unseenAddons.get(clusterName), this.addonObjectsOf(clusterName).get(addonName)];
    return !!unseen && !unseen.has(addonName) && (objects ? !objects.has(objectKey(object)) : !isRetained);
  }

  /** Keeps what a diff has added, since Pulumi checks a Host again after the diff that replaces it. */
  declareHost(clusterName: string, name: string, host: DeclaredHost): void {
    const hosts = this.hostsOf(clusterName);
    hosts.set(name, { ...hosts.get(name), ...host });
  }

  /** Adds to what is known of a Host that has been checked. */
  updateHost({ name, clusterName }: { name: string; clusterName: string }, news: Partial<DeclaredHost>): void {
    const host = this.hostsOf(clusterName).get(name);
    if (host) Object.assign(host, news);
    if (news.machine) this.hostTokens.add(news.machine.identity.token);
  }

  /** The id and the declaration of the cluster of that name. */
  clusterNamed(name: string): [string, DeclaredCluster] | undefined {
    return [...this.clusters].find(([, { inputs }]) => inputs.name === name);
  }

  /** True if the program still lists the machine, under whatever name or address. False proves nothing. */
  isWanted({ identity: { token } }: Machine): boolean {
    return (
      this.nodes.has(token) ||
      this.hostTokens.has(token) ||
      [...this.fleets.values()].some(({ tokens }) => tokens.has(token)) ||
      [...this.clusters.values()].some(({ declared }) => declared.some(({ identity }) => identity.token === token))
    );
  }

  listingOf(machine: Machine, clusterId: string | undefined): Listing {
    if (this.isWanted(machine)) return "listed";
    if (this.hasFailedCreate) return "in doubt";
    return clusterId !== undefined && this.fleets.has(clusterId) && this.clusters.has(clusterId)
      ? "unlisted"
      : "unknown";
  }
}
