// A random operator's next move. The same seed gives the same moves.
import { createHash } from "node:crypto";

export interface Node {
  name: string;
  /** The lab host's number. */
  machine: number;
  isControlPlane: boolean;
  /** The program names the machine by its second address. */
  isAliased?: boolean;
}

type Rotation = "encryptionKey" | "kubeconfig" | "ca" | "serviceAccountKey";

/** What the program says. */
export interface Model {
  cluster: string;
  nodes: Node[];
  verbosity: number;
  users: string[];
  rotate: Partial<Record<Rotation, string>>;
  /** A label on every node. */
  label?: string;
  /** Counts the names that have been made up. */
  serial: number;
}

export type Slip =
  | { kind: "kill the run"; afterLines: number }
  | { kind: "target only"; node: string }
  | { kind: "target-replace" | "replace"; resource: number }
  | { kind: "destroy a worker's Host" | "fail a new name's Host"; node: string }
  | { kind: "cut the power" | "lose the machine"; machine: number }
  | { kind: "bad flag" | "throw" | "stale state" | "stale state and program" }
  /** The run of the move's edit is killed, and the former program runs. Or it is suspended while a second run makes the edit. */
  | { kind: "kill and revert" | "overlap two runs"; afterLines: number }
  /** An edit that may be refused, and is then undone. */
  | { kind: "try"; edit: Model };

export interface Move {
  title: string;
  /** The program once the move is over. */
  next: Model;
  slip?: Slip;
}

export class Operator {
  private draws = 0;

  constructor(
    private readonly seed: number,
    private readonly machines: number,
    private readonly controlPlanes: number,
    private readonly rotations: Rotation[],
  ) {}

  private below(limit: number): number {
    return createHash("sha256").update(`${this.seed} ${this.draws++}`).digest().readUInt32BE() % limit;
  }

  private oneOf<T>(items: T[]): T | undefined {
    return items[this.below(Math.max(1, items.length))];
  }

  first(): Model {
    const nodes = Array.from({ length: this.controlPlanes + 1 }, (_, index) => ({
      name: `n${index}`,
      machine: index + 1,
      isControlPlane: index < this.controlPlanes,
    }));
    return { cluster: "soak", nodes, verbosity: 0, users: [], rotate: {}, serial: nodes.length };
  }

  next(now: Model): Move {
    const model = { ...now, serial: now.serial + 1 };
    const fresh = `n${now.serial}`;
    const all = Array.from({ length: this.machines }, (_, index) => index + 1);
    const spare = this.oneOf(all.filter((machine) => !now.nodes.some((node) => node.machine === machine)));
    const any = this.oneOf(now.nodes)!;
    const worker = this.oneOf(now.nodes.filter((node) => !node.isControlPlane));
    const controlPlane = this.oneOf(now.nodes.filter((node) => node.isControlPlane))!;
    const changing = (node: Node, change: Partial<Node>): Model => ({
      ...model,
      nodes: now.nodes.map((other) => (other === node ? { ...node, ...change } : other)),
    });
    const without = (node: Node): Model => ({ ...model, nodes: now.nodes.filter((other) => other !== node) });
    const renamed = (edited: Model): Model => ({ ...edited, cluster: `c${now.serial}` });
    const moved = (node: Node): Model => changing(node, { machine: spare!, isAliased: false });
    const rotation = this.oneOf(this.rotations)!;
    const readdressed = changing(any, { isAliased: !any.isAliased });

    const edits: (Move | false | undefined | 0)[] = [
      { title: `rename ${any.name} to ${fresh}`, next: changing(any, { name: fresh }) },
      { title: "rename the cluster", next: renamed(model) },
      { title: `give ${any.name} its other address`, next: readdressed },
      { title: "change a flag", next: { ...model, verbosity: now.serial % 2 === now.verbosity ? 2 : now.serial % 2 } },
      { title: `rotate ${rotation}`, next: { ...model, rotate: { ...now.rotate, [rotation]: fresh } } },
      { title: `let the user ${fresh} in`, next: { ...model, users: [...now.users.slice(-1), fresh] } },
      now.users.length > 0 && {
        title: "rename the cluster, and remove its users",
        next: renamed({ ...model, users: [] }),
      },
      spare && { title: `move ${any.name} to h${spare}`, next: moved(any) },
      spare && {
        title: `add the worker ${fresh} on h${spare}`,
        next: { ...model, nodes: [...now.nodes, { name: fresh, machine: spare, isControlPlane: false }] },
      },
      worker && { title: `remove ${worker.name}`, next: without(worker) },
      worker && { title: `rename the cluster, and remove ${worker.name}`, next: renamed(without(worker)) },
    ];
    const slipping = (title: string, slip: Slip, next = model): Move => ({ title, next, slip });
    const resource = this.below(1000);
    const slips: (Move | false | undefined | 0)[] = [
      slipping(`give ${any.name} its other address`, { kind: "target only", node: any.name }, readdressed),
      slipping("leave the program", { kind: "target-replace", resource }),
      slipping("leave the program", { kind: "replace", resource }),
      slipping("leave the program", { kind: "stale state" }),
      slipping("leave the program", { kind: "stale state and program" }),
      slipping("edit and undo", { kind: "bad flag" }),
      slipping("edit and undo", { kind: "throw" }),
      slipping("edit and undo", { kind: "fail a new name's Host", node: any.name }),
      slipping("leave the program", { kind: "cut the power", machine: any.machine }),
      worker && slipping("leave the program", { kind: "destroy a worker's Host", node: worker.name }),
      worker &&
        slipping(`remove ${worker.name}`, { kind: "lose the machine", machine: worker.machine }, without(worker)),
      spare &&
        this.controlPlanes >= 3 &&
        slipping(
          `move ${controlPlane.name} to h${spare}`,
          { kind: "lose the machine", machine: controlPlane.machine },
          moved(controlPlane),
        ),
      spare &&
        slipping(`rename the cluster and move ${controlPlane.name}, and undo`, {
          kind: "try",
          edit: renamed(moved(controlPlane)),
        }),
    ];
    const choice = this.below(20);
    const move = this.oneOf((choice < 7 ? slips : edits).filter((one) => !!one))!;
    const kind = this.oneOf(["kill the run", "kill and revert", "overlap two runs"] as const)!;
    return choice < 13 ? move : { ...move, slip: { kind, afterLines: 3 + this.below(20) } };
  }
}
