// Doing several things at once, and one thing at a time.
import { Mutex } from "async-mutex";
import { entryOf } from "../config/values/objects";
import { HostError, SeveralErrors } from "../errors";
import { perRun, type Run } from "./run";

/** Like Promise.all, but nothing is left running when it fails. */
export async function together<T extends unknown[]>(...actions: T): Promise<{ [K in keyof T]: Awaited<T[K]> }> {
  await Promise.allSettled(actions);
  return Promise.all(actions);
}

/** Like Promise.all, but lets every host finish first, and then names each host that failed. */
export function onEach<T, U>(items: [T, ...T[]], action: (item: T) => Promise<U>): Promise<[U, ...U[]]>;
export function onEach<T, U>(items: T[], action: (item: T) => Promise<U>): Promise<U[]>;
export async function onEach<T, U>(items: T[], action: (item: T) => Promise<U>): Promise<U[]> {
  const values: U[] = [];
  const errors: HostError[] = [];
  for (const result of await Promise.allSettled(items.map(action))) {
    if (result.status === "fulfilled") values.push(result.value);
    else if (result.reason instanceof HostError) errors.push(result.reason);
    else throw result.reason;
  }
  if (errors.length > 1) throw new SeveralErrors(errors);
  if (errors[0]) throw errors[0];
  return values;
}

/** Like `together`, on `size` items at a time. */
export async function inBatches<T, U>(items: T[], size: number, action: (item: T) => Promise<U>): Promise<U[]> {
  const values: U[] = [];
  for (let start = 0; start < items.length; start += size)
    values.push(...(await together(...items.slice(start, start + size).map(action))));
  return values;
}

const mutexes = perRun(() => new Map<unknown, Mutex>());

export const oneAtATime = <T>(run: Run, key: unknown, action: () => Promise<T>): Promise<T> =>
  entryOf(mutexes(run), key, () => new Mutex()).runExclusive(action);

const queued = perRun(() => new Map<string, Promise<unknown>>());

/** For work that reads what it needs as it starts. All callers who ask before it starts share one execution. */
export function onceMore(run: Run, key: string, action: () => Promise<unknown>): Promise<unknown> {
  const start = (): Promise<unknown> => {
    queued(run).delete(key);
    return action();
  };
  return entryOf(queued(run), key, () => oneAtATime(run, key, start));
}
