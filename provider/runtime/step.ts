// Steps that observe a machine and then apply what differs, and the functions that run them.
import type { Remote } from "./remote";

/** `observe` only reads, so refresh and a resumed run share it. `apply` is safe to interrupt and repeat. */
export interface Step {
  /** A verb phrase, such as "install containerd". */
  name: string;
  /** What differs, in words. */
  observe(): Promise<string[]>;
  apply(): Promise<void>;
}

/** A difference that only a newer release of this library makes. `converge` applies the step, but it is not drift. */
export const OUTDATED = "an earlier release wrote it differently";

export type Steps = (Step | false | undefined)[];

/** Shows what is about to change, and records that a failure from here on leaves something half done. */
export function begin(remote: Remote, action: string): Promise<void> {
  remote.task.hasChanged = true;
  return remote.task.report(`${remote.label}: ${action}`);
}

export async function converge(remote: Remote, steps: Steps): Promise<void> {
  for (const step of steps) {
    if (!step || (await step.observe()).length === 0) continue;
    await begin(remote, step.name);
    await step.apply();
  }
}

/**
 * Like `converge`, for steps that cannot undo each other's work. All observe in one round trip, and those with no
 * difference are skipped.
 */
export async function convergeIndependent(remote: Remote, given: Steps): Promise<void> {
  const steps = given.filter((step) => !!step);
  const observed = await Promise.all(
    steps.map(async (step) => {
      const [seen] = await Promise.allSettled([step.observe()]);
      return { step, seen };
    }),
  );
  const open = observed
    .filter(({ seen }) => seen.status === "rejected" || seen.value.length > 0)
    // Nothing is applied before the first open step, so its observation still holds.
    .map(({ step, seen }, index) =>
      index === 0 && seen.status === "fulfilled" ? { ...step, observe: () => Promise.resolve(seen.value) } : step,
    );
  await converge(remote, open);
}

/**
 * The steps' differences. A step that cannot observe, as when the API is down, is an error only if no other step
 * reports a difference.
 */
export async function driftOf(steps: Steps, known: string[] = []): Promise<string[]> {
  const results = await Promise.allSettled(steps.filter((step) => !!step).map((step) => step.observe()));
  const seen = results.flatMap((result) => (result.status === "fulfilled" ? result.value : []));
  const differences = [...known, ...seen.filter((difference) => difference !== OUTDATED)];
  const failure = results.find((result) => result.status === "rejected");
  if (failure && differences.length === 0) throw failure.reason;
  return [...new Set(differences)];
}

/** A step that has to look at the machine before it knows what it wants. */
export function lazily(name: string, make: () => Promise<Step>): Step {
  let step: Step;
  return { name, observe: async () => (step = await make()).observe(), apply: () => step.apply() };
}

/** A step that finds no difference on a machine to which it does not apply. */
export const onlyIf = (applies: () => Promise<boolean>, step: Step): Step => ({
  ...step,
  observe: async () => ((await applies()) ? step.observe() : []),
});
