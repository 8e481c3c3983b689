// What an update will do, in words: for the resource's own row of a preview, and for its cluster's summary.
import { POD_COMPONENTS } from "../config/values/components";
import { unique } from "../config/values/objects";

/** What the update of a Host or a node can disturb. A program's name stands for its restart. These are stored in state. */
export const EFFECTS = [
  ...POD_COMPONENTS,
  "kubelet",
  "containerd",
  "drain",
  "runtime",
  "etcdData",
  "maintenance",
  "rejoin",
] as const;
export type Effect = (typeof EFFECTS)[number];

/** An action that the cluster's summary names. */
export interface Disruption {
  /** For the resource's row. Unset if other actions say it in more detail. */
  text?: string;
  /** For the summary. Unset if other actions say it there. */
  brief?: string;
  /** What it allows the update to disturb. An update leaves all else for the next run. */
  effects?: Effect[];
  /** It mends a difference that no edit has made. The summary names only a few of these. */
  isFix?: boolean;
  /** A sentence for the head of the summary: when the run refuses this, which a preview cannot know, or how it can be undone. */
  condition?: string;
  /** The argument whose change no running worker may miss, as one would that the same edit removes. */
  needsEveryWorker?: string;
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

export const effectsOf = (actions: Action[]): Effect[] =>
  unique(actions.flatMap((action) => (typeof action === "string" ? [] : (action.effects ?? []))));

export const disturbs = (actions: Action[]): boolean =>
  actions.some((action) => typeof action !== "string" && !!action.brief);

export const present = (actions: (Action | false | undefined)[]): Action[] =>
  actions.filter((action): action is Action => !!action);

export const textsOf = (actions: Action[]): string[] => [
  ...new Set(actions.flatMap((action) => (typeof action === "string" ? action : (action.text ?? [])))),
];
