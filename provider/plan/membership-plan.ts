// What the nodes that enter and leave a program mean for their machines. A preview calls no provider for a deleted
// resource, so this compares the program with the Fleet's former inputs.
import { createHash } from "node:crypto";
import { isIP } from "node:net";
import type { Machine } from "../config/machine";
import type { Ssh } from "../config/schema/ssh";
import { type Action, disrupts } from "./actions";
import { type PlannedChange, someOf } from "./summary";

/** Follows the address, since machines may share one and differ in their node's own `ssh`. Hashed, as that may be secret. */
export function routeSuffix({ port, bastion, proxyCommand }: Partial<Ssh> = {}): string {
  const route = [port, bastion?.host, bastion?.port, proxyCommand];
  return route.some(Boolean) ? ` ${createHash("sha256").update(JSON.stringify(route)).digest("hex").slice(0, 8)}` : "";
}

export interface FormerNode {
  name: string;
  /** With its `routeSuffix`. Unset in the state of releases that did not store it. */
  address?: string;
  isRetained: boolean;
}

export interface NewNode {
  kind: "ControlPlaneNode" | "WorkerNode";
  name: string;
  /** Unset if the preview does not know it. */
  address?: string;
  /** Whether its Host is to be created, and whether that replaces one of the same name. */
  host: "new" | "replaced" | "kept";
}

export const formerMachineOf = (name: string): string => `${name}'s former machine`;

/** `leavers` are the nodes whose Host is deleted or replaced. */
export function joinsAndRemovals(leavers: FormerNode[], newcomers: NewNode[], isAdopting: boolean): PlannedChange[] {
  const addressesOf = (nodes: { address?: string }[]): Set<string> =>
    new Set(nodes.flatMap(({ address }) => address ?? []));
  const [leaving, arriving] = [addressesOf(leavers), addressesOf(newcomers)];
  const successors = new Map(newcomers.map((node) => [node.name, node]));
  const joining = ({ address = "", host }: NewNode): Action => {
    if (leaving.has(address))
      return disrupts(
        host === "new"
          ? "rename; any other edit that disturbs it waits for the next run"
          : "join again, if the machine was rebuilt",
      );
    if (isAdopting) return disrupts("adopt, or join if the machine is blank");
    return disrupts(host === "kept" ? "join, unless it already has" : "install the software, and join");
  };
  const removed = leavers.filter(({ address = "" }) => !arriving.has(address));
  const erased = removed.filter(({ isRetained }) => !isRetained);
  const labelOf = ({ name }: FormerNode): string => (successors.has(name) ? formerMachineOf(name) : name);
  // Only the machines can tell whether two names, or a name and an address, lead to the same one.
  const mayStay = ({ name, address }: FormerNode): boolean =>
    address
      ? successors.has(name) && !(isIP(address) && isIP(successors.get(name)?.address ?? ""))
      : newcomers.length > 0;
  const loss = `ERASES ${someOf(erased.map(labelOf))}, with the data that pods keep there.${erased.some(mayStay) ? " A machine that only has a new name or address is not erased." : ""}`;
  return [
    ...newcomers.map((node) => ({ kind: node.kind, name: node.name, isNew: true, actions: [joining(node)] })),
    ...removed.map((node) => ({
      kind: "removal" as const,
      name: labelOf(node),
      actions: [
        node.isRetained
          ? disrupts("leave the stack, and keep running")
          : disrupts("drain, reset, and delete the Node", { loss }),
      ],
    })),
  ];
}

export function membershipPlan(olds: Machine[], news: Machine[], what: string): string[] {
  const lacking = (list: Machine[], from: Machine[]): Machine[] =>
    list.filter(({ hostId }) => !from.some((other) => other.hostId === hostId));
  return [
    ...lacking(news, olds).map(({ name }) => `add ${what} ${name}`),
    ...lacking(olds, news).map(({ name }) => `drop ${what} ${name}`),
  ];
}
