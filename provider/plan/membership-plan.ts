// What the nodes that enter and leave a program mean for their machines. A preview calls no provider for a deleted
// resource, so this compares the program with the Fleet's former inputs.
import { disrupts } from "./actions";
import { type PlannedChange, someOf } from "./summary";

export interface FormerNode {
  name: string;
  /** Unset in the state of releases that did not store it. */
  address?: string;
  isRetained: boolean;
}

export interface NewNode {
  kind: "ControlPlaneNode" | "WorkerNode";
  name: string;
  address?: string;
  /** Whether its Host is to be created, and whether that replaces one of the same name. */
  host: "new" | "replaced" | "kept";
}

/** `leavers` are the nodes whose Host is deleted or replaced. */
export function joinsAndRemovals(leavers: FormerNode[], newcomers: NewNode[], isAdopting: boolean): PlannedChange[] {
  const [leaving, arriving] = [leavers, newcomers].map(
    (nodes) => new Set(nodes.flatMap(({ address }) => address ?? [])),
  );
  const names = new Set(newcomers.map(({ name }) => name));
  const joining = ({ address = "", host }: NewNode): string => {
    if (leaving!.has(address))
      return host === "new" ? "rename; nothing restarts" : "join again, if the machine was rebuilt";
    if (isAdopting) return "adopt, or join if the machine is blank";
    return host === "kept" ? "join, unless it already has" : "install the software, and join";
  };
  const removed = leavers
    .filter(({ address = "" }) => !arriving!.has(address))
    .map((node) => ({ ...node, name: names.has(node.name) ? `${node.name}'s former machine` : node.name }));
  const erased = removed.filter(({ isRetained }) => !isRetained);
  const mayBeRenamed = newcomers.length > 0 && erased.some(({ address }) => !address);
  const loss = `ERASES ${someOf(erased.map(({ name }) => name))}, with the data that pods keep there${mayBeRenamed ? ", unless only the name changes" : ""}.`;
  return [
    ...newcomers.map((node) => ({ kind: node.kind, name: node.name, isNew: true, actions: [disrupts(joining(node))] })),
    ...removed.map(({ name, isRetained }) => ({
      kind: "removal" as const,
      name,
      actions: [
        isRetained
          ? disrupts("leave the stack, and keep running")
          : disrupts("drain, reset, and delete the Node", { loss }),
      ],
    })),
  ];
}
