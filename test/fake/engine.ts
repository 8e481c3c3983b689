// A small stand-in for the Pulumi engine and for the SDK's wiring. It calls one resource at a time.
import type { dynamic } from "@pulumi/pulumi";
import {
  clusterArgumentsSentTo,
  type ClusterReader,
  HOST_ARGUMENTS,
  nodeArgumentsSentTo,
} from "../../provider/config/arguments";
import { asJson, type Bag, isBag, mapValues, omit, pick } from "../../provider/config/values/objects";
import { UNKNOWN } from "../../provider/config/values/unknown";
import { IS_PREVIEW } from "../../provider/pulumi/preview";
import type { Kind } from "../../provider/stored/state";
import { addressOf } from "./world";

/** Each node's `host` is the name of a fake host, such as "h1". */
type Nodes = Record<string, Bag & { host: string }>;

export interface Program {
  name?: string;
  stack?: string;
  cluster?: Bag;
  controlPlanes: Nodes;
  workers?: Nodes;
  network?: Bag;
  /** Each ClusterUser's one ClusterRole, by its name. */
  users?: Record<string, string>;
}

interface Resource {
  kind: Kind;
  urn: string;
  id: string;
  inputs: Bag;
  outputs: Bag;
  /** The URN of a resource whose deletion makes this one's unnecessary. */
  deletedWith?: string;
  isReplaced?: boolean;
}

/** In the order of creation. */
export type State = Resource[];

export type Providers = (kind: Kind) => Required<dynamic.ResourceProvider<Bag, Bag>>;

function unsealed<T>(value: T): T {
  if (Array.isArray(value)) return value.map(unsealed) as T;
  if (!isBag(value)) return value;
  return ("4dabf18193072939515e22adb298388d" in value ? value.value : mapValues(value, unsealed)) as T;
}

export class Engine {
  private readonly declared = new Set<Resource>();

  /**
   * `state` is changed in place. `isKilled` tells that the engine is no longer there to record a result.
   * In a preview, only the resources that are new have unknown outputs.
   */
  constructor(
    private readonly state: State,
    private readonly providers: Providers,
    private readonly isKilled: () => boolean,
    private readonly isPreview = false,
  ) {}

  async up({ name = "main", stack = "test", cluster: own, controlPlanes, workers = {}, network, users = {} }: Program) {
    const args = { version: "1.34.3", ssh: { agent: false }, ...own };
    const cluster = { ...args, name };
    const sentTo = (...readers: ClusterReader[]) => ({
      ...pick<Bag, string>(args, clusterArgumentsSentTo(...readers)),
      name,
    });
    const nodes = [
      ...Object.entries(controlPlanes).map(([name, args]) => ({ name, args, role: "controlPlane" })),
      ...Object.entries(workers).map(([name, args]) => ({ name, args, role: "worker" })),
    ];
    const machines = new Map<string, Bag & { hostId: string; identity: { token: string; nodeName: string } }>();
    for (const { name, args, role } of nodes) {
      const { id, outputs } = await this.declare("Host", name, {
        ...pick<Bag, string>(args, nodeArgumentsSentTo("Host")),
        host: addressOf(args.host),
        cluster: sentTo(
          role === "worker" ? "worker's Host" : "control plane's Host",
          ...(own?.adopt ? ["adopting Host" as const] : []),
        ),
        role,
        stack,
      });
      machines.set(name, {
        name,
        hostId: id,
        address: outputs.host,
        ssh: outputs.ssh,
        identity: outputs.identity as never,
      });
    }
    const [first, ...peers] = Object.entries(controlPlanes).map(([name, own]) => ({
      ...pick<Bag, string>(own, nodeArgumentsSentTo("init")),
      name,
    }));
    const [hasWorkers, members] = [Object.keys(workers).length > 0, [] as Bag[]];
    const wiring = { controlPlanes: Object.keys(controlPlanes).map((key) => machines.get(key)) };
    const { id: clusterId, urn } = await this.declare("Cluster", name, {
      ...args,
      ...wiring,
      founder: { ...first, hasWorkers, peers: { ...peers } },
      pausedNodes: {},
      workerNames: Object.keys(workers),
    });
    const shared = { ...wiring, clusterId };
    for (const { name, args, role } of nodes) {
      const [kind, machine] = [role === "worker" ? "WorkerNode" : "ControlPlaneNode", machines.get(name)!] as const;
      const { outputs } = await this.declare(
        kind,
        name,
        {
          ...omit(args, HOST_ARGUMENTS),
          ...shared,
          cluster: role === "worker" ? sentTo("WorkerNode") : cluster,
          machine,
          hasWorkers,
        },
        urn,
      );
      members.push({
        ...machine,
        ...pick(outputs, ["uid", "isChecked"]),
        role,
        nodeName: machine.identity.nodeName ?? UNKNOWN,
      });
    }
    if (network) {
      const served = members.map((one) => ({
        ...omit(one, ["role", "isChecked", "nodeName"]),
        isControlPlane: one.role === "controlPlane",
        isPaused: false,
      }));
      await this.declare(
        "CniConfig",
        "pods",
        { ...network, cluster: sentTo("CniConfig"), clusterId, nodes: served },
        urn,
      );
    }
    for (const [user, clusterRole] of Object.entries(users))
      await this.declare("ClusterUser", user, { ...shared, cluster: sentTo("ClusterUser"), roles: [{ clusterRole }] });
    await this.declare("Fleet", name, {
      ...shared,
      cluster: sentTo("Fleet"),
      members: members.map((one) => ({
        ...pick(one, ["name", "role", "hostId", "nodeName", "isChecked"]),
        isPaused: false,
      })),
      tokens: [...machines.values()].map(({ identity }) => identity.token ?? UNKNOWN),
      hasNetwork: !!network,
      pools: [],
      addresses: Object.fromEntries([...machines].map(([key, { address }]) => [key, address])),
      dependents: Object.keys(users).map((user) => ({ kind: "ClusterUser", name: user, isRetained: false })),
    });
    if (!this.isPreview) await this.destroy();
  }

  /** Deletes what no `up` of this engine has declared, or only the resources that `isTarget` picks among those. */
  async destroy(isTarget: (urn: string) => boolean = () => true): Promise<void> {
    const doomed = this.state.filter((resource) => !this.declared.has(resource) && isTarget(resource.urn));
    const order: Kind[] = ["Fleet", "ClusterUser", "CniConfig", "WorkerNode", "ControlPlaneNode", "Cluster", "Host"];
    for (const resource of order.flatMap((wanted) => doomed.filter(({ kind }) => kind === wanted).reverse())) {
      const { kind, id, outputs, deletedWith } = resource;
      if (!doomed.some(({ urn }) => urn === deletedWith)) await this.providers(kind).delete(id, outputs);
      this.checkIsAlive();
      this.state.splice(this.state.indexOf(resource), 1);
    }
  }

  async refresh(): Promise<void> {
    for (const resource of [...this.state]) {
      const { id, props, inputs } = unsealed(await this.providers(resource.kind).read(resource.id, resource.outputs));
      this.checkIsAlive();
      if (id) Object.assign(resource, { outputs: props, inputs: inputs ?? resource.inputs });
      else this.state.splice(this.state.indexOf(resource), 1);
    }
  }

  private checkIsAlive(): void {
    if (this.isKilled()) throw new Error("The engine was killed.");
  }

  private async declare(kind: Kind, name: string, properties: Bag, deletedWith?: string): Promise<Resource> {
    const [provider, urn] = [this.providers(kind), `${kind}::${name}`];
    const old = this.state.find((resource) => resource.urn === urn && !resource.isReplaced);
    const raw = asJson({ ...properties, name, resourceUrn: urn, secretPaths: [], [IS_PREVIEW]: this.isPreview });
    const { inputs = {}, failures = [] } = unsealed(await provider.check(old?.inputs ?? {}, raw));
    if (failures.length > 0) throw new Error(failures.map(({ reason }) => reason).join("\n"));
    const { changes, replaces = [] } = old ? await provider.diff(old.id, old.outputs, inputs) : {};
    // The engine checks a replacement again, as a new resource.
    if (replaces.length > 0) await provider.check({}, raw);
    const kept = replaces.length > 0 ? undefined : old;
    if (this.isPreview)
      return kept ?? { kind, urn, id: UNKNOWN, inputs, outputs: { ...inputs, identity: UNKNOWN, uid: UNKNOWN } };
    const record = (id: string, outputs: Bag): Resource => {
      this.checkIsAlive();
      const resource = Object.assign(kept ?? {}, { kind, urn, id, inputs, outputs: unsealed(outputs), deletedWith });
      if (!kept) this.state.push(resource);
      if (old && !kept) old.isReplaced = true;
      this.declared.add(resource);
      return resource;
    };
    try {
      if (kept)
        return record(kept.id, changes ? (await provider.update(kept.id, kept.outputs, inputs)).outs! : kept.outputs);
      const { id, outs } = await provider.create(inputs);
      return record(id, outs!);
    } catch (error) {
      const { id, properties: halfDone } = error as { id?: string; properties?: Bag };
      if (id && halfDone) record(id, halfDone);
      throw error;
    }
  }
}
