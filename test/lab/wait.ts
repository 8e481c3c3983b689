import { setTimeout as sleep } from "node:timers/promises";

/** Polls until `probe` gives something truthy. A probe that throws counts as "not yet". */
export async function eventually<T>(
  what: string,
  probe: () => T | Promise<T>,
  seconds = 120,
): Promise<Exclude<NonNullable<T>, false>> {
  const deadline = Date.now() + seconds * 1000;
  let cause: unknown;
  while (Date.now() < deadline) {
    try {
      const result = await probe();
      if (result) return result as Exclude<NonNullable<T>, false>;
    } catch (error) {
      cause = error;
    }
    await sleep(250);
  }
  throw new Error(`Waited ${seconds} s for ${what}. ${cause instanceof Error ? cause.message : ""}`);
}
