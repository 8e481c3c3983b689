// Steps that observe a machine and then apply what differs, and the functions that run them.
import { type Bundle, installBundles } from "./bundle";
import type { Remote } from "./remote";

/** `observe` only reads, so refresh and a resumed run share it. `apply` is safe to interrupt and repeat. */
export interface Step {
  /** A verb phrase, such as "install containerd". */
  name: string;
  /** What differs, in words. */
  observe(): Promise<string[]>;
  /** `bundle` gives all that it does, if that can share a script with other steps. A step that wraps `apply` thus has none. */
  apply: (() => Promise<void>) & { bundle?: () => Bundle | undefined };
}

export const applying = (remote: Remote, bundle: Bundle): Step["apply"] =>
  Object.assign(() => installBundles(remote, [bundle]), { bundle: () => bundle });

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

/** Applies bundles in one script, with no look at the machine first. */
async function install(remote: Remote, bundles: Bundle[]): Promise<void> {
  if (bundles.length === 0) return;
  await begin(remote, bundles.map(({ name }) => name).join(", "));
  await installBundles(remote, bundles);
}

/**
 * Applies steps that cannot undo each other's work. Neighbours that have a bundle share a script, and any other step is
 * observed first. It is for steps that are known to be needed, as on a new machine.
 */
export async function applyTogether(remote: Remote, steps: (Steps[number] | Bundle)[]): Promise<void> {
  let bundles: Bundle[] = [];
  for (const step of steps.filter((one) => !!one)) {
    const bundle = "observe" in step ? step.apply.bundle?.() : step;
    if (bundle) bundles.push(bundle);
    else if ("observe" in step) {
      await install(remote, bundles);
      bundles = [];
      await converge(remote, [step]);
    }
  }
  await install(remote, bundles);
}

/** Like `converge`, for steps that cannot undo each other's work. All observe in one round trip, and those that differ are applied together. */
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
    .map(({ step, seen }, index): Step => {
      if (seen.status === "rejected") return { ...step, apply: () => step.apply() };
      // Nothing is applied before the first open step, so its observation still holds.
      return index === 0 ? { ...step, observe: () => Promise.resolve(seen.value) } : step;
    });
  await applyTogether(remote, open);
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
  apply: () => step.apply(),
  observe: async () => ((await applies()) ? step.observe() : []),
});
