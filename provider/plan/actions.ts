// What an update will do, in words: for the resource's own row of a preview, and for its cluster's summary.

/** An action that the cluster's summary names. */
export interface Disruption {
  /** For the resource's row. Unset if other actions say it in more detail. */
  text?: string;
  brief: string;
  /** What it takes down: an API server, an etcd member with its API server, or every control plane at once. */
  interrupts?: "apiServer" | "etcd" | "all";
  /** A preview cannot tell what it will restart. */
  isUncertain?: boolean;
  /** The sentence that heads the summary, if the action erases or rolls back data. */
  loss?: string;
  /** Its loss is the whole cluster's, and so comes before the others. */
  isRollback?: boolean;
}

/** A plain text disturbs nothing. */
export type Action = string | Disruption;

export const disrupts = (text: string, more: Partial<Disruption> = {}): Disruption => ({ text, brief: text, ...more });

export const FIX = "fix: ";

export const present = (actions: (Action | false | undefined)[]): Action[] =>
  actions.filter((action): action is Action => !!action);

export const textsOf = (actions: Action[]): string[] => [
  ...new Set(actions.flatMap((action) => (typeof action === "string" ? action : (action.text ?? [])))),
];
