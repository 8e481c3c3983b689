// The runner. An operation is a list of named phases. Each phase sees what the phases before it have found.
// Nothing records which phases have run: each one observes the hosts, so running an operation again resumes it.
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

export class Operation<Input, Context extends object> {
  /** `run` runs every phase in order, and returns the input with all that the phases have found. */
  constructor(readonly run: (task: Task, input: Input) => Promise<Context>) {}

  phase(name: string, action: Action<Context>, { onFailure }: PhaseOptions<Context> = {}): Operation<Input, Context> {
    return this.followedBy(name, async (context) => {
      try {
        await action(context);
        return context;
      } catch (error) {
        await onFailure?.(context);
        throw error;
      }
    });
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
    options?: PhaseOptions<Context>,
  ): Operation<Input, Context> {
    return this.phase(name, async (context) => (await applies(context)) && action(context), options);
  }

  /** A phase whose result is added to the context, for the phases that follow. */
  find<Found extends object>(name: string, action: Action<Context, Found>): Operation<Input, Context & Found> {
    return this.followedBy(name, async (context) => ({ ...context, ...(await action(context)) }));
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

  private followedBy<Next extends object>(
    name: string,
    next: (context: Context) => Promise<Next>,
  ): Operation<Input, Next> {
    return new Operation(async (task, input) => {
      const context = await this.run(task, input);
      if (task.run.signal.aborted) throw new Error(`The run was cancelled before the phase "${name}".`);
      return next(context);
    });
  }
}

/** Starts the list of an operation's phases. */
export const operation = <Input extends object>(): Operation<Input, Input> =>
  new Operation((_task, input) => Promise.resolve(input));
