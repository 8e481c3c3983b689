// The runner. An operation is a list of named phases. Each phase sees what the phases before it have found.
// Nothing records which phases have run: each one observes the hosts, so running an operation again resumes it.
import { HostError } from "../errors";
import { onEach } from "./concurrency";
import type { Task } from "./task";

type Action<Context, Result = unknown> = (context: Context) => Result | Promise<Result>;

export interface PhaseOptions<Context> {
  /** Runs if the phase fails, before the failure is passed on. It must not throw. */
  onFailure?: Action<Context>;
}

/** A phase that must finish on every one of some nodes before the next phase begins. */
export interface AcrossNodes<Context, Node> {
  nodes: (context: Context) => Node[];
  /** Whether an earlier run has done this phase on the node. Without it, `run` must be safe to repeat at any later point. */
  isDone?: (node: Node, context: Context) => boolean | Promise<boolean>;
  run: (node: Node, context: Context) => Promise<unknown>;
}

async function runUnlessDone<Context, Node>(
  { isDone, run }: AcrossNodes<Context, Node>,
  node: Node,
  context: Context,
): Promise<void> {
  if (!(await isDone?.(node, context))) await run(node, context);
}

interface Phase {
  name: string;
  /** Returns what later phases are to know besides. */
  run(context: never): Promise<object | undefined>;
  applies?: Action<never, boolean>;
}

export class Operation<Input, Context extends object> {
  constructor(
    private readonly phases: Phase[],
    /** Shows each phase as "step 3 of 9". */
    private readonly isCounted: boolean,
  ) {}

  /** Runs every phase in order, and returns the input with all that the phases have found. */
  async run(task: Task, input: Input): Promise<Context> {
    // The methods that add a phase have checked its type against what the phases before it find.
    let context = input as object;
    for (const [index, phase] of this.phases.entries()) {
      if (task.run.signal.aborted) throw new Error(`The run was cancelled before the phase "${phase.name}".`);
      try {
        if (phase.applies && !(await phase.applies(context as never))) continue;
        if (this.isCounted) await task.reportStep(`step ${index + 1} of ${this.phases.length}: ${phase.name}`);
        const found = await phase.run(context as never);
        if (found) context = { ...context, ...found };
      } catch (error) {
        if (error instanceof HostError) error.phase ??= phase.name;
        throw error;
      }
    }
    return context as Context;
  }

  phase(name: string, action: Action<Context>, options?: PhaseOptions<Context>): Operation<Input, Context> {
    return this.phaseIf(() => true, name, action, options);
  }

  /** A phase that runs only if `applies` says so. */
  phaseIf<Narrowed extends Context>(
    applies: (context: Context) => context is Narrowed,
    name: string,
    action: Action<Narrowed>,
    options?: PhaseOptions<Context>,
  ): Operation<Input, Context>;
  phaseIf(
    applies: Action<Context, boolean>,
    name: string,
    action: Action<Context>,
    options?: PhaseOptions<Context>,
  ): Operation<Input, Context>;
  phaseIf(
    applies: Action<Context, boolean>,
    name: string,
    action: Action<Context>,
    { onFailure }: PhaseOptions<Context> = {},
  ): Operation<Input, Context> {
    const run = async (context: Context): Promise<undefined> => {
      try {
        await action(context);
      } catch (error) {
        await onFailure?.(context);
        throw error;
      }
    };
    return this.followedBy([{ name, applies, run }]);
  }

  /** Adds the phases of `other`. */
  include(other: Operation<Context, object>): Operation<Input, Context> {
    return this.followedBy(other.phases);
  }

  /** Adds the phases of `other`. `applies` is asked before each of them. */
  includeIf<Narrowed extends Context>(
    applies: (context: Context) => context is Narrowed,
    other: Operation<Narrowed, object>,
  ): Operation<Input, Context>;
  includeIf(applies: (context: Context) => boolean, other: Operation<Context, object>): Operation<Input, Context>;
  includeIf(applies: (context: Context) => boolean, other: Operation<never, object>): Operation<Input, Context> {
    return this.followedBy(
      other.phases.map((phase) => ({
        ...phase,
        applies: (context: never) => applies(context) && (phase.applies?.(context) ?? true),
      })),
    );
  }

  /** A phase whose result is added to the context, for the phases that follow. */
  find<Found extends object>(name: string, action: Action<Context, Found>): Operation<Input, Context & Found> {
    return this.followedBy([{ name, run: async (context: Context) => action(context) }]);
  }

  /** Runs on all the nodes at once. If it fails on one, the others still finish. */
  everywhere<Node>(name: string, phase: AcrossNodes<Context, Node>): Operation<Input, Context> {
    return this.phase(name, (context) => onEach(phase.nodes(context), (node) => runUnlessDone(phase, node, context)));
  }

  /** Runs on one node after another, and stops at the first failure. */
  rolling<Node>(name: string, phase: AcrossNodes<Context, Node>): Operation<Input, Context> {
    return this.phase(name, async (context) => {
      for (const node of phase.nodes(context)) await runUnlessDone(phase, node, context);
    });
  }

  private followedBy<Next extends object>(phases: Phase[]): Operation<Input, Next> {
    return new Operation([...this.phases, ...phases], this.isCounted);
  }
}

/** Starts the list of an operation's phases. */
export const operation = <Input extends object>(): Operation<Input, Input> => new Operation([], false);

/** Starts the list of a procedure's phases, which may take long, and so are shown as "step 3 of 9". */
export const countedOperation = <Input extends object>(): Operation<Input, Input> => new Operation([], true);
