import type { Machine } from "../config/machine";
import type { Ssh } from "../config/schema/ssh";
import type { Timeouts } from "../config/settings";
import type { Bag } from "../config/values/objects";
import type { HostError } from "../errors";
import type { Action } from "../plan/actions";
import type { PlannedChange, Summary } from "../plan/summary";
import type { Task } from "../runtime/task";
import type { Progress } from "../stored/state";

export interface Named {
  name: string;
  resourceUrn: string;
  secretPaths: string[][];
}

/** What the SDK sends to `check`: the user's unparsed arguments, and the properties in `Sent`, which the SDK builds. */
export type Raw<Sent> = Named & Sent & Bag;

/** A resource's outputs: its checked inputs, and what was observed. */
export type State<Inputs, Observed> = Named & Inputs & Observed & Progress;

/** Throws InvalidInput for an edit that the state does not allow. */
export type StateCheck<Inputs, Observed> = (state: State<Inputs, Observed>) => void;

export interface Change<Inputs, Observed> {
  id: string;
  state: State<Inputs, Observed>;
  news: Named & Inputs;
  /** The dotted paths of the inputs that changed. */
  changed: string[];
  /** False when a refresh asks for a diff, since the program may no longer list the resource. */
  isDeclared: boolean;
}

export interface Creation<Observed> {
  task: Task;
  /** After this call, a failure that has changed something leaves the resource in state, marked as incomplete. */
  recordAs: (id: string, observed: Observed) => void;
}

/**
 * One kind of resource. `check`, `plan` and `diff` contact no machine, and must handle unknown values. They may record
 * what the program declares in `run.declared`. While the input `paused` is true, nothing is updated or deleted.
 */
export interface Definition<Inputs, Observed, Sent> {
  timeouts(inputs: Inputs): Timeouts;
  /**
   * Parses and merges what the SDK sent. `olds` is unset for a new resource. Only `diff` is given the state, so a check that
   * needs it is handed to `checkLater`. A resource that waits for the window needs that, since it has never had its `olds`.
   */
  check(
    raw: Raw<Sent>,
    olds: (Inputs & Partial<Observed>) | undefined,
    warn: (text: string) => void,
    checkLater: (check: StateCheck<Inputs, Observed>) => void,
  ): Inputs;
  /** Extra inputs that exist only to appear in Pulumi's diff, derived from the real inputs and the last observation. */
  shown?(inputs: Named & Inputs, observed: Partial<Observed>): Bag;
  /** What an update will do, in words. */
  plan(changed: string[], news: Inputs, olds: Inputs & Partial<Observed> & Progress): Action[];
  /** What a create will do, for the summary of a preview. */
  creation?(news: Named & Inputs): Action[];
  /** The name of its cluster, and for a worker its share of a roll-out. */
  place(inputs: Named & Inputs): Pick<PlannedChange, "pool" | "maxUnavailable"> & { cluster: string };
  /** The summary of its cluster's preview, from the resource that is checked last. */
  summary?(raw: Raw<Sent>, news: Inputs, olds: Inputs | undefined): Summary | undefined;
  /** Which layer each changed value came from. */
  origins?(raw: Raw<Sent>, changed: string[], news: Inputs, olds: Inputs): string[];
  /** Throws InvalidInput for a change that cannot be made. Any changed input means an update unless `updates` says otherwise. */
  diff(change: Change<Inputs, Observed>): { replaces?: string[]; updates?: boolean; warning?: string };
  /**
   * Follows `diff` in a real run, and never in a preview. After a kill and a revert, the program matches the state, and only
   * the machines can tell. Returns whether it has found a reason to update.
   */
  look?(task: Task, change: Change<Inputs, Observed>): boolean | Promise<boolean>;
  /** The control planes on which the run takes its lease before it creates, updates or deletes the resource. */
  leasedOn(inputs: Named & Inputs & Partial<Observed>): { ssh: Ssh; controlPlanes: Machine[] };
  create(creation: Creation<Observed>, news: Named & Inputs): Promise<{ id: string; observed: Observed & Progress }>;
  update(task: Task, change: Change<Inputs, Observed>): Promise<Observed & Progress>;
  /** Whether a failure of `read` must fail `pulumi up --refresh`. Any other is a warning. */
  isFatalToRead?(error: HostError): boolean;
  /** Called when a create has failed, or when Pulumi skips it after another resource's failure. */
  onFailedCreate?(): void;
  /** What differs on the machines, and what mending that would disturb. Or "gone". */
  read(
    task: Task,
    id: string,
    state: State<Inputs, Observed>,
  ): Promise<{ drift: string[]; needs?: string[]; observed?: Partial<Observed> } | "gone">;
  delete(task: Task, id: string, state: State<Inputs, Observed>): Promise<void>;
}
